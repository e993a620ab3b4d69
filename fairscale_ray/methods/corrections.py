"""The fixed weights and offsets of a combination of methods.

Each is computed on the distribution that the earlier ones leave, so that nothing is corrected twice:
samplers come first, then emphasis, then weights and offsets by `correction_order`, then balanced positives.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import GroupMethod, Method


def corrections(
    methods: Sequence[Method], rows: Rows, balance_positives: bool, sampled: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and offsets, each (rows, labels). An unknown label weighs 0.

    Validation rows are not `sampled`: no sampler or emphasis acts on them.
    """
    known, positive = ~np.isnan(rows.labels), rows.labels == 1
    exposure = np.ones(rows.labels.shape)
    for method in sorted(methods, key=lambda method: not method.overrides("sample")) if sampled else ():
        exposure = exposure * method.exposure(replace(rows, mass=exposure))
    weights, offsets = known.astype(float), np.zeros_like(rows.labels)
    for method in sorted(methods, key=lambda method: method.correction_order):
        mass = exposure * weights
        if isinstance(method, GroupMethod):  # an offset has already explained that much of a group's odds
            mass = mass * np.exp(-offsets * positive)
        left = replace(rows, mass=mass)
        weights, offsets = np.where(known, weights * method.weights(left), 0), offsets + method.offsets(left)
    if balance_positives:
        counts = replace(rows, mass=exposure * weights).counts()
        positives = (counts * positive).sum(0)
        weights = weights * np.where(positive, counts.sum(0) / np.where(positives > 0, 2 * positives, 1), 1)
    return weights, offsets
