"""Gaps between the groups of one attribute: their size and bounds. Arrays are [label, metric]."""

import numpy as np

from fairscale_ray.auditing.estimates import Estimates, quantile, quantile_over_seeds
from fairscale_ray.auditing.metrics import ALPHA

Columns = dict[str, np.ndarray]


def largest(array: np.ndarray, axis: int | tuple[int, ...] = -1) -> np.ndarray:
    """The maximum that skips NaN, and is NaN if nothing is left."""
    return np.fmax.reduce(array, axis, initial=np.nan)


def spread(array: np.ndarray, axis: int = -1) -> np.ndarray:
    return largest(array, axis) + largest(-array, axis)


def width(array: np.ndarray, reference: int | None, axis: int = -1) -> np.ndarray:
    """The gap among these values: their spread, or the furthest that one lies from the reference's."""
    if reference is None:
        return spread(array, axis)
    return largest(np.abs(array - np.take(array, [reference], axis)), axis)


def in_gap(eligible: np.ndarray, reference: int | None) -> np.ndarray:
    """The eligible groups, if they make a pair that counts."""
    paired = eligible & (eligible.sum(-1, keepdims=True) > 1)
    return paired if reference is None else paired & eligible[..., [reference]]


def pair_tail(eligible: np.ndarray, alpha: float | np.ndarray, reference: int | None = None) -> np.ndarray:
    """Bonferroni's share of `alpha` for each ordered pair of groups."""
    groups = np.maximum(eligible.sum(-1, keepdims=True), 2)
    return alpha / ((groups if reference is None else 2) * (groups - 1))


def gap_low(each: Estimates, alpha: float = ALPHA, growth: float | np.ndarray = 1.0) -> np.ndarray:
    """Any pair could have come out widest by chance, so the pairs share `alpha`."""
    difference, reach = _pairs(each, pair_tail(each.eligible_at(growth), alpha, each.reference), growth)
    return np.maximum(largest(difference - reach, (-2, -1)), 0)


def gap_high(each: Estimates, growth: float | np.ndarray = 1.0) -> np.ndarray:
    """This misses only if the bound on the truly widest pair does, so the pairs need no correction.

    They do once a model is evened across folds: which pair is truly widest then follows from the very errors of
    these estimates.
    """
    tail = pair_tail(each.eligible_at(growth), ALPHA, each.reference) if each.evened else np.array([ALPHA])
    difference, reach = _pairs(each, tail, growth)
    return largest(difference + reach.swapaxes(-2, -1), (-2, -1))


