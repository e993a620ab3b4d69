"""Whether a gap, and a model, is within the margin. Arrays are [label, metric]."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairscale_ray.auditing.criteria import Limits
from fairscale_ray.auditing.estimates import Estimates, quantile_over_seeds
from fairscale_ray.auditing.gaps import Columns, gap_high, gap_low
from fairscale_ray.auditing.metrics import ALPHA, is_no_finding
from fairscale_ray.auditing.population import Grouping, Population

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
MOST_UNCOVERED = 0.01  # of the patients, in groups that are too small to judge
MOST_GROWTH = 1000.0


def worst(verdicts: Iterable[str | None]) -> str | None:
    found = set(verdicts)
    return next((verdict for verdict in (FAIL, INCONCLUSIVE, PASS) if verdict in found), None)


def nearly_covers(population: Population, grouping: Grouping, too_few: np.ndarray) -> np.ndarray:
    """Whether the groups that are too small to judge, marked on the last axis, hold few enough of the patients."""
    return too_few @ (grouping.membership.count().patients / population.patients) < MOST_UNCOVERED


def beats_chance(population: Population, estimates: Estimates) -> np.ndarray:
    """Per label, whether scores and calls are shown to tell ill from well, overall and within groups.

    Within groups too, because a score that only reads the group ranks a whole cohort better than chance.
    """
    shown = np.ones(len(population.labels), bool)
    for grouping in population.groupings:
        auroc, tpr, fpr = (estimates.only([name]).groups(grouping.span) for name in ("auroc", "tpr", "fpr"))
        for label in range(len(shown)):
            groups = auroc.eligible[label, 0]
            if not groups.any():
                continue
            shown[label] &= _lower_bound({1: auroc}, label, groups) > 0.5
            if tpr.eligible[label].any():  # there is a threshold
                shown[label] &= _lower_bound({1: tpr, -1: fpr}, label, groups) > 0
    return shown & estimates.only(["auroc"]).eligible[: len(shown), 0, 0]


def _lower_bound(terms: dict[int, Estimates], label: int, groups: np.ndarray) -> float:
    """Of a signed sum of metrics, averaged over these groups by their size."""
    size = np.minimum.reduce([each.size[label, 0, groups] for each in terms.values()])

    def mean(field: str) -> np.ndarray:
        summed = sum(sign * getattr(each, field)[label, 0, groups] for sign, each in terms.items())
        return np.average(summed, axis=0, weights=size)

    between_seeds = np.square(mean("seed_noise")).sum()
    variance = np.square(mean("noise")).mean() + 2 / size.sum() ** 2 + between_seeds
    tail = terms[1].spent(ALPHA / 2)
    reach = quantile_over_seeds(tail, between_seeds / variance, terms[1].seeds) * np.sqrt(variance)
    return float(mean("value") - reach)


def _checks(population: Population, metrics: Sequence[str]) -> tuple[np.ndarray, float]:
    """Which metrics are judged for each label, and each gap's share of the error rate."""
    applies = np.array(
        [
            [name != "underdiagnosis" or is_no_finding(label) for name in metrics]
            for label in population.labels
        ]
    )
    return applies, ALPHA / (applies.sum() * (len(population.groupings) - 1))


def joint_lows(population: Population, estimates: Estimates, metrics: Sequence[str]) -> pd.DataFrame:
    """`label, attribute, metric, joint_low`: lower bounds that hold for all of a model's judged gaps at once."""
    alpha, judged = _checks(population, metrics)[1], estimates.only(list(metrics))
    lows = [gap_low(judged.groups(by.compared, by.reference), alpha) for by in population.groupings[1:]]
    index = pd.MultiIndex.from_product(
        [[by.attribute for by in population.groupings[1:]], population.labels_and_macro, metrics],
        names=["attribute", "label", "metric"],
    )
    return pd.Series(np.ravel(lows), index, name="joint_low").reset_index()


