"""From 8-bit images to a network's input on its device, through the fused warp."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.side_by_side import ahead
from fairscale_warp import Level, warp

Pixels = tuple[np.ndarray, np.ndarray]
"""A batch of images, and the coefficients of their warps."""
BATCHES_AHEAD, BATCHES_IN_DALI = 3, 2
PIXELS_PER_RUN = 2**22  # each run of DALI costs as much as warping a tenth of these


class Warped(NamedTuple):
    source: Pixels
    inputs: Tensor
    ready: torch.cuda.Event | None


class DirectPipeline:
    """Calls the kernel itself."""

    def __init__(self, device: torch.device, mean: Level, std: Level) -> None:
        if device.type == "cuda" and device.index is None:  # another thread would take the first
            device = torch.device("cuda", torch.cuda.current_device())
        self.device, self.mean, self.std = device, mean, std
        self.on_gpu = self.unchecked = device.type == "cuda"

    def __call__(self, images: np.ndarray, coefficients: np.ndarray) -> Tensor:
        """float32, (rows, channels, *shape)."""
        inputs = self._warp(to_device(images, self.device), to_device(coefficients, self.device))
        return self._checked((images, coefficients), inputs)

    def stream(self, batches: Iterable[Pixels], dtype: torch.dtype = torch.float32) -> Iterator[Tensor]:
        """Later batches are drawn, copied and warped while the caller works on this one."""
        with closing(ahead(self._warp_all(batches, dtype), BATCHES_AHEAD)) as warped:
            for source, inputs, ready in warped:
                if ready:
                    own_stream = torch.cuda.current_stream(self.device)
                    own_stream.wait_event(ready)
                    inputs.record_stream(own_stream)  # or its memory could be reused before the step has run
                yield self._checked(source, inputs)

    def _warp_all(self, batches: Iterable[Pixels], dtype: torch.dtype) -> Iterator[Warped]:
        side = torch.cuda.Stream(self.device) if self.on_gpu else None
        for source in batches:
            if side:
                with torch.cuda.stream(side):
                    inputs = self._warp(*(to_device(each, self.device) for each in source), dtype=dtype)
            else:
                inputs = self._warp(*map(torch.from_numpy, source), dtype=dtype)
            yield Warped(source, inputs, side.record_event() if side else None)

    def _warp(self, images: Tensor, coefficients: Tensor, *, dtype: torch.dtype = torch.float32) -> Tensor:
        if self.on_gpu:
            warped = warp(images, coefficients, self.mean, self.std)
        else:
            warped = torch.from_numpy(warp(images.numpy(), coefficients.numpy(), self.mean, self.std))
        if isinstance(self.mean, float | int):
            return warped.unsqueeze(1).to(dtype)
        # On a CPU, reordering would be one more pass over the batch.
        return warped.to(dtype, memory_format=torch.channels_last if self.on_gpu else torch.preserve_format)

    def _checked(self, source: Pixels, inputs: Tensor) -> Tensor:
        if self.unchecked:
            if not (worst := self.error(source, inputs)) < 1:
                raise RunError(f"The GPU's first batch differs from the CPU's by {worst:.3g} grey levels.")
            self.unchecked = False
        return inputs

    def error(self, source: Pixels, inputs: Tensor) -> float:
        """The most grey levels by which they differ from the CPU kernel's."""
        expected = warp(*source, self.mean, self.std)
        found = inputs.float().cpu().numpy().reshape(expected.shape)
        return float(np.abs(found - expected).max() * np.max(self.std) * 255)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy does not make the host wait for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class DaliPipeline(DirectPipeline):
    """Streams through the same graph on CPU and GPU. One DALI sample, and kernel call, is whole batches."""

    def _warp_all(self, batches: Iterable[Pixels], dtype: torch.dtype) -> Iterator[Warped]:
        from nvidia.dali import Pipeline, fn
        from nvidia.dali.tensors import TensorListCPU

        runs: deque[tuple[list[Pixels], list[np.ndarray]]] = deque()  # DALI only borrows the arrays
        results: deque[tuple[Tensor, torch.cuda.Event | None]] = deque()

        def samples() -> Iterator[list[TensorListCPU]]:
            for sources in _in_runs(batches):
                arrays = list(map(_joined, zip(*sources, strict=True)))
                runs.append((sources, arrays))
                yield [TensorListCPU(each[None]) for each in arrays]

        def operator(images: Any, coefficients: Any) -> Any:
            """DALI copies what an operator returns, at half the cost of the warp, so the batch goes round it."""
            inputs = torch.from_dlpack(images), torch.from_dlpack(coefficients)
            results.append(self._on_dalis_stream(*inputs, dtype))
            return torch.to_dlpack(inputs[1])

        graph = Pipeline(1, num_threads=1, device_id=self.device.index, prefetch_queue_depth=BATCHES_IN_DALI)
        with graph:
            nodes = fn.external_source(samples(), num_outputs=2, no_copy=not self.on_gpu)
            graph.set_outputs(
                fn.dl_tensor_python_function(
                    *(node.gpu() if self.on_gpu else node for node in nodes),
                    function=operator,
                    batch_processing=False,
                    synchronize_stream=False,
                )
            )
        for _ in iter(graph.run, None):  # which ends with the source's StopIteration
            (sources, _), (inputs, ready) = runs.popleft(), results.popleft()
            for source, own in zip(
                sources, inputs.split([len(images) for images, _ in sources]), strict=True
            ):
                yield Warped(source, own, ready)

    def _on_dalis_stream(
        self, images: Tensor, coefficients: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, torch.cuda.Event | None]:
        """There the kernel is ordered after DALI's copies to the GPU."""
        if not self.on_gpu:
            return self._warp(images, coefficients, dtype=dtype), None
        from nvidia.dali.python_function_plugin import current_dali_stream

        stream = torch.cuda.ExternalStream(current_dali_stream(), self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            return self._warp(images, coefficients, dtype=dtype), stream.record_event()


def _in_runs(batches: Iterable[Pixels]) -> Iterator[list[Pixels]]:
    run: list[Pixels] = []
    for batch in batches:
        run.append(batch)
        if len(run) * batch[0].size >= PIXELS_PER_RUN:
            yield run
            run = []
    if run:
        yield run


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0])


@cache
def pipeline(device: torch.device, mean: Level, std: Level) -> DirectPipeline:
    """One per process. DALI exists for Linux only."""
    has_dali = find_spec("nvidia") and find_spec("nvidia.dali")
    return (DaliPipeline if has_dali else DirectPipeline)(device, mean, std)
