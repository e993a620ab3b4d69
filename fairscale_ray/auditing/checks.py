"""Whether each group stays on the right side of a limit: a floor, or the most that a new model may lose.

A check passes if its whole 95% interval is on the right side. Passing them all needs no correction. It fails if it
is on the wrong side after one correction for all checks. Arrays are [label, metric, group].
"""

import numpy as np

from fairscale_ray.auditing.comparisons import group_changes
from fairscale_ray.auditing.criteria import Limits
from fairscale_ray.auditing.estimates import Estimates
from fairscale_ray.auditing.gaps import Columns
from fairscale_ray.auditing.metrics import ALPHA
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, PASS, nearly_covers

Bounds = tuple[np.ndarray, np.ndarray]


def floor_checks(population: Population, each: Estimates, floors: Limits) -> Columns:
    limit = _limits(population, each, floors)
    bounds, corrected = each.bounds(ALPHA / 2), each.bounds(ALPHA / _count(limit))
    return {
        "estimate": each.value,
        "low": bounds[0],
        "high": bounds[1],
        "limit": limit,
        "verdict": _verdicts(population, each.trait("better"), each.eligible, limit, bounds, corrected),
        "patients_used": each.patients.astype(int),
        "note": each.note,
    }


def loss_checks(
    population: Population,
    before: Estimates,
    after: Estimates,
    losses: Limits,
    metrics: list[str],
    models: int,
) -> Columns:
    """Non-inferiority in these metrics. `models` is how many are set against the first."""
    better = before.trait("better")
    judged = np.isin(before.metrics, metrics)[:, None] & (better != 0)
    limit = np.where(judged, -better * _limits(population, before, losses), np.nan)
    changes = group_changes(before, after)
    corrected = group_changes(before, after, 2 * ALPHA / (_count(limit) * models))
    bounds = ((each["low"], each["high"]) for each in (changes, corrected))
    verdicts = _verdicts(population, better, before.eligible & after.eligible, limit, *bounds)
    return changes | {"limit": limit, "verdict": verdicts}


def _limits(population: Population, each: Estimates, limits: Limits) -> np.ndarray:
    """NaN where nothing is checked: the macro average, and groups that only repeat `missing` and the rest."""
    table = np.full(each.value.shape, np.nan)
    for grouping in population.groupings:
        if not grouping.derived:
            table[: len(population.labels), :, grouping.span] = limits.table(population.labels, each.metrics)[
                ..., None
            ]
    return table


def _count(limit: np.ndarray) -> int:
    return max(int(np.isfinite(limit).sum()), 1)


def _verdicts(
    population: Population,
    better: np.ndarray,
    eligible: np.ndarray,
    limit: np.ndarray,
    bounds: Bounds,
    corrected: Bounds,
) -> np.ndarray:
    """None for a group that is too small to judge, and too small to stand in the way of a pass."""
    passes = np.where(better > 0, bounds[0] >= limit, bounds[1] <= limit)
    fails = np.where(better > 0, corrected[1] < limit, corrected[0] > limit)
    verdicts = np.select([eligible & fails, eligible & passes], [FAIL, PASS], INCONCLUSIVE).astype(object)
    for grouping in population.groupings:
        too_few = ~eligible[..., grouping.span]
        verdicts[..., grouping.span][too_few & nearly_covers(population, grouping, too_few)[..., None]] = None
    return verdicts
