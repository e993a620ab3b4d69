"""Judging an epoch, or a head's penalty, on validation rows."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fairscale_ray.auditing.validation import ranking_measures
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.methods.base import GroupMethod, Method
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.reweigh import Reweigh
from fairscale_ray.training.trial import History


def validation_objective(
    methods: Sequence[Method], rows: Rows, smoothing: float, balance_positives: bool, task: Task
) -> Objective:
    """A plain loss on skewed validation rows would keep the epoch before a penalty or a sampler took hold."""
    grouped = [method for method in methods if isinstance(method, GroupMethod)]
    if grouped and not any(method.overrides("weights", "offsets") for method in grouped):
        methods = [
            *methods,
            Reweigh(tuple(sorted({name for method in grouped for name in method.attributes}))),
        ]
    return Objective(methods, rows, smoothing, balance_positives, task, sampled=False)


def measure(objective: Objective, rows: Rows, logits: Tensor, attribute: str | None) -> dict[str, float]:
    """The loss and, given an attribute, the AUROCs."""
    scores = logits.log_softmax(1) if objective.task is Task.EXCLUSIVE else logits
    aurocs = ranking_measures(rows, scores.numpy(), attribute) if attribute else {}
    return {"loss": objective.fixed_loss(logits), **aurocs}


def merit(epoch: dict[str, float], monitor: str) -> tuple[float, float]:
    """The monitored measure, then the loss, which decides alone where an AUROC is undefined."""
    monitored = 0 if monitor == "loss" else np.nan_to_num(epoch[monitor])
    return monitored, -np.nan_to_num(epoch["loss"], nan=np.inf)


def best_of(history: History, monitor: str) -> int:
    merits = [merit(each, monitor) for each in history]
    return merits.index(max(merits))
