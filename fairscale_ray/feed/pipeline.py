"""From 8-bit images to a network's input on its device, through the fused warp."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from fairscale_ray.common.errors import RunError
from fairscale_warp import Level, warp


class DirectPipeline:
    """Calls the kernel itself, where there is no DALI."""

    def __init__(self, device: torch.device, mean: Level, std: Level) -> None:
        self.device, self.mean, self.std = device, mean, std
        self.checked = device.type == "cpu"

    def __call__(self, images: np.ndarray, coefficients: np.ndarray) -> torch.Tensor:
        """float32, (rows, channels, *shape)."""
        batch = self.run(images, coefficients)
        if not self.checked:
            expected = warp(images, coefficients, self.mean, self.std)
            worst = np.abs(batch.cpu().numpy() - expected).max() * np.max(self.std) * 255
            if not worst < 1:
                raise RunError(f"The GPU's first batch differs from the CPU's by {worst:.3g} grey levels.")
            self.checked = True
        return batch if np.ndim(self.mean) else batch[:, None]

    def run(self, images: np.ndarray, coefficients: np.ndarray) -> torch.Tensor:
        if self.device.type == "cpu":
            return torch.from_numpy(warp(images, coefficients, self.mean, self.std))
        return warp(to_device(images, self.device), to_device(coefficients, self.device), self.mean, self.std)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy does not make the host wait for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class DaliPipeline(DirectPipeline):
    """The same graph on CPU and GPU. A whole batch is one DALI sample, so the kernel is called once."""

    def __init__(self, device: torch.device, mean: Level, std: Level) -> None:
        from nvidia.dali import Pipeline, fn

        super().__init__(device, mean, std)
        on_gpu = device.type == "cuda"
        device_id = (
            (torch.cuda.current_device() if device.index is None else device.index) if on_gpu else None
        )
        self.graph = Pipeline(batch_size=1, num_threads=1, device_id=device_id, prefetch_queue_depth=1)
        with self.graph:
            inputs = [
                fn.external_source(name=name, no_copy=not on_gpu) for name in ("images", "coefficients")
            ]
            warped = fn.dl_tensor_python_function(
                *(node.gpu() if on_gpu else node for node in inputs),
                function=self._warp,
                batch_processing=False,
                synchronize_stream=False,
            )
            self.graph.set_outputs(warped)
        self.graph.build()

    def _warp(self, *capsules: Any) -> Any:
        images, coefficients = map(torch.from_dlpack, capsules)
        if not images.is_cuda:
            return torch.to_dlpack(super().run(images.numpy(), coefficients.numpy()))
        from nvidia.dali.python_function_plugin import current_dali_stream

        # On DALI's own stream the kernel is ordered after its copies in and before its copy out.
        with (
            torch.cuda.device(images.device),
            torch.cuda.stream(torch.cuda.ExternalStream(current_dali_stream())),
        ):
            return torch.to_dlpack(warp(images, coefficients, self.mean, self.std))

    def run(self, images: np.ndarray, coefficients: np.ndarray) -> torch.Tensor:
        from nvidia.dali.tensors import TensorListCPU

        volumes = images.reshape(len(images), -1, *images.shape[-2:])  # DALI fixes the number of axes once
        (output,) = self.graph.run(
            images=TensorListCPU(np.ascontiguousarray(volumes)[None]),
            coefficients=TensorListCPU(np.ascontiguousarray(coefficients)[None]),
        )
        return torch.from_dlpack(output[0]).reshape(images.shape)


@cache
def pipeline(device: torch.device, mean: Level, std: Level) -> DirectPipeline:
    """Built once per process. DALI exists for Linux only."""
    has_dali = find_spec("nvidia") and find_spec("nvidia.dali")
    return (DaliPipeline if has_dali else DirectPipeline)(device, mean, std)
