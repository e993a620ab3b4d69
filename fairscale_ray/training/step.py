"""One optimiser step, as fast as the device allows. Needs only torch and Numba."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairscale_ray.models.winograd import fast_convolutions
from fairscale_ray.training.process_group import ProcessGroup

_RENAMED = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
_NO_BUFFER_SYNC: dict[str, Any] = {"forward_sync_buffers" if _RENAMED else "broadcast_buffers": False}


def make_optimizer(
    name: str, groups: Iterable[dict[str, Any]], rate: float, decay: float
) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=decay, fused=True)
    adam = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
    return adam(groups, rate, weight_decay=decay, fused=True)


class Step:
    """Never reads a value back from the device, so the host runs ahead of a GPU."""

    def __init__(
        self,
        network: nn.Module,
        objective: Callable[[Tensor, Tensor, Callable[[], Tensor]], Tensor],
        optimizer: torch.optim.Optimizer,
        group: ProcessGroup,
        bf16: bool,
        compiled: bool = False,
    ) -> None:
        self.objective, self.optimizer, self.group, self.bf16 = objective, optimizer, group, bf16
        self.compiled = compiled
        self.forward: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]] = network
        if group.distributed:
            self.forward = DistributedDataParallel(network, gradient_as_bucket_view=True, **_NO_BUFFER_SYNC)
        if compiled:
            torch.compiler.reset()  # a reused actor would otherwise reach the limit on recompiling, and stop
            self.forward = torch.compile(self.forward, dynamic=False)

    def __call__(self, images: Tensor, index: Tensor) -> Tensor:
        """`images` are this worker's, padding included; `index` names the rows of the whole global batch."""
        self.optimizer.zero_grad()
        convolutions = nullcontext() if self.compiled else fast_convolutions(images.device, self.bf16)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bf16), convolutions:
            logits, regulariser, features = self.forward(images)
        gather, rows = self.group.gather_rows, len(index)
        loss = self.objective(gather(logits)[:rows], index, lambda: gather(features)[:rows])
        (loss + regulariser).backward()
        self.optimizer.step()
        return loss.detach()
