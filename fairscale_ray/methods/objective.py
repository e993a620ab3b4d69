"""The loss of a combination of methods."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.methods.base import Batch, Method
from fairscale_ray.methods.corrections import corrections


class Objective(nn.Module):
    """Holds each row's labels, weights and groups on the device, so a step passes only row indices."""

    def __init__(
        self,
        methods: Sequence[Method],
        rows: Rows,
        smoothing: float = 0.0,
        balance_positives: bool = False,
        task: Task = Task.MULTI_LABEL,
        sampled: bool = True,
    ) -> None:
        super().__init__()
        self.methods = list(methods)
        self.smoothing, self.task = smoothing, task
        known, labels = ~np.isnan(rows.labels), np.nan_to_num(rows.labels)
        weights, offsets = corrections(methods, rows, balance_positives, sampled)
        used = sorted({name for method in methods for name in getattr(method, "attributes", ())})
        columns = [labels, known, weights, offsets, *map(rows.membership, used)]
        self.attributes, self.widths = used, [column.shape[1] for column in columns]
        self.table = nn.Buffer(torch.from_numpy(np.hstack(columns, dtype=np.float32)), persistent=False)

    def _losses(
        self, logits: Tensor, index: Tensor | slice
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, list[Tensor]]:
        labels, known, weights, offsets, *groups = self.table[index].split(self.widths, 1)
        classes = logits.shape[1] if self.task is Task.EXCLUSIVE else 2
        targets = labels * (1 - self.smoothing) + self.smoothing / classes
        if self.task is Task.EXCLUSIVE:
            losses = -targets * (logits + offsets).log_softmax(1) * classes
        else:
            losses = binary_cross_entropy_with_logits(logits + offsets, targets, reduction="none")
        return losses, weights, labels, known, groups

    def fixed_losses(self, logits: Tensor) -> Tensor:
        """Of all rows, with the fixed weights and offsets alone; changes no method's state."""
        losses, weights, *_ = self._losses(logits, slice(None))
        return losses * weights

    def fixed_loss(self, logits: Tensor) -> float:
        return float(self.fixed_losses(logits).mean())

    def forward(self, logits: Tensor, index: Tensor, features: Callable[[], Tensor] | None = None) -> Tensor:
        losses, weights, labels, known, groups = self._losses(logits, index)
        batch = Batch(
            labels,
            known,
            dict(zip(self.attributes, groups, strict=True)),
            features or (lambda: logits[:, :0]),
        )
        penalty: Tensor | float = 0.0
        if self.task is Task.EXCLUSIVE:  # methods see each class against the rest
            others = logits[:, None].masked_fill(
                torch.eye(logits.shape[1], device=logits.device) > 0, -torch.inf
            )
            logits = logits - others.logsumexp(2)
            losses_seen = binary_cross_entropy_with_logits(logits, labels, reduction="none")
        else:
            losses_seen = losses
        for method in self.methods:
            weights = weights * method.emphasis(losses_seen.detach(), batch)
            penalty = penalty + method.penalty(logits, batch)
        return (losses * weights).mean() + penalty
