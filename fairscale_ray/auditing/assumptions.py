"""What a plan takes to be true: from a few stated figures, or from a pilot.

A pilot gives the groups' sizes and the performance over all patients. Its gaps are not used: they are mostly noise,
and the patients needed would swing a thousandfold with them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import NormalDist

import numpy as np

from fairscale_ray.auditing.criteria import Criteria
from fairscale_ray.auditing.power import Check
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.common.errors import InputError

STATED_LABEL, STATED_ATTRIBUTE = "the finding", "group"
RATE_DOUBT, PREVALENCE_DOUBT = 0.05, 0.2  # how far stated figures may be out: in points, and as a share
_DRAWS = 200
_PRIOR_CASES = 5  # how firmly a group's prevalence is drawn towards the whole pilot's
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Assumed:
    """Checks with no limit yet, as they are likeliest to be, and as else they may be."""

    likeliest: list[Check]
    others: list[list[Check]]

    def limited(self, change: Callable[[Check], Check | None]) -> "Assumed":
        """With each check changed or, for None, left out."""
        likeliest, *others = (
            [new for old in each if (new := change(old))] for each in (self.likeliest, *self.others)
        )
        return Assumed(likeliest, others)

    def of_label(self, label: str) -> "Assumed":
        return self.limited(lambda check: check if check.label == label else None)

    def for_gaps(self, settings: AuditSettings, criteria: Criteria) -> "Assumed":
        def with_margin(check: Check) -> Check | None:
            if check.metric not in settings.verdict_metrics or settings.margin is None:
                return None
            margin = criteria.margins.limit(check.label, check.metric, settings.margin)
            return replace(check, margin=margin, watched=criteria.watched)

        return self.limited(with_margin)

    def for_floors(self, criteria: Criteria) -> "Assumed":
        def with_floor(check: Check) -> Check | None:
            floor = criteria.floors.limit(check.label, check.metric)
            return None if np.isnan(floor) else replace(check, floor=floor, watched=criteria.watched)

        return self.limited(with_floor)


def stated(shares: np.ndarray, prevalence: float, tpr: float, fpr: float, reference: int | None) -> Assumed:
    """One image a patient, and normal scores."""

    def checks(prevalence: float, tpr: float, fpr: float) -> list[Check]:
        separation = _NORMAL.inv_cdf(tpr) - _NORMAL.inv_cdf(fpr)
        placements = np.array(
            [_NORMAL.cdf(separation + _NORMAL.inv_cdf(at)) for at in np.arange(0.5, 500) / 500]
        )
        auroc, scarcer, called = (
            placements.mean(),
            min(prevalence, 1 - prevalence),
            prevalence * tpr + (1 - prevalence) * fpr,
        )
        figures = {
            "tpr": (tpr, prevalence, 1.0),
            "fpr": (fpr, 1 - prevalence, 1.0),
            "auroc": (auroc, scarcer, placements.var() / (1 - scarcer) / (auroc * (1 - auroc))),
            "precision": (prevalence * tpr / called, called, 1.0),
            "error_rate": (prevalence * (1 - tpr) + (1 - prevalence) * fpr, 1.0, 1.0),
            "selection_rate": (called, 1.0, 1.0),
        }
        return [
            Check(
                STATED_LABEL,
                STATED_ATTRIBUTE,
                metric,
                value,
                shares,
                shares * used,
                inflation,
                reference=reference,
            )
            for metric, (value, used, inflation) in figures.items()
        ]

    rarer = min(prevalence, 1 - prevalence) * PREVALENCE_DOUBT
    corners = product((-rarer, rarer), (-RATE_DOUBT, RATE_DOUBT), (-RATE_DOUBT, RATE_DOUBT))
    others = [checks(*np.clip(np.add((prevalence, tpr, fpr), corner), 1e-6, 0.999)) for corner in corners]
    return Assumed(checks(prevalence, tpr, fpr), others)


def piloted(audit: Audit, method: str, metrics: Sequence[str]) -> Assumed:
    drawn = list(_piloted_checks(audit, method, metrics))
    likeliest, *others = ([each[at] for each in drawn] for at in range(1 + _DRAWS)) if drawn else [[]]
    return Assumed(likeliest, others)


def _piloted_checks(audit: Audit, method: str, metrics: Sequence[str]) -> Iterator[list[Check]]:
    population, each = audit.population, audit.precision[method]
    random = np.random.default_rng(0)
    for (at, label), metric in product(enumerate(population.labels), metrics):
        cell = (at, each.metrics.index(metric))
        value, patients, size = each.value[cell][0], each.patients[cell][0], each.size[cell][0]
        if not each.eligible[cell][0]:
            raise InputError(
                f"The pilot cannot measure {metric} for {label}: {each.note[cell][0]}. Name other findings with "
                "--findings, or plan from --shares, --prevalence and --tpr."
            )
        variance = each.patient_variance[cell][0]
        trials = value * (1 - value) / variance if variance > 1e-12 else size
        hits, misses = value * trials + 0.5, (1 - value) * trials + 0.5
        values = np.append(hits / (hits + misses), random.beta(hits, misses, _DRAWS))
        for by in population.groupings[1:]:
            if by.is_compared.sum() < 2:
                continue
            shares = by.membership.count().patients[by.is_compared] / population.patients
            used = _shares_used(
                each.patients[cell][by.compared], shares * patients, population.patients, random
            )
            check = Check(label, by.attribute, metric, 0, shares, used[0], patients / trials, size / patients)
            yield [
                replace(check, value=one, used=other, reference=by.reference)
                for one, other in zip(values, used, strict=True)
            ]


def _shares_used(
    counts: np.ndarray, expected: np.ndarray, patients: int, random: np.random.Generator
) -> np.ndarray:
    """[1 + draw, group]. A small group with few cases or none borrows the whole pilot's prevalence."""
    likeliest = expected * (counts + _PRIOR_CASES) / (expected + _PRIOR_CASES)
    doubt = random.gamma(likeliest + 1, 1 / (likeliest + 1), (_DRAWS, len(counts)))
    return np.minimum(np.vstack([likeliest, likeliest * doubt]) / patients, 1)
