"""One optimiser step and one scoring pass, as fast as the device allows. Needs only torch."""

import ctypes
import platform
from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairscale_ray.training.team import Team

M = TypeVar("M", bound=nn.Module)
_RENAMED = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
_NO_BUFFER_SYNC: dict[str, Any] = {"forward_sync_buffers" if _RENAMED else "broadcast_buffers": False}


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def tune_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands large freed blocks back to the kernel, so every step would fault its activations in anew.
        libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)


def place(network: M, device: torch.device) -> M:
    """Move to the device in channels-last layout, which convolutions prefer on both CPU and GPU."""
    volumetric = any(parameter.ndim == 5 for parameter in network.parameters())
    layout = torch.channels_last_3d if volumetric else torch.channels_last
    return network.to(device, memory_format=layout)  # type: ignore[call-overload]


def make_optimizer(
    name: str, groups: Iterable[dict[str, Any]], rate: float, decay: float
) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=decay, fused=True)
    return (torch.optim.AdamW if name == "adamw" else torch.optim.Adam)(
        groups, rate, weight_decay=decay, fused=True
    )


class Step:
    """Never reads a value back from the device, so the host runs ahead of a GPU."""

    def __init__(
        self,
        network: nn.Module,
        objective: Callable[[Tensor, Tensor], Tensor],
        optimizer: torch.optim.Optimizer,
        team: Team,
        bf16: bool,
        compiled: bool = False,
    ) -> None:
        self.objective, self.optimizer, self.team, self.bf16 = objective, optimizer, team, bf16
        self.forward: Callable[[Tensor], tuple[Tensor, Tensor]] = network
        if team.distributed:
            self.forward = DistributedDataParallel(network, gradient_as_bucket_view=True, **_NO_BUFFER_SYNC)
        if compiled:
            torch.compiler.reset()  # a reused actor would otherwise reach the limit on recompiling, and stop
            self.forward = torch.compile(self.forward, dynamic=False)

    def __call__(self, images: Tensor, index: Tensor) -> Tensor:
        """`images` are this worker's, padding included; `index` names the rows of the whole global batch."""
        self.optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bf16):
            logits, regulariser = self.forward(images)
        loss = self.objective(self.team.gather_rows(logits)[: len(index)], index)
        (loss + regulariser).backward()
        self.optimizer.step()
        return loss.detach()
