"""Gaps between the groups of one attribute: their size, interval and verdict. Arrays are [label, metric]."""

import numpy as np

from fairscale_ray.auditing.estimates import Estimates, quantile
from fairscale_ray.auditing.metrics import ALPHA, FEWEST_PATIENTS

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
MOST_GROWTH = 1000.0

Columns = dict[str, np.ndarray]


def largest(array: np.ndarray, axis: int | tuple[int, ...] = -1) -> np.ndarray:
    """The maximum that skips NaN, and is NaN if nothing is left."""
    return np.fmax.reduce(array, axis, initial=np.nan)


def spread(array: np.ndarray, axis: int = -1) -> np.ndarray:
    return largest(array, axis) + largest(-array, axis)


def pair_tail(eligible: np.ndarray, alpha: float | np.ndarray) -> np.ndarray:
    """Bonferroni's share of `alpha` for each ordered pair of groups."""
    groups = np.maximum(eligible.sum(-1, keepdims=True), 2)
    return alpha / (groups * (groups - 1))


def gap_interval(
    each: Estimates, alpha: float, growth: float | np.ndarray = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """MOVER bounds on every pair's difference; the gap is the largest of those differences."""
    eligible = (each.patients * growth >= FEWEST_PATIENTS) & ~np.isnan(each.value)
    value = np.where(eligible, each.value, np.nan)
    tail = pair_tail(eligible, alpha)
    low, high = each.seeds_fixed.bounds(tail, growth)
    difference = value[..., :, None] - value[..., None, :]
    difference[..., np.eye(value.shape[-1], dtype=bool)] = np.nan
    reach = np.hypot((value - low)[..., :, None], (high - value)[..., None, :])
    if each.seeds > 1:
        # A seed often moves all groups together, so what counts is its effect on their differences.
        between_seeds = np.square(each.seed_noise[..., :, None, :] - each.seed_noise[..., None, :, :]).sum(-1)
        variance = np.square(reach / quantile(tail, np.array(0))[..., None]) + between_seeds
        inverse_freedom = between_seeds**2 / (each.seeds - 1) / variance**2
        reach = quantile(tail[..., None], inverse_freedom) * np.sqrt(variance)
    gap_low = np.maximum(largest(difference - reach, (-2, -1)), 0)
    return gap_low, largest(difference + reach.swapaxes(-2, -1), (-2, -1))


def verdicts(
    each: Estimates, margin: float, alpha: float = ALPHA, growth: float | np.ndarray = 1.0
) -> np.ndarray:
    low, high = gap_interval(each, alpha, growth)
    complete = ((each.patients * growth >= FEWEST_PATIENTS) & ~np.isnan(each.value)).all(-1)
    return np.select([low > margin, (high < margin) & complete], [FAIL, PASS], INCONCLUSIVE)


def growth_to_settle(each: Estimates, margin: float) -> np.ndarray:
    """How many times larger a cohort with these estimates must be for a verdict; NaN past `MOST_GROWTH`."""
    too_little = np.ones((*each.value.shape[:2], 1))
    enough = too_little * MOST_GROWTH
    for _ in range(10):
        growth = np.sqrt(too_little * enough)
        settled = (verdicts(each, margin, growth=growth) != INCONCLUSIVE)[..., None]
        too_little, enough = np.where(settled, too_little, growth), np.where(settled, growth, enough)
    return np.where(enough < MOST_GROWTH, enough, np.nan)[..., 0]


def describe_gaps(each: Estimates, names: list[str], margin: float | None) -> Columns:
    eligible = each.eligible
    count = eligible.sum(-1)
    value = np.where(eligible & (count > 1)[..., None], each.value, np.nan)
    gap = spread(value)
    low, high = gap_interval(each, ALPHA)
    median = np.ma.median(np.ma.masked_invalid(value), -1, keepdims=True).filled(np.nan)
    pairwise = np.nansum(np.abs(value[..., :, None] - value[..., None, :]), (-2, -1)) / (count * (count - 1))
    by_chance = each.noise + np.where(eligible, each.slack[..., 0], np.nan).astype(np.float32)[..., None]
    # Where neither direction is better, the worst group is the furthest from 0 or, for a rate, the lowest.
    better = each.trait("better")
    merit = np.where(each.trait("lowest") < 0, -np.abs(value), value * np.where(better, better, 1))
    columns = {
        "gap": gap,
        "low": low,
        "high": high,
        "noise_floor": np.where(count > 1, spread(by_chance, -2).mean(-1, dtype=np.float64), np.nan),
        "verdict": np.full(gap.shape, None) if margin is None else verdicts(each, margin).astype(object),
        "median_distance": np.where(count > 1, np.nansum(np.abs(value - median), -1), np.nan),
        "mean_pairwise": pairwise,
    }
    for rank, sign in (("worst", 1), ("best", -1)):
        # Reversed for the best, so that equal groups are not named as both.
        which = np.nan_to_num(sign * merit, nan=np.inf)[..., ::sign].argmin(-1)
        columns[f"{rank}_group"] = np.where(count > 1, np.array(names, object)[::sign][which], None)
        columns[rank] = np.take_along_axis(value[..., ::sign], which[..., None], -1)[..., 0]
    columns["growth"] = np.full(gap.shape, np.nan)
    if margin is not None:
        columns["growth"] = np.where(
            columns["verdict"] == INCONCLUSIVE, growth_to_settle(each, margin), np.nan
        )
    columns["note"] = _notes(each, names)
    return columns


def named_measures(each: Estimates, gaps: Columns, margin: float | None) -> dict[str, Columns]:
    """The fairness literature's three named measures, each as columns over labels."""
    selection, odds = each.only(["selection_rate"]), each.only(["tpr", "fpr"])
    parity = {name: column[:, each.metrics.index("selection_rate")] for name, column in gaps.items()}
    low, high = (
        np.where(selection.eligible, bound, np.nan)[:, 0]
        for bound in selection.bounds(pair_tail(selection.eligible, ALPHA))
    )
    ratio = parity["worst"] / parity["best"]
    impact = {
        "gap": ratio,
        "low": np.where(np.isnan(ratio), np.nan, -largest(-low) / largest(high)),
        "high": np.where(np.isnan(ratio), np.nan, np.minimum(-largest(-high) / largest(low), 1)),
        "note": np.where(parity["best"] == 0, "no patients called positive", parity["note"]),
    }
    rates = {
        name: column[:, [each.metrics.index(rate) for rate in odds.metrics]] for name, column in gaps.items()
    }
    low, high = gap_interval(odds, ALPHA / 2)[0].max(1), rates["high"].max(1)
    equalised = {"gap": rates["gap"].max(1), "low": low, "high": high, "note": rates["note"].max(1)}
    by_chance = np.where(odds.eligible[..., None], odds.noise, np.nan)
    equalised["noise_floor"] = np.where(np.isnan(low), np.nan, spread(by_chance, -2).max(1).mean(-1))
    if margin is not None:
        verdict = np.select([low > margin, (rates["verdict"] == PASS).all(1)], [FAIL, PASS], INCONCLUSIVE)
        growth = np.where(rates["verdict"] == PASS, 1, rates["growth"]).max(1)
        equalised |= {"verdict": verdict, "growth": np.where(verdict == INCONCLUSIVE, growth, np.nan)}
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
