"""The fixed weights and offsets of a combination of methods.

Each is computed on the distribution that the earlier ones leave, so that nothing is corrected twice:
samplers come first, then emphasis, then weights and offsets by `correction_order`, then balanced positives.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairscale_ray.methods.base import GroupMethod, Method
from fairscale_ray.rows import Rows

NEGLIGIBLE = 0.01  # of a weight, or on a logit


def corrections(
    methods: Sequence[Method], rows: Rows, balance_positives: bool, sampled: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and offsets, each (rows, labels). An unknown label weighs 0.

    Validation rows are not `sampled`: no sampler or emphasis acts on them.
    """
    known, positive = ~np.isnan(rows.labels), rows.labels == 1
    exposure = np.ones(rows.labels.shape)
    for part in sorted(methods, key=lambda part: not part.overrides("sample")) if sampled else ():
        exposure = exposure * part.exposure(replace(rows, mass=exposure))
    weights, offsets = known.astype(float), np.zeros_like(rows.labels)
    for part in sorted(methods, key=lambda part: part.correction_order):
        mass = exposure * weights
        if isinstance(part, GroupMethod):  # an offset has already explained that much of a group's odds
            mass = mass * np.exp(-offsets * positive)
        left = replace(rows, mass=mass)
        weights, offsets = np.where(known, weights * part.weights(left), 0), offsets + part.offsets(left)
    if balance_positives:
        counts = replace(rows, mass=exposure * weights).counts()
        positives = (counts * positive).sum(0)
        weights = weights * np.where(positive, counts.sum(0) / np.where(positives > 0, 2 * positives, 1), 1)
    return weights, offsets


def interact(methods: Sequence[Method], rows: Rows, balance_positives: bool) -> bool:
    """Whether any correction differs from what it would be alone."""
    hooks = ("sample", "exposure", "weights", "offsets")
    methods = [part for part in methods if any(map(part.overrides, hooks))]
    if len(methods) + balance_positives < 2:
        return False
    for part in methods:
        part.setup(rows)
    weights, offsets = corrections([], rows, balance_positives)
    for part in methods:
        own_weights, own_offsets = corrections([part], rows, False)
        weights, offsets = weights * own_weights, offsets + own_offsets
    joint_weights, joint_offsets = corrections(methods, rows, balance_positives)
    same_weights = np.allclose(weights, joint_weights, rtol=NEGLIGIBLE)
    return not (same_weights and np.allclose(offsets, joint_offsets, atol=NEGLIGIBLE))
