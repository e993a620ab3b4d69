"""The shift of each group's logit that brings the groups' error rates together at the operating point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from fairscale_ray.auditing.metrics import TOO_FEW
from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.auditing.validation import auroc
from fairscale_ray.repairs.rates import GroupRates, Tests

# It starts to act at a two-sided p of 0.1, and acts in full from 0.005.
WEAK_EVIDENCE, STRONG_EVIDENCE = 1.645, 2.807
RANKING_EVIDENCE = 1.96
# How far the other rate's gap may differ from the aimed one's when the same shift explains both. Few positives
# then borrow from many negatives, and many positives speak for themselves.
BORROWING_ERROR = 0.03
PRIOR_SPREAD = 10.0  # of a shift, in standard deviations of the logits
STEPS = np.linspace(1, 0, 11)

NO_GAP = "no evidence of a gap"
WEAK = "weak evidence of a gap"
OPENS = "more would open another gap"
COSTS = "more would cost AUROC within groups"


class Repair(NamedTuple):
    """For one label and attribute."""

    shifts: np.ndarray
    """Per group."""
    applied: float
    """The share of the full shift."""
    reason: str
    """Why it is less than all."""
    ranking_differs: bool = False
    """No shift closes both the TPR and the FPR gap."""


@dataclass(frozen=True)
class Equaliser:
    """The logits and guesses must be as new patients would get them."""

    groups: Sequence[np.ndarray]
    """Per attribute, each row's group; −1 where it is missing."""
    guesses: Sequence[np.ndarray]
    """Per attribute, (rows, groups): the probabilities that will stand in for the group in use."""
    patients: np.ndarray
    threshold: ThresholdRule
    aim: str
    """`tpr`, `fpr` or `both`."""
    budget: float
    """The most within-group AUROC that it may cost."""
    trades: bool = False
    """One rate's gap may open as the other's closes, so long as it stays below what the larger of the two was."""

    def fit(self, labels: np.ndarray, logits: np.ndarray) -> list[Repair]:
        """For one label, a repair per attribute."""
        known = ~np.isnan(labels)
        positive, logits = labels[known] == 1, logits[known].astype(np.float64)
        groups, guesses = ([each[known] for each in arrays] for arrays in (self.groups, self.guesses))
        untouched = [np.zeros(each.shape[1]) for each in guesses]
        if positive.all() or not positive.any() or not np.ptp(logits):
            return [Repair(shifts, 0.0, TOO_FEW) for shifts in untouched]
        rates = GroupRates(
            positive, groups, self.patients[known], logits, self._overall_tpr(positive, logits)
        )
        if not rates.blocks:
            return [Repair(shifts, 0.0, TOO_FEW) for shifts in untouched]

        is_other = np.where(rates.is_tpr, self.aim == "fpr", self.aim == "tpr")
        precision = 1 / (rates.variances + is_other * BORROWING_ERROR**2)
        before = [rates.tests(logits, attribute, precision) for attribute in range(len(groups))]
        evidence = np.clip(
            [(each.shift - WEAK_EVIDENCE) / (STRONG_EVIDENCE - WEAK_EVIDENCE) for each in before], 0, 1
        )
        full = _closing_shifts(rates, precision, logits, guesses, evidence > 0)
        moves = np.array([each @ shifts for each, shifts in zip(guesses, full, strict=True)])
        step, limit = self._largest_safe_step(rates, groups, logits, evidence @ moves)

        repairs = []
        for attribute, (shifts, move, share) in enumerate(zip(full, moves, evidence, strict=True)):
            # Once the groups are side by side, the test no longer rests on the shape of the ROC curve.
            after = rates.tests(logits + moves.sum(0), attribute, precision)
            centred = (shifts - move.mean()) * share * step  # so that the mean logit stays where it was
            reason = _reason(before[attribute], share, limit)
            repairs.append(Repair(centred, float(share * step), reason, after.ranking > RANKING_EVIDENCE))
        return repairs

    def _overall_tpr(self, positive: np.ndarray, logits: np.ndarray) -> float:
        """At the operating point, kept off the ends, where every group's rate is the same."""
        scores = expit(logits)
        called = scores[positive] >= fit_threshold(positive, scores, self.threshold)
        return float(np.clip(called.mean(), 0.02, 0.98))

    def _largest_safe_step(
        self, rates: GroupRates, groups: Sequence[np.ndarray], logits: np.ndarray, move: np.ndarray
    ) -> tuple[float, str]:
        """The share of the move that opens no gap beyond its noise and keeps to the budget, and what limits it."""
        if not move.any():
            return 1.0, ""
        widest = np.maximum(rates.gaps(logits), 1)
        least_auroc = _within_group_auroc(rates.positive, groups, logits) - self.budget
        spreads, attribute = rates.spreads(logits), rates.attribute[[block.start for block in rates.blocks]]
        larger = np.array([spreads[attribute == each].max() for each in attribute])
        limit = ""
        for step in STEPS[:-1]:
            opens = rates.gaps(logits + step * move) > widest
            if self.trades and opens.any():
                opens &= rates.spreads(logits + step * move) >= larger
            if opens.any():
                limit = OPENS
            elif (_within_group_auroc(rates.positive, groups, logits + step * move) < least_auroc).any():
                limit = COSTS
            else:
                return float(step), limit
        return 0.0, limit


def _closing_shifts(
    rates: GroupRates,
    precision: np.ndarray,
    logits: np.ndarray,
    guesses: Sequence[np.ndarray],
    acts: np.ndarray,
) -> list[np.ndarray]:
    """Per attribute, by weighted least squares on all attributes' rates at once. Those that do not act get 0."""
    sizes = [each.shape[1] for each in guesses]
    free, shifts = np.repeat(acts, sizes), np.zeros(sum(sizes))
    if free.any():
        moves = np.hstack(guesses)[:, free].astype(np.float64) * rates.spread

        def residuals(tried: np.ndarray) -> np.ndarray:
            departures = rates.departures(logits + moves @ tried, precision)
            return np.concatenate([departures * np.sqrt(precision), tried / PRIOR_SPREAD])

        shifts[free] = least_squares(residuals, shifts[free], ftol=1e-4, max_nfev=30).x * rates.spread
    return np.split(shifts, np.cumsum(sizes)[:-1])


def _within_group_auroc(positive: np.ndarray, groups: Sequence[np.ndarray], logits: np.ndarray) -> np.ndarray:
    """Per attribute, with each group weighted by its scarcer class."""
    means = []
    for codes in groups:
        members = [codes == group for group in np.unique(codes[codes >= 0])]
        sizes = [min(positive[each].sum(), (~positive[each]).sum()) for each in members]
        aurocs = [auroc(positive[each], logits[each]) for each in members]
        means.append(np.nan_to_num(aurocs) @ sizes / max(sum(sizes), 1))
    return np.array(means)


def _reason(before: Tests, evidence: float, limit: str) -> str:
    if not before.measured:
        return TOO_FEW
    if evidence == 0:
        return NO_GAP
    return limit or (WEAK if evidence < 1 else "")
