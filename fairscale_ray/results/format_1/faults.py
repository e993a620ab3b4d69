"""Why a trial of 0.1.0 may not be the one that its settings describe."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import Method
from fairscale_ray.methods.corrections import corrections
from fairscale_ray.models.backbones.registry import build_backbone
from fairscale_ray.training.trial import Trial

NEGLIGIBLE = 0.01  # of a weight, or on a logit


def faults(trial: Trial, workers: int) -> Iterator[str]:
    """`workers` is how many it was trained on, which its name left out."""
    if workers != trial.settings.workers and trial.depends_on_workers:
        yield f"train.workers ({workers} → {trial.settings.workers})"
    if (
        trial.model.weights
        and build_backbone(trial.model, trial.preprocessing.shape, initialise=True).unwrapped
    ):
        yield "model.weights, which 0.1.0 failed to load"
    if interact([spec.build() for spec in trial.methods], trial.train.rows, trial.settings.balance_positives):
        yield "how its corrections combine, since 0.1.0 corrected twice"
    for spec in trial.methods:
        if spec.kind.revision:
            yield f"{spec.name}.revision (default → {spec.kind.revision})"


def interact(methods: Sequence[Method], rows: Rows, balance_positives: bool) -> bool:
    """Whether any correction differs from what it would be alone, which is how 0.1.0 computed each."""
    hooks = ("sample", "exposure", "weights", "offsets")
    methods = [method for method in methods if any(map(method.overrides, hooks))]
    if len(methods) + balance_positives < 2:
        return False
    for method in methods:
        method.setup(rows)
    weights, offsets = corrections([], rows, balance_positives)
    for method in methods:
        own_weights, own_offsets = corrections([method], rows, False)
        weights, offsets = weights * own_weights, offsets + own_offsets
    joint_weights, joint_offsets = corrections(methods, rows, balance_positives)
    same_weights = np.allclose(weights, joint_weights, rtol=NEGLIGIBLE)
    return not (same_weights and np.allclose(offsets, joint_offsets, atol=NEGLIGIBLE))
