"""Whether a rate has changed over time, by a test that holds its error rate however often it is run.

Each period is a possible start of a change, and gets its own share of the error rate. The rate since that start is
set against the rate before it, under a boundary that holds for every length of the later stretch.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from fairscale_ray.auditing.estimates import quantile, wilson_bounds
from fairscale_ray.auditing.metrics import ALPHA
from fairscale_ray.auditing.sequential import boundary
from fairscale_ray.common.small_cells import enough

_IMAGES_A_UNIT = 10  # of information: the boundary is tightest from about 100 images to a few thousand


class Change(NamedTuple):
    since: int
    raised: int
    """The first period at whose end it could be told."""
    before: float
    after: float


class _Stretch(NamedTuple):
    """Sums over some periods. The last three multiply each patient's own totals there."""

    hits: np.ndarray
    rows: np.ndarray
    hits_hits: np.ndarray
    hits_rows: np.ndarray
    rows_rows: np.ndarray

    @property
    def rate(self) -> np.ndarray:
        return self.hits / self.rows

    @property
    def size(self) -> np.ndarray:
        """The effective number of patients, which is at most their number."""
        return self.rows**2 / self.rows_rows

    def variance(self, rate: np.ndarray) -> np.ndarray:
        return (
            np.maximum(self.hits_hits - 2 * rate * self.hits_rows + rate**2 * self.rows_rows, 0)
            / self.rows**2
        )

    def variance_if_independent(self, rate: np.ndarray) -> np.ndarray:
        return (self.hits * (1 - 2 * rate) + rate**2 * self.rows) / self.rows**2

    def deviance(self, rate: np.ndarray) -> np.ndarray:
        terms = ((self.hits, rate), (self.rows - self.hits, 1 - rate))
        return 2 * np.sum(
            [np.nan_to_num(count * np.log(count / self.rows / share)) for count, share in terms], axis=0
        )


@dataclass(frozen=True)
class Series:
    """One rate, period by period."""

    patients: np.ndarray
    totals: np.ndarray
    """[hits or rows, period], summed over all earlier periods."""
    products: np.ndarray
    """[kind, period, period], likewise along both axes."""

    @classmethod
    def of(cls, hit: np.ndarray, patient: np.ndarray, period: np.ndarray, periods: int) -> "Series":
        """Each patient's rows come together."""
        counts, products = _count(hit, patient, period, periods)
        return cls(counts[2, 1:], counts[:2].cumsum(1), products.cumsum(1).cumsum(2))

    def _stretch(self, start: np.ndarray, stop: np.ndarray) -> _Stretch:
        start, stop = np.broadcast_arrays(start, stop)
        each = self.products
        within = each[:, stop, stop] - each[:, start, stop] - each[:, stop, start] + each[:, start, start]
        return _Stretch(*(self.totals[:, stop] - self.totals[:, start]), *within)

    def by_period(self) -> dict[str, np.ndarray]:
        periods = np.arange(len(self.patients))
        each = self._stretch(periods, periods + 1)
        low, high = wilson_bounds(
            each.rate, each.variance(each.rate), each.size, quantile(ALPHA / 2, 0)
        ).clip(0, 1)
        return {
            "estimate": each.rate,
            "low": low,
            "high": high,
            "images": each.rows,
            "patients_used": self.patients,
        }

    def changes(self, direction: int, alpha: float, half_life: int) -> list[Change]:
        """Rises (1), falls (−1) or both (0). Half of `alpha` goes to the changes that start within `half_life`."""
        found: list[Change] = []
        while change := self._next_change(
            found[-1] if found else Change(0, 0, 0, 0), direction, alpha, half_life
        ):
            found.append(change)
        return found

    def _next_change(self, last: Change, direction: int, alpha: float, half_life: int) -> Change | None:
        """After an alarm, the rate since that change is the one to keep to."""
        raised, since = (
            each + last.raised + 1 for each in np.tril_indices(len(self.patients) - last.raised - 1)
        )
        before, after = self._stretch(np.array(last.since), since), self._stretch(since, raised + 1)
        pooled = (before.hits + after.hits) / (before.rows + after.rows)
        clustered = before.variance(pooled) + after.variance(pooled)
        inflation = np.fmax(
            clustered / (before.variance_if_independent(pooled) + after.variance_if_independent(pooled)), 1
        )
        z = np.sqrt(np.maximum(before.deviance(pooled) + after.deviance(pooled), 0) / inflation)
        share = half_life / ((since - 1 + half_life) * (since + half_life)) / (1 if direction else 2)
        information = 1 / (1 / before.rows + 1 / after.rows) / _IMAGES_A_UNIT
        crosses = (z > boundary(alpha * share, information)) & enough(before.size) & enough(after.size)
        crosses &= direction * (after.rate - before.rate) >= 0
        if not crosses.any():
            return None
        at = np.where(crosses & (raised == raised[crosses].min()), z, 0).argmax()
        return Change(int(since[at]), int(raised[at]), before.rate[at], after.rate[at])


@njit(cache=True)
def _count(hit, patient, period, periods):  # type: ignore[no-untyped-def]
    """Hits, rows and patients by period, and each patient's products by pair of periods. Both start with zeros."""
    counts, products = np.zeros((3, periods + 1)), np.zeros((3, periods + 1, periods + 1))
    hits, rows = np.zeros(periods + 1), np.zeros(periods + 1)
    seen, visits = np.empty(periods, np.int64), 0
    for row in range(len(hit)):
        at = period[row] + 1
        if not rows[at]:
            seen[visits] = at
            visits += 1
        hits[at] += hit[row]
        rows[at] += 1
        if row + 1 < len(hit) and patient[row + 1] == patient[row]:
            continue
        for one in seen[:visits]:
            counts[0, one] += hits[one]
            counts[1, one] += rows[one]
            counts[2, one] += 1
            for other in seen[:visits]:
                products[0, one, other] += hits[one] * hits[other]
                products[1, one, other] += hits[one] * rows[other]
                products[2, one, other] += rows[one] * rows[other]
        for one in seen[:visits]:
            hits[one] = rows[one] = 0
        visits = 0
    return counts, products