def _pairs(each: Estimates, tail: np.ndarray, growth: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[…, group, other group]: their difference, and how far below it lies MOVER's bound."""
    value = np.where(each.eligible_at(growth), each.value, np.nan)
    low, high = each.seeds_fixed.bounds(tail, growth)
    difference = value[..., :, None] - value[..., None, :]
    difference[..., ~each.pairs] = np.nan
    reach = np.hypot((value - low)[..., :, None], (high - value)[..., None, :])
    if each.seeds > 1:
        # A seed often moves all groups together, so what counts is its effect on their differences.
        between_seeds = np.square(each.seed_noise[..., :, None, :] - each.seed_noise[..., None, :, :]).sum(-1)
        variance = np.square(reach / quantile(tail, np.array(0))[..., None]) + between_seeds
        reach = quantile_over_seeds(tail[..., None], between_seeds / variance, each.seeds) * np.sqrt(variance)
    return difference, reach


def from_reference(each: Estimates) -> Columns:
    """[label, metric, group]: each group less the reference, with intervals that hold for all groups together."""
    difference, reach = _pairs(each, pair_tail(each.eligible, ALPHA, each.reference), 1.0)
    own = difference[..., each.reference]
    return {
        "difference": own,
        "low": own - reach[..., each.reference],
        "high": own + reach[..., each.reference, :],
    }


def describe_gaps(each: Estimates, names: list[str]) -> Columns:
    eligible = in_gap(each.eligible, each.reference)
    count = eligible.sum(-1)
    value = np.where(eligible, each.value, np.nan)
    gap = width(value, each.reference)
    median = np.ma.median(np.ma.masked_invalid(value), -1, keepdims=True).filled(np.nan)
    pairwise = np.nansum(np.abs(value[..., :, None] - value[..., None, :]), (-2, -1)) / (count * (count - 1))
    by_chance = each.noise + np.where(eligible, each.slack[..., 0], np.nan).astype(np.float32)[..., None]
    # Where neither direction is better, the worst group is the furthest from 0 or, for a rate, the lowest.
    better = each.trait("better")
    merit = np.where(each.trait("lowest") < 0, -np.abs(value), value * np.where(better, better, 1))
    if each.reference is not None:
        places = np.arange(len(names))
        distance = np.where(places == each.reference, np.nan, np.abs(value - value[..., [each.reference]]))
        furthest = np.nan_to_num(distance, nan=-1).argmax(-1, keepdims=True)
        merit = np.where((places == each.reference) | (places == furthest), merit, np.nan)
    columns = {
        "gap": gap,
        "low": gap_low(each),
        "high": gap_high(each),
        "noise_floor": np.where(
            count > 1, width(by_chance, each.reference, -2).mean(-1, dtype=np.float64), np.nan
        ),
        "median_distance": np.where(count > 1, np.nansum(np.abs(value - median), -1), np.nan),
        "mean_pairwise": pairwise,
    }
    first_worst = np.nan_to_num(merit, nan=np.inf).argmin(-1)
    # The last, so that equal groups are not named as both.
    last_best = len(names) - 1 - np.nan_to_num(merit, nan=-np.inf)[..., ::-1].argmax(-1)
    for rank, which in (("worst", first_worst), ("best", last_best)):
        columns[f"{rank}_group"] = np.where(count > 1, np.array(names, object)[which], np.array(None))
        columns[rank] = np.take_along_axis(value, which[..., None], -1)[..., 0]
    columns["note"] = _notes(each, names)
    return columns


def named_measures(each: Estimates, gaps: Columns) -> dict[str, Columns]:
    """The fairness literature's three named measures, each as columns over labels."""
    selection, odds = each.only(["selection_rate"]), each.only(["tpr", "fpr"])
    parity = {name: column[:, each.metrics.index("selection_rate")] for name, column in gaps.items()}
    low, high = (
        np.where(selection.eligible, bound, np.nan)[:, 0]
        for bound in selection.bounds(pair_tail(selection.eligible, ALPHA))
    )
    rate = np.where(in_gap(selection.eligible, None), selection.value, np.nan)[:, 0]
    ratio = -largest(-rate) / largest(rate)
    impact = {
        "gap": ratio,
        "low": np.where(np.isnan(ratio), np.nan, -largest(-low) / largest(high)),
        "high": np.where(np.isnan(ratio), np.nan, np.minimum(-largest(-high) / largest(low), 1)),
        "note": np.where(largest(rate) == 0, "no patients called positive", parity["note"]),
    }
    rates = {
        name: column[:, [each.metrics.index(rate) for rate in odds.metrics]] for name, column in gaps.items()
    }
    low, high = gap_low(odds, ALPHA / 2).max(1), rates["high"].max(1)
    equalised = {"gap": rates["gap"].max(1), "low": low, "high": high, "note": rates["note"].max(1)}
    by_chance = np.where(odds.eligible[..., None], odds.noise, np.nan)
    equalised["noise_floor"] = np.where(
        np.isnan(low), np.nan, width(by_chance, each.reference, -2).max(1).mean(-1)
    )
    return {"parity_difference": parity, "disparate_impact": impact, "equalised_odds": equalised}


def _notes(each: Estimates, names: list[str]) -> np.ndarray:
    eligible = each.eligible
    notes = np.full(eligible.shape[:2], "fewer than two groups" if len(names) < 2 else "", object)
    for cell in zip(*np.nonzero(~eligible.all(-1)), strict=True):
        by_reason: dict[str, list[str]] = {}
        for group in np.flatnonzero(~eligible[cell]):
            by_reason.setdefault(each.note[cell][group], []).append(names[group])
        notes[cell] = "; ".join(
            reason if len(groups) == len(names) else f"{reason}: {', '.join(groups)}"
            for reason, groups in by_reason.items()
        )
    return notes