@dataclass(frozen=True)
class Judge:
    """The verdicts on one model, or on one method's mean over seeds."""

    population: Population
    estimates: Estimates
    margin: float
    margins: Limits
    """Those that differ from `margin`."""
    beats_chance: np.ndarray
    """Per label. A model that treats everyone equally badly does not pass."""

    @property
    def useful(self) -> np.ndarray:
        """`beats_chance` for each label, and then for their average."""
        return np.append(self.beats_chance, self.beats_chance.all())[: len(self.estimates.value)]

    def _margins(self, metrics: Sequence[str]) -> np.ndarray:
        return self.margins.table(self.population.labels_and_macro, metrics, self.margin)

    def gaps(self, grouping: Grouping, metrics: Sequence[str], alpha: float = ALPHA) -> np.ndarray:
        """Each gap's own verdict. None where another gap speaks for it."""
        return self._at_growth(grouping, metrics, alpha)(1.0)

    def _at_growth(
        self, grouping: Grouping, metrics: Sequence[str], alpha: float
    ) -> Callable[[float | np.ndarray], np.ndarray]:
        """The verdicts, as a function of how many times larger than this one the cohort is."""
        every = self.estimates.groups(grouping.span).only(list(metrics))
        compared = every.groups(slice(grouping.is_compared.sum()), grouping.reference)
        margin = self._margins(metrics)

        def verdicts(growth: float | np.ndarray) -> np.ndarray:
            too_few = ~every.eligible_at(growth)
            passes = (gap_high(compared, growth) < margin) & nearly_covers(self.population, grouping, too_few)
            passes &= self.useful[:, None]
            fails = gap_low(compared, alpha, growth) > margin
            found = np.select([fails, passes], [FAIL, PASS], INCONCLUSIVE).astype(object)
            if grouping.derived:  # too few unrecorded patients count as uncovered in the attribute's own gap
                found[too_few.any(-1)] = None
            return found

        return verdicts

    def columns(self, grouping: Grouping) -> Columns:
        """Every metric's verdict and, if it is open, how many times larger a cohort would settle it."""
        at_growth = self._at_growth(grouping, self.estimates.metrics, ALPHA)
        verdicts = at_growth(1.0)
        too_little = np.ones((*verdicts.shape, 1))
        sufficient = too_little * MOST_GROWTH
        for _ in range(10):
            growth = np.sqrt(too_little * sufficient)
            settled = (at_growth(growth) != INCONCLUSIVE)[..., None]
            too_little = np.where(settled, too_little, growth)
            sufficient = np.where(settled, growth, sufficient)
        can_settle = (verdicts == INCONCLUSIVE) & (sufficient[..., 0] < MOST_GROWTH)
        growth = np.where(can_settle, sufficient[..., 0], np.nan)
        return {"verdict": verdicts, "growth": growth, "margin": self._margins(self.estimates.metrics)}

    def equalised_odds(self, gaps: Columns, low: np.ndarray) -> Columns:
        """From the `columns` of the TPR and FPR gaps, and the lower bound on the larger of the two."""
        rates = [self.estimates.metrics.index(name) for name in ("tpr", "fpr")]
        each, growth = gaps["verdict"][:, rates], gaps["growth"][:, rates]
        margin = gaps["margin"][:, rates].max(1)
        verdicts = np.select([low > margin, (each == PASS).all(1)], [FAIL, PASS], INCONCLUSIVE)
        growth = np.where(each == PASS, 1, growth).max(1)
        return {
            "verdict": verdicts,
            "growth": np.where(verdicts == INCONCLUSIVE, growth, np.nan),
            "margin": margin,
        }

    def overall(self, metrics: Sequence[str]) -> str:
        """One check can fail a model, so failing is corrected for their number. Passing needs them all."""
        applies, alpha = _checks(self.population, metrics)
        each = (
            self.gaps(by, metrics, alpha)[: len(applies)][applies] for by in self.population.groupings[1:]
        )
        return str(worst(np.concatenate(list(each))))
