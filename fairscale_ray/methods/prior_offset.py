"""Logit adjustment (Menon et al., 2021) by group."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.special import logit

from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.methods.base import GroupMethod, method


@method("prior-offset")
class PriorOffset(GroupMethod):
    """Give the loss each group's prevalence, so that the network gains nothing by inferring the group."""

    correction_order = 2
    strength: NonNegativeFloat = 1.0
    smoothing: PositiveFloat = 2.0  # imagined rows at the overall prevalence, which keep small groups finite

    def offsets(self, rows: Rows) -> np.ndarray:
        cells, offsets = rows.cells(self.attributes), np.zeros_like(rows.labels)
        link = np.log if rows.task is Task.EXCLUSIVE else logit
        known = rows.counts(self.attributes)
        positive = known * (rows.labels == 1)
        overall = np.clip(positive.sum(0) / np.maximum(known.sum(0), 1), 1e-6, 1 - 1e-6)
        for cell in np.unique(cells[cells >= 0]):
            inside = cells == cell
            within = (positive[inside].sum(0) + self.smoothing * overall) / (
                known[inside].sum(0) + self.smoothing
            )
            offsets[inside] = self.strength * (link(within) - link(overall))
        return offsets
