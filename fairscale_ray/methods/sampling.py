"""Methods that choose which rows a network sees (baselines of Wang et al. and Zhang et al.)."""

import numpy as np

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import GroupMethod, method

TINY = 1e-12


def _row_mass(rows: Rows) -> np.ndarray:
    """Only samplers come before a sampler, and they treat a row's labels alike."""
    return np.ones(len(rows)) if rows.mass is None else rows.mass[:, 0]


@method("balanced")
class Balanced(GroupMethod):
    """Cut every group down to the size of the smallest, once."""

    by_label: bool = False  # balance group × label cells instead of groups
    label: str = ""

    def strata(self, rows: Rows) -> tuple[list[np.ndarray], np.ndarray]:
        """The rows of each cell, and those in none."""
        cells = rows.cells(self.attributes)
        if self.by_label:
            label = rows.labels[:, rows.label_names.index(self.label)]
            cells = np.where((cells < 0) | np.isnan(label), -1, 2 * cells + (label == 1))
        strata = [np.flatnonzero(cells == cell) for cell in np.unique(cells[cells >= 0])]
        return strata, np.flatnonzero(cells < 0)

    def sample(self, rows: Rows, once: np.random.Generator, each_epoch: np.random.Generator) -> np.ndarray:
        strata, unplaced = self.strata(rows)
        size = min(map(len, strata), default=len(rows))
        return np.concatenate([once.permutation(stratum)[:size] for stratum in (*strata, unplaced)])

    def exposure(self, rows: Rows) -> np.ndarray:
        mass = _row_mass(rows)
        strata, unplaced = self.strata(rows)
        size = min((mass[stratum].sum() for stratum in strata), default=len(rows))
        kept = np.ones((len(rows), 1))
        for stratum in (*strata, unplaced):
            kept[stratum] = size / max(mass[stratum].sum(), size, TINY)
        return kept


@method("resample")
class Resample(Balanced):
    """Draw equally many rows from every group in each epoch, repeating those of small groups."""

    def sample(self, rows: Rows, once: np.random.Generator, each_epoch: np.random.Generator) -> np.ndarray:
        strata, unplaced = self.strata(rows)
        size = -(-(len(rows) - len(unplaced)) // max(len(strata), 1))
        return np.concatenate(
            [*(np.resize(each_epoch.permutation(stratum), size) for stratum in strata), unplaced]
        )

    def exposure(self, rows: Rows) -> np.ndarray:
        mass = _row_mass(rows)
        strata, unplaced = self.strata(rows)
        size = (mass.sum() - mass[unplaced].sum()) / max(len(strata), 1)
        repeats = np.ones((len(rows), 1))
        for stratum in strata:
            repeats[stratum] = size / max(mass[stratum].sum(), TINY)
        return repeats


@method("stratified")
class Stratified(GroupMethod):
    """A network and a threshold per group. Needs the attribute at prediction time."""

    routes = True

    def group_rule(self, rule: ThresholdRule, overall_tpr: float) -> ThresholdRule:
        return rule
