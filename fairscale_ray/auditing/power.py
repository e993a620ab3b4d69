"""The patients that a verdict needs, found by simulating audits and judging them with the audit's own bounds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairscale_ray.auditing.estimates import Estimates
from fairscale_ray.auditing.gaps import gap_high, gap_low
from fairscale_ray.auditing.metrics import ALPHA, METRICS
from fairscale_ray.auditing.verdicts import MOST_UNCOVERED
from fairscale_ray.common.small_cells import FEWEST_PATIENTS

POWER = 0.8
MOST_PATIENTS = 1e9
_RUNS = 24_000  # shared among the checks that matter
_FEWEST_RUNS = 1000
_NEGLIGIBLE = 0.2  # a check that needs this share of the hardest one's patients all but surely passes
_RANGE = (0.05, 0.95)


@dataclass(frozen=True)
class Check:
    """One metric of one label by one attribute, as it may be in truth. Of the scenarios, the first is the likeliest."""

    label: str
    attribute: str
    metric: str
    value: np.ndarray
    """[scenario]"""
    shares: np.ndarray
    """Each group's share of all patients."""
    used: np.ndarray
    """[scenario, group]: the share of all patients who are in that group and whom the metric rests on."""
    inflation: np.ndarray
    """[scenario]: the metric's variance, over that of a plain proportion with one image from each of those patients."""
    evenness: float = 1.0
    """Their effective number over their number."""
    margin: float = math.nan
    floor: float = math.nan
    """It has one or the other."""
    gap: float = 0.0
    """How much worse the smallest group truly does."""
    reference: int | None = None
    watched: bool = False

    @property
    def name(self) -> str:
        return f"{METRICS[self.metric].title} for {self.label} by {self.attribute}"

    @cached_property
    def _must_be_judged(self) -> np.ndarray:
        by_size = np.argsort(self.shares)
        return self.shares[by_size].cumsum()[np.argsort(by_size)] >= MOST_UNCOVERED

    @cached_property
    def _values(self) -> np.ndarray:
        """[scenario, group]"""
        smallest = (
            np.arange(len(self.shares)) == np.where(self._must_be_judged, self.used[0], np.inf).argmin()
        )
        return np.clip(self.value[:, None] - smallest * self.gap * (METRICS[self.metric].better or 1), 0, 1)

    @cached_property
    def _slack(self) -> np.ndarray:
        """[scenario]: how far the truth lies on the passing side of the limit."""
        if math.isnan(self.floor):
            return np.full(len(self.value), self.margin - self.gap)
        return ((self._values - self.floor) * METRICS[self.metric].better).min(1)

    @property
    def is_breached(self) -> bool:
        return bool(self._slack[0] < 0)

    @cached_property
    def hardness(self) -> np.ndarray:
        """[scenario]: roughly the patients that this check alone needs, by the normal approximation.

        It is vast where the truth lies across the limit from the likeliest, since any value between is likely too.
        """
        used = np.sort(self.used[:, self._must_be_judged])[:, : 2 if math.isnan(self.floor) else 1]
        slack = np.maximum(-self._slack if self.is_breached else self._slack, 1e-9)
        variance = (self.value * (1 - self.value) + slack / 4) * self.inflation * (1 / used).sum(1)
        return np.maximum(8 * variance / slack**2, 1.3 * FEWEST_PATIENTS / used[:, 0])

    def chances(self, patients: int, runs: int, checks: int) -> tuple[float, float]:
        """Of passing, and of failing as one of so many checks."""
        each = self._simulated(patients, runs)
        covered = ~each.eligible @ self.shares < MOST_UNCOVERED
        if math.isnan(self.floor):
            passes = gap_high(each) < self.margin
            fails = gap_low(each, ALPHA / checks) > self.margin if self.is_breached else 0
        else:
            better = METRICS[self.metric].better
            near, far = each.bounds(ALPHA / 2), each.bounds(ALPHA / checks / len(self.shares))
            passes = (((near[better < 0] - self.floor) * better >= 0) | ~each.eligible).all(-1)
            fails = (((far[better > 0] - self.floor) * better < 0) & each.eligible).any(-1)
        return float(np.mean(passes & covered)), float(np.mean(fails))

    def _simulated(self, patients: int, runs: int) -> Estimates:
        """Each run takes the place of a label."""
        random = np.random.default_rng(0)
        count = random.binomial(patients, self.used[0], (runs, 1, len(self.shares)))
        trials = np.maximum(np.rint(count / self.inflation[0]), 1).astype(int)
        value = random.binomial(trials, self._values[0]) / trials
        error = np.sqrt(value * (1 - value) / trials)
        arrays = (
            value[..., None],
            error[..., None],
            count,
            count * self.evenness,
            np.zeros((*count.shape, 2)),
        )
        notes = np.empty(0, object)
        return Estimates(
            [self.metric], *arrays, notes, reference=self.reference, watched=patients * self.watched
        )


class Need(NamedTuple):
    """Patients in all. Infinite if no number would do."""

    patients: float
    low: float
    high: float
    hardest: Check


@np.errstate(divide="ignore", invalid="ignore")
def patients_needed(checks: Sequence[Check], power: float = POWER) -> Need:
    """For one verdict on all these checks: a pass on every one or, if any is truly breached, a fail on one."""
    breached = [each for each in checks if each.is_breached]
    by_check = np.array([each.hardness for each in breached or checks])
    hardness = by_check.min(0) if breached else by_check.max(0)
    hardest = next(each for each in breached or checks if each.hardness[0] == hardness[0])
    mattering = breached or [each for each in checks if each.hardness[0] >= _NEGLIGIBLE * hardness[0]]
    runs = max(_RUNS // len(mattering) ** 2, _FEWEST_RUNS)

    def chance(patients: int) -> float:
        passes, fails = np.transpose([each.chances(patients, runs, len(checks)) for each in mattering])
        return float(1 - np.prod(1 - fails) if breached else np.prod(passes))

    patients = _least(lambda tried: chance(tried) >= power, hardness[0] / 2)
    low, high = np.quantile(hardness / hardness[0], _RANGE, method="nearest")
    return Need(
        _rounded(patients), _rounded(patients * min(low, 1)), _rounded(patients * max(high, 1)), hardest
    )


def _least(suffices: Callable[[int], bool], start: float) -> float:
    """Searched from below: with more patients a tiny group may become large enough to judge, and block a pass."""
    too_few, sufficient = 1.0, start
    while sufficient < MOST_PATIENTS and not suffices(round(sufficient)):
        too_few, sufficient = sufficient, sufficient * 1.5
    if sufficient >= MOST_PATIENTS:
        return math.inf
    while sufficient / too_few > 1.015:
        middle = math.sqrt(too_few * sufficient)
        too_few, sufficient = (too_few, middle) if suffices(round(middle)) else (middle, sufficient)
    return math.sqrt(too_few * sufficient)


def _rounded(patients: float) -> float:
    return math.ceil(float(f"{patients:.3g}")) if patients < MOST_PATIENTS else math.inf
