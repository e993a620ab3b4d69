"""The workers of one trial. Outside a process group every collective is a no-op."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def distributed(self) -> bool:
        return dist.is_initialized()

    def gather_rows(self, mine: Tensor) -> Tensor:
        """Every worker's rows, in rank order, so that each computes the loss of the global batch.

        Gradients flow into this worker's rows alone, scaled to cancel DDP's averaging.
        """
        if not self.distributed:
            return mine
        parts = [torch.empty_like(mine) for _ in range(self.size)]
        dist.all_gather(parts, mine.detach().contiguous())
        parts[self.rank] = mine.detach() + self.size * (mine - mine.detach())
        return torch.cat(parts)

    def gather[T](self, mine: T) -> list[T]:
        if not self.distributed:
            return [mine]
        everyone: list[Any] = [None] * self.size
        dist.all_gather_object(everyone, mine)
        return everyone

    def broadcast[T](self, mine: T) -> T:
        """The leader's value."""
        box = [mine]
        if self.distributed:
            dist.broadcast_object_list(box)
        return box[0]

    def share_buffers(self, network: torch.nn.Module) -> None:
        """Batch-norm statistics drift apart between workers; the leader's are the ones scored and saved."""
        for buffer in network.buffers() if self.distributed else ():
            dist.broadcast(buffer, 0)
