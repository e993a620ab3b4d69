"""Rates at the threshold that gives a model the reference's overall TPR.

The threshold is fitted on the audited rows, so it is fitted again in every resample. Rows are ranked by
falling score, ties sharing a level. A cut of 7.25 calls levels 0 to 6 positive, and a quarter of level 7.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from fairscale_ray.auditing.bootstrap import Resamples
from fairscale_ray.auditing.population import Grouping

MOST_MISMATCH = 0.02  # of overall TPR, between the reference and the nearest threshold that exists


def overall_tpr(
    truth: np.ndarray, called: np.ndarray, patient: np.ndarray, resamples: Resamples
) -> np.ndarray:
    """[1 + resample], the cohort itself first."""
    positive = truth == 1
    missed, found = _totals(called[positive].astype(np.intp), 2, patient[positive], resamples)
    return found / (found + missed)


@dataclass(frozen=True)
class Match:
    positive: np.ndarray
    labelled: np.ndarray
    level: np.ndarray
    cuts: np.ndarray
    """[1 + resample]"""

    @classmethod
    def fit(
        cls, truth: np.ndarray, excess: np.ndarray, tpr: np.ndarray, patient: np.ndarray, resamples: Resamples
    ) -> "Match | None":
        """`excess` is score − threshold. None if ties or missing scores leave no threshold near that TPR."""
        positive, unscored = truth == 1, np.isnan(excess)
        level = np.unique(-excess, return_inverse=True)[1].astype(np.float64)
        level[unscored] = np.where(positive[unscored], np.inf, -1)  # the wrong call at every cut
        rows = np.flatnonzero(positive & ~unscored)
        rows = rows[np.argsort(level[rows])]
        reachable = np.append(0, np.unique(level[rows], return_counts=True)[1].cumsum())
        if not np.abs(reachable - tpr[0] * positive.sum()).min() <= max(1, MOST_MISMATCH * positive.sum()):
            return None
        wanted = tpr * _totals(np.zeros(positive.sum(), np.intp), 1, patient[positive], resamples)[0]
        cohort, resampled = resamples.draws(patient[rows])
        cuts = np.append(_cuts(level[rows], wanted[:1], *cohort), _cuts(level[rows], wanted[1:], *resampled))
        return cls(positive, ~np.isnan(truth), level, cuts)

    def called(self, grouping: Grouping, patient: np.ndarray, resamples: Resamples) -> np.ndarray:
        """The rows called positive, as [true label, group, 1 + resample]."""
        rows, groups = self.labelled, len(grouping.names)
        cell = self.positive[rows] * groups + grouping.group[rows]
        totals = _totals(cell, 2 * groups, patient[rows], resamples, self.level[rows], self.cuts)
        return totals.reshape(2, groups, -1)

    def fpr(self, patient: np.ndarray, resamples: Resamples) -> np.ndarray:
        """[1 + resample], over all rows."""
        rows = self.labelled & ~self.positive
        whole = (np.zeros(rows.sum(), np.intp), 1, patient[rows], resamples)
        return (_totals(*whole, self.level[rows], self.cuts) / _totals(*whole))[0]


def _totals(
    cell: np.ndarray,
    cells: int,
    patient: np.ndarray,
    resamples: Resamples,
    level: np.ndarray | None = None,
    cuts: np.ndarray | None = None,
) -> np.ndarray:
    """[cell, 1 + resample]: the rows drawn or, given `cuts`, those of them that are called positive."""
    if level is None or cuts is None:
        level, cuts = np.zeros(len(cell)), np.ones(1 + resamples.count)
    cohort, resampled = resamples.draws(patient)
    return np.hstack(
        [_tally(cell, cells, level, cuts[:1], *cohort), _tally(cell, cells, level, cuts[1:], *resampled)]
    )


@njit(cache=True, nogil=True)
def _tally(cell, cells, level, cuts, pool, start, count):  # type: ignore[no-untyped-def]
    totals, always = np.zeros((cells, count)), np.zeros((cells, count), np.int32)
    lowest, highest = cuts.min(), cuts.max()
    for row in range(len(cell)):
        draws = pool[start[row] :]
        if (
            level[row] + 1 <= lowest
        ):  # most rows lie beyond every resample's cut, and whole numbers add faster
            whole = always[cell[row]]
            for lane in range(count):
                whole[lane] += draws[lane]
        elif level[row] < highest:
            total = totals[cell[row]]
            for lane in range(count):
                total[lane] += draws[lane] * min(max(cuts[lane] - level[row], 0.0), 1.0)
    return totals + always


@njit(cache=True, nogil=True, error_model="numpy")
def _cuts(level, wanted, pool, start, count):  # type: ignore[no-untyped-def]
    """Per resample, the lowest cut that finds the `wanted` number of these positive rows, or else them all."""
    cuts, found, tied = np.zeros(count), np.zeros(count), np.zeros(count)
    for row in range(len(level)):
        draws = pool[start[row] :]
        for lane in range(count):
            tied[lane] += draws[lane]
        if row + 1 == len(level) or level[row + 1] != level[row]:
            for lane in range(count):
                lacking = wanted[lane] - found[lane]
                cut = level[row] + min(lacking / max(tied[lane], 1.0), 1.0)
                cuts[lane] = (
                    cut if (tied[lane] > 0) & (lacking > 1e-6) else cuts[lane]
                )  # no branch, for speed
                found[lane] += tied[lane]
                tied[lane] = 0.0
    return cuts
