"""Badly served subgroups that nobody named: found on half of the patients, and confirmed on the other half.

A subgroup is up to three conditions, such as women with AP films at one site. It must do worse than all other
patients, and worse than those who differ from it in any one condition, so that each condition matters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.auditing.estimates import quantile, wilson_bounds
from fairscale_ray.auditing.factors import Factor, crossed
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.auditing.metrics import ALPHA
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.sequential import tail_at_one_look
from fairscale_ray.common.small_cells import enough

COLUMNS = [
    "method",
    "label",
    "metric",
    "subgroup",
    "estimate",
    "rest",
    "excess",
    "low",
    "confirmed",
    "patients_used",
]
MOST_CONDITIONS = 3
MOST_FACTORS = 12  # with more, a subgroup has two conditions at most
_NOMINEES = 2  # for each label and rate
# The z needed for nomination. A weaker nominee would only dilute the confirmation of the others.
_AGAINST_REST, _AGAINST_NEIGHBOURS = 3.0, 1.5

Conditions = dict[int, int]  # a factor's place, and its value's


class _Nominee(NamedTuple):
    model: Scored
    label: int
    metric: str
    conditions: Conditions


@np.errstate(divide="ignore", invalid="ignore")
def search_subgroups(
    population: Population,
    models: Sequence[Scored],
    factors: Sequence[Factor],
    finding: np.ndarray,
    watched: bool,
) -> pd.DataFrame:
    """A row per nominee, measured on the confirming half alone. `finding` marks the other half's rows."""
    table = _Cells.of(factors, finding, set(population.attributes))
    nominees = []
    for model, label in product(models, range(len(population.labels))) if table.searched else ():
        truth = population.truth[:, label]
        if (errors := model.errors(label, truth)) is None:
            continue
        for metric, rows in (("tpr", truth == 1), ("fpr", truth == 0)):
            found = table.nominate(rows[finding], errors[finding], population.patient[finding])
            nominees += [_Nominee(model, label, metric, conditions) for conditions in found]
    tail = ALPHA / max(len(nominees), 1)
    z = quantile(tail_at_one_look(tail, population.patients) if watched else tail, 0)
    return pd.DataFrame(
        [_confirm(population, factors, ~finding, each, z) for each in nominees], columns=COLUMNS
    )


@dataclass(frozen=True)
class _Cells:
    """The combinations of all factors that occur. Every subgroup is a union of them, so rows are read once."""

    cell: np.ndarray
    """Of each row in the finding half."""
    searched: dict[tuple[int, ...], np.ndarray]
    """Per set of factors, each cell's combination of their values."""
    sizes: list[int]

    @classmethod
    def of(cls, factors: Sequence[Factor], rows: np.ndarray, named: set[str]) -> "_Cells":
        cell = np.zeros(rows.sum(), np.intp)
        for factor in factors:
            cell = pd.factorize(cell * len(factor.values) + factor.codes[rows])[0]
        examples = np.flatnonzero(rows)[np.unique(cell, return_index=True)[1]]
        most = MOST_CONDITIONS if len(factors) <= MOST_FACTORS else 2
        searched = {
            chosen: crossed([factors[at] for at in chosen], examples)
            for count in range(1, most + 1)
            for chosen in combinations(range(len(factors)), count)
            if count > 1 or factors[chosen[0]].name not in named
        }
        return cls(cell, searched, [len(factor.values) for factor in factors])

    def nominate(self, rows: np.ndarray, errors: np.ndarray, patient: np.ndarray) -> Iterator[Conditions]:
        """The worst subgroup, then the worst among the rows outside it. Each patient counts once in all."""
        if not rows.any():
            return
        weight = rows / np.maximum(np.bincount(patient, rows)[patient], 1)
        counts = np.stack([np.bincount(self.cell, weight * errors), np.bincount(self.cell, weight)])
        for _ in range(_NOMINEES):
            strength, chosen, value = max(self._worst(counts, chosen) for chosen in self.searched)
            if strength < _AGAINST_REST:
                return
            values = np.unravel_index(value, [self.sizes[at] for at in chosen])
            yield dict(zip(chosen, map(int, values), strict=True))
            counts[:, self.searched[chosen] == value] = 0

    def _worst(self, counts: np.ndarray, chosen: tuple[int, ...]) -> tuple[float, tuple[int, ...], int]:
        shape = [self.sizes[at] for at in chosen]
        own = np.stack(
            [np.bincount(self.searched[chosen], each, np.prod(shape)).reshape(shape) for each in counts]
        )
        axes = tuple(range(1, own.ndim))
        matters = np.all(
            [_z(own, own.sum(axis, keepdims=True)) > _AGAINST_NEIGHBOURS for axis in axes], axis=0
        )
        strength = np.where(matters, _z(own, own.sum(axes, keepdims=True)), 0)
        return strength.max(), chosen, int(strength.argmax())


def _z(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """How far the part's error rate lies above that of the rest of the whole. Each is [errors, patients]."""
    rest, rate = whole - part, whole[0] / whole[1]
    z = (part[0] / part[1] - rest[0] / rest[1]) / np.sqrt(rate * (1 - rate) * (1 / part[1] + 1 / rest[1]))
    return np.where(enough(part[1]) & enough(rest[1]), np.nan_to_num(z), 0)


class _Rate(NamedTuple):
    value: float
    low: float
    high: float
    patients: int

    @classmethod
    def of(cls, errors: np.ndarray, patient: np.ndarray, z: np.ndarray) -> "_Rate":
        images, wrong = np.bincount(patient), np.bincount(patient, errors)
        if not enough(patients := int(np.count_nonzero(images))):
            return cls(np.nan, np.nan, np.nan, patients)
        rate, total = errors.mean(), len(errors)
        variance, size = np.square(wrong - rate * images).sum() / total**2, total**2 / np.square(images).sum()
        low, high = wilson_bounds(rate, variance, size, z)
        return cls(rate, low, high, patients)

    def least_excess(self, other: "_Rate") -> float:
        return self.value - other.value - np.hypot(self.value - self.low, other.high - other.value)


def _confirm(
    population: Population, factors: Sequence[Factor], half: np.ndarray, nominee: _Nominee, z: np.ndarray
) -> list[object]:
    truth, is_tpr = population.truth[:, nominee.label], nominee.metric == "tpr"
    rows = half & (truth == is_tpr)
    errors, patient = np.asarray(nominee.model.errors(nominee.label, truth))[rows], population.patient[rows]
    meets = np.array([factors[at].codes[rows] == value for at, value in nominee.conditions.items()])
    unmet = (~meets).sum(0)
    sets = [unmet == 0, unmet > 0, *((unmet == 1) & ~each for each in meets)]
    own, rest, *neighbours = (_Rate.of(errors[each], patient[each], z) for each in sets)
    confirmed = all(own.least_excess(other) > 0 for other in (rest, *neighbours))
    name = ", ".join(
        f"{factors[at].name} = {factors[at].values[value]}" for at, value in nominee.conditions.items()
    )
    rates = [1 - each.value if is_tpr else each.value for each in (own, rest)]
    found = [own.value - rest.value, own.least_excess(rest), confirmed, own.patients]
    return [nominee.model.method, population.labels[nominee.label], nominee.metric, name, *rates, *found]
