"""What a plan takes to be true: from a few stated figures, or from a pilot.

A pilot gives the groups' sizes and the performance over all patients. Its gaps are not used: they are mostly noise,
and the patients needed would swing a thousandfold with them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri

from fairscale_ray.auditing.criteria import Criteria
from fairscale_ray.auditing.power import Check
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.common.errors import InputError

STATED_LABEL = "the finding"
RATE_DOUBT, PREVALENCE_DOUBT = 0.05, 0.2  # how far stated figures may be out: in points, and as a share
_DRAWS = 400
_UNEVEN_DOUBT = 4  # twice that of the variance of normal values
_PRIOR_CASES = 5  # how firmly a group's prevalence is drawn towards the whole pilot's


def with_margins(checks: Sequence[Check], settings: AuditSettings, criteria: Criteria) -> list[Check]:
    """Those whose gaps are judged."""
    return [
        replace(
            each,
            margin=criteria.margins.limit(each.label, each.metric, settings.margin),
            watched=criteria.watched,
        )
        for each in checks
        if each.metric in settings.verdict_metrics and settings.margin is not None
    ]


def with_floors(checks: Sequence[Check], criteria: Criteria) -> list[Check]:
    """Those that have one."""
    floors = ((each, criteria.floors.limit(each.label, each.metric)) for each in checks)
    return [
        replace(each, floor=floor, watched=criteria.watched) for each, floor in floors if not np.isnan(floor)
    ]


def stated(
    shares: np.ndarray, prevalence: float, tpr: float, fpr: float, reference: int | None
) -> list[Check]:
    """One image a patient, and normal scores. The other scenarios have each figure a little higher or lower."""
    rarer = min(prevalence, 1 - prevalence) * PREVALENCE_DOUBT
    errors = [(0, 0, 0), *product((-rarer, rarer), (-RATE_DOUBT, RATE_DOUBT), (-RATE_DOUBT, RATE_DOUBT))]
    ill, found, alarmed = np.clip(np.add((prevalence, tpr, fpr), errors), 1e-6, 1 - 1e-6).T
    # Each positive's share of the negatives that score lower: their mean is the AUROC, and their spread its error.
    placements = ndtr((ndtri(found) - ndtri(alarmed))[:, None] + ndtri(np.arange(0.5, 500) / 500))
    auroc, scarcer, called = placements.mean(1), np.minimum(ill, 1 - ill), ill * found + (1 - ill) * alarmed
    ones = np.ones(len(ill))
    figures = {
        "tpr": (found, ill, ones),
        "fpr": (alarmed, 1 - ill, ones),
        "auroc": (auroc, scarcer, placements.var(1) / (1 - scarcer) / (auroc * (1 - auroc))),
        "precision": (ill * found / called, called, ones),
        "error_rate": (ill * (1 - found) + (1 - ill) * alarmed, ones, ones),
        "selection_rate": (called, ones, ones),
    }
    return [
        Check(
            STATED_LABEL,
            "group",
            metric,
            value,
            shares,
            np.outer(used, shares),
            inflation,
            reference=reference,
        )
        for metric, (value, used, inflation) in figures.items()
    ]


def piloted(audit: Audit, method: str, metrics: Sequence[str]) -> Iterator[Check]:
    """The other scenarios are drawn from what the pilot leaves in doubt."""
    population, each = audit.population, audit.precision[method]
    random = np.random.default_rng(0)
    groupings = [by for by in population.groupings[1:] if by.is_compared.sum() > 1]
    shares = [by.membership.count().patients[by.is_compared] / population.patients for by in groupings]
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
        # A variance is itself an estimate: a rough one where a few patients hold many of the images.
        doubt = np.sqrt(_UNEVEN_DOUBT * (1 - size / patients) / size + 2 / audit.settings.resamples)
        inflation = patients / trials * np.append(1, random.lognormal(0, doubt, _DRAWS))
        for by, own in zip(groupings, shares, strict=True):
            used = _shares_used(each.patients[cell][by.compared], own * patients, population.patients, random)
            yield Check(
                label,
                by.attribute,
                metric,
                values,
                own,
                used,
                inflation,
                size / patients,
                reference=by.reference,
            )


def _shares_used(
    counts: np.ndarray, expected: np.ndarray, patients: int, random: np.random.Generator
) -> np.ndarray:
    """[1 + draw, group]. A small group with few cases or none borrows the whole pilot's prevalence."""
    likeliest = expected * (counts + _PRIOR_CASES) / (expected + _PRIOR_CASES)
    doubt = random.gamma(likeliest + 1, 1 / (likeliest + 1), (_DRAWS, len(counts)))
    return np.minimum(np.vstack([likeliest, likeliest * doubt]) / patients, 1)
