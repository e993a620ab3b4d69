"""How a method differs from the reference on the same patients, allowing for both patients and seeds."""

from collections.abc import Iterator

import numpy as np

from fairscale_ray.auditing.estimates import Estimates, quantile
from fairscale_ray.auditing.gaps import Columns, in_gap, largest, pair_tail, width
from fairscale_ray.auditing.measure import UNMATCHED
from fairscale_ray.auditing.metrics import ALPHA, MATCHED

FELL, ROSE, NOT_SHOWN = "fell", "rose", "not shown"
_ROUNDING = 1e-9
_MOST_CANDIDATES = 20
_CELLS_AT_ONCE = 64
Cells = tuple[np.ndarray, np.ndarray]
"""Labels and metrics, side by side."""


def group_changes(before: Estimates, after: Estimates, alpha: float = ALPHA) -> Columns:
    """[label, metric, group]. `effect` is `better` or `worse` where the change is shown to be so."""
    eligible = before.eligible & after.eligible
    change, reach = after.value - before.value, np.where(eligible, _reach(before, after, -1, alpha), np.nan)
    moved = _direction(change - reach, change + reach)
    # |after| − |before| has the sign of (after − before)(after + before).
    total, total_reach = after.value + before.value, _reach(before, after, 1, alpha)
    from_zero = moved * _direction(total - total_reach, total + total_reach)
    gain = np.where(before.trait("lowest") < 0, -from_zero, moved * before.trait("better"))
    return {
        "change": change,
        "low": change - reach,
        "high": change + reach,
        "finding": _findings(moved),
        "effect": np.array([None, "better", "worse"])[gain],
        "before": before.value,
        "after": after.value,
        "patients_used": np.minimum(before.patients, after.patients),
        "note": np.where(eligible, "", np.where(after.eligible, before.note, after.note)),
    }


def gap_changes(before: Estimates, after: Estimates, alpha: np.ndarray) -> Columns:
    """[label, metric]. A gap fell if some difference before exceeds every difference after.

    Resampling the difference of two gaps would favour the less noisy method, as noise inflates max − min.
    """
    eligible = in_gap(before.eligible & after.eligible, before.reference)
    tail = np.asarray(before.spent(pair_tail(eligible, alpha[..., None], before.reference)))[..., 0]
    low, high = np.full((2, *tail.shape), np.nan)
    for groups, cells in _alike(eligible):
        old, new = (_Pairs(side, cells, groups) for side in (before, after))
        low[cells], high[cells] = -_upper_bound(new, old, tail[cells]), _upper_bound(old, new, tail[cells])
    unmatched = ((before.note == UNMATCHED) | (after.note == UNMATCHED)).any(-1)
    old_gap, new_gap = (
        width(np.where(eligible, side.value, np.nan), side.reference) for side in (before, after)
    )
    return {
        "change": new_gap - old_gap,
        "low": low,
        "high": high,
        "finding": _findings(_direction(low, high)),
        "before": old_gap,
        "after": new_gap,
        "patients_used": -largest(np.where(eligible, -np.minimum(before.patients, after.patients), np.nan)),
        "note": np.select(
            [eligible.any(-1), unmatched], ["", UNMATCHED], "fewer than two groups can be compared"
        ),
    }


def _alike(eligible: np.ndarray) -> Iterator[tuple[np.ndarray, Cells]]:
    """Each set of groups that makes a gap, with the cells in which it does."""
    for groups in np.unique(eligible[eligible.any(-1)], axis=0):
        labels, metrics = np.nonzero((eligible == groups).all(-1))
        for start in range(0, len(labels), _CELLS_AT_ONCE):
            yield groups, (labels[start:][:_CELLS_AT_ONCE], metrics[start:][:_CELLS_AT_ONCE])


class _Pairs:
    """The signed differences between a method's groups, as [cell, pair]."""

    def __init__(self, side: Estimates, cells: Cells, groups: np.ndarray) -> None:
        unit = np.eye(groups.sum())
        self.contrasts = (unit[:, None] - unit[None])[side.pairs[np.ix_(groups, groups)]]
        self.noise = side.noise[cells][:, groups].astype(np.float64)
        self.difference = side.value[cells][:, groups] @ self.contrasts.T
        self.patient_variance = (self.contrasts @ self.covariance(self) * self.contrasts).sum(-1)
        padding = (1 / side.size[cells][:, groups] ** 2) @ np.abs(self.contrasts).T
        seed_variance = np.square(self.contrasts @ side.seed_noise[cells][:, groups]).sum(-1)
        self.other_variance = padding + seed_variance
        self.welch = seed_variance**2 / max(side.seeds - 1, 1)

    def covariance(self, other: "_Pairs") -> np.ndarray:
        """[cell, group, other's group]"""
        return self.noise @ other.noise.mT / self.noise.shape[-1]


def _upper_bound(old: _Pairs, new: _Pairs, tail: np.ndarray) -> np.ndarray:
    """On the new gap less the old. Trying only the old method's largest differences can only loosen it."""
    tried = np.argsort(-old.difference)[:, :_MOST_CANDIDATES]

    def of_old(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, tried, 1)[:, :, None]

    # Each array below is [cell, old pair, new pair].
    covariance = old.contrasts[tried] @ old.covariance(new) @ new.contrasts.T
    paired = of_old(old.patient_variance) + new.patient_variance[:, None] - 2 * covariance
    variance = np.maximum(paired, 0) + of_old(old.other_variance) + new.other_variance[:, None]
    inverse_freedom = (of_old(old.welch) + new.welch[:, None]) / variance**2
    reach = quantile(tail[:, None, None], inverse_freedom) * np.sqrt(variance)
    return (new.difference[:, None] - of_old(old.difference) + reach).max(2).min(1)


def _reach(before: Estimates, after: Estimates, sign: int, alpha: float) -> np.ndarray:
    """Half the width of Welch's interval for after + sign × before.

    In a small group few patients change sides, and by chance all may go one way. So one imagined patient
    goes each way, and the variance between patients has only as many degrees of freedom as there are patients.
    """
    size = np.minimum(before.size, after.size)
    # A matched threshold's variance rests on the few positives near it: about the root of their number.
    positives = size[:, [before.metrics.index("tpr")], :1]
    is_matched = np.isin(before.metrics, MATCHED)[:, None]
    freedom = np.minimum(size - 1, np.where(is_matched, 2 * np.sqrt(positives), np.inf))
    parts = [(np.square(side.seed_noise).sum(-1), max(side.seeds - 1, 1)) for side in (before, after)]
    parts.append(
        (np.square(after.noise + sign * before.noise).mean(-1) + 2 / size**2, np.maximum(freedom, 1))
    )
    variance = sum(part for part, _ in parts)
    inverse_freedom = sum(part**2 / degrees for part, degrees in parts) / variance**2
    return quantile(before.spent(alpha / 2), inverse_freedom) * np.sqrt(variance)


def _direction(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (low > _ROUNDING).astype(int) - (high < -_ROUNDING)


def _findings(direction: np.ndarray) -> np.ndarray:
    return np.array([NOT_SHOWN, ROSE, FELL], object)[direction]
