"""Each group's TPR and FPR as smooth functions of the logits, with their sampling error over patients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import chdtrc, ndtr, ndtri

from fairscale_ray.common.small_cells import enough


class Tests(NamedTuple):
    """Evidence about one attribute, each as the z that has the same two-sided p."""

    shift: float = 0.0
    """That the groups' rates differ as they would if their logits were shifted."""
    ranking: float = 0.0
    """That they differ in a way that no shift explains."""
    measured: bool = False


class GroupRates:
    """A cell is one group's positives or negatives, of enough patients. A block is one attribute's cells in a class.

    A call is softened around the threshold, which lowers the rates' variance and makes them differentiable.
    The threshold follows the logits, so that the overall TPR stays put.
    """

    def __init__(
        self,
        positive: np.ndarray,
        groups: Sequence[np.ndarray],
        patients: np.ndarray,
        logits: np.ndarray,
        overall_tpr: float,
    ) -> None:
        self.positive, self.overall_tpr, self.patients = positive, overall_tpr, patients
        self.spread = max(
            np.sqrt((logits[positive].var() + logits[~positive].var()) / 2), 1e-3 * logits.std()
        )
        self.bandwidth = 2 * self.spread * len(logits) ** -0.2
        self.blocks: list[slice] = []
        self.members: list[np.ndarray] = []
        cells: list[tuple[int, int, bool]] = []
        for attribute, codes in enumerate(groups):
            for is_tpr in (True, False):
                inside = (positive == is_tpr) & (codes >= 0)
                members = {
                    group: np.flatnonzero(inside & (codes == group)) for group in np.unique(codes[inside])
                }
                large = {
                    group: rows for group, rows in members.items() if enough(len(np.unique(patients[rows])))
                }
                if len(large) > 1:
                    self.blocks.append(slice(len(cells), len(cells) + len(large)))
                    self.members += large.values()
                    cells += [(attribute, group, is_tpr) for group in large]
        if cells:
            self.attribute, self.group, self.is_tpr = map(np.array, zip(*cells, strict=True))
            self.variances = np.diag(self._covariance(self._calls(logits)))

    def departures(self, logits: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Per cell, its rate less the weighted mean of its block."""
        rates = self._rates(self._calls(logits))
        for block in self.blocks:
            rates[block] -= np.average(rates[block], weights=precision[block])
        return rates

    def gaps(self, logits: np.ndarray) -> np.ndarray:
        """Per block, the mean square of its departures, scaled so that noise alone gives about 1."""
        squares = self.departures(logits, 1 / self.variances) ** 2 / self.variances
        return np.array([squares[block].sum() / (block.stop - block.start - 1) for block in self.blocks])

    def spreads(self, logits: np.ndarray) -> np.ndarray:
        """Per block, its highest rate less its lowest."""
        rates = self._rates(self._calls(logits))
        return np.array([np.ptp(rates[block]) for block in self.blocks])

    def tests(self, logits: np.ndarray, attribute: int, precision: np.ndarray) -> Tests:
        """On the probit scale, where a group's shift adds about the same to its TPR as to its FPR."""
        if not (own := self.attribute == attribute).any():
            return Tests()
        calls = self._calls(logits)
        probits = ndtri(np.clip(self._rates(calls)[own], 0.005, 0.995))
        density = np.exp(-(probits**2) / 2) / np.sqrt(2 * np.pi)
        covariance = self._covariance(calls)[np.ix_(own, own)] / np.outer(density, density)
        classes, groups = (_indicators(codes[own]) for codes in (self.is_tpr, self.group))
        weights = np.sqrt(precision[own]) * density

        def fitted(design: np.ndarray) -> np.ndarray:
            """The matrix that takes the probits to their weighted least-squares fit."""
            return design @ np.linalg.pinv(design * weights[:, None], rcond=1e-9) * weights

        alike, shifted = fitted(classes), fitted(np.hstack([classes, groups]))
        contrasts = (shifted - alike, np.eye(len(probits)) - shifted)
        shift, ranking = (_wald(contrast, probits, covariance) for contrast in contrasts)
        return Tests(shift, ranking, measured=True)

    def _calls(self, logits: np.ndarray) -> np.ndarray:
        scaled = logits / self.bandwidth
        positives = scaled[self.positive]
        threshold = brentq(
            lambda tried: ndtr(positives - tried).mean() - self.overall_tpr,
            positives.min() - 9,
            positives.max() + 9,
        )
        return ndtr(scaled - threshold)

    def _rates(self, calls: np.ndarray) -> np.ndarray:
        return np.array([calls[rows].mean() for rows in self.members])

    def _covariance(self, calls: np.ndarray) -> np.ndarray:
        """Of the cells' rates. One imagined patient each way keeps it open where a small cell shows no variation."""
        sizes = np.array([len(rows) for rows in self.members])
        rows, cell = np.concatenate(self.members), np.repeat(np.arange(len(sizes)), sizes)
        influence = (calls[rows] - self._rates(calls)[cell]) / sizes[cell]
        by_patient = sparse.csr_array((influence, (self.patients[rows], cell)))
        return (by_patient.T @ by_patient).toarray() + np.diag(0.5 / sizes**2)


def _indicators(codes: np.ndarray) -> np.ndarray:
    return (codes[:, None] == np.unique(codes)).astype(float)


def _wald(projection: np.ndarray, values: np.ndarray, covariance: np.ndarray) -> float:
    """Against the hypothesis that this projection of the values is 0."""
    if not (freedom := round(np.trace(projection))):
        return 0.0
    contrasts = np.linalg.svd(projection)[2][:freedom]
    found = contrasts @ values
    chi_square = found @ np.linalg.solve(contrasts @ covariance @ contrasts.T, found)
    return float(-ndtri(max(chdtrc(freedom, chi_square), 1e-300) / 2))
