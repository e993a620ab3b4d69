"""Which of an audit's values may be shared, and how precisely.

Hiding a small group is not enough: the whole cohort's TPR less the other groups' gives it back. So wherever
one set of shown groups differs from another by a few patients, one term of that subtraction is rounded so
coarsely that those patients vanish in it. A value's `step` is what it is rounded to: 0 if it is exact, and
infinity if it is hidden.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd

from fairscale_ray.auditing.metrics import MACRO, METRICS
from fairscale_ray.auditing.population import Grouping, Population
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough

STEPS = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.2, np.inf])
FINEST = STEPS[1]  # the report's usual precision for a rate


@dataclass(frozen=True)
class _Sum:
    """`parts` add up to `whole`, but for `remainder` rows of a few patients. Both hold places among all groups."""

    whole: np.ndarray
    parts: np.ndarray
    remainder: int


def rounding_steps(population: Population) -> pd.Series:
    """The step of each label, attribute, group and metric."""
    by_label = [_label_steps(population, truth) for truth in population.truth.T]
    labels = population.labels_and_macro
    if MACRO in labels:  # an average, less the other labels, gives one of them
        by_label.append(np.max(by_label, axis=0))
    index = pd.MultiIndex.from_tuples(
        [(label, *group, metric) for label in labels for metric in METRICS for group in population.groups],
        names=["label", "attribute", "group", "metric"],
    )
    return pd.Series(np.ravel(by_label), index)


def _label_steps(population: Population, truth: np.ndarray) -> np.ndarray:
    """[metric, group]. A value on too few patients is left to its own count to hide, and has step 0 here."""
    classes = {"positive": truth == 1, "negative": truth == 0}
    steps = {name: _class_steps(population, rows) for name, rows in classes.items()}
    # With the larger class known, a measure of both classes gives away the smaller.
    patients = np.array([_patients(population, rows) for rows in classes.values()])
    has_small_class = ((patients > 0) & ~enough(patients)).any(0)
    coarsest = np.maximum(*steps.values())
    mixed = np.where(has_small_class | (coarsest > FINEST), np.inf, coarsest)
    # An AUROC is no sum over groups, but it still differs from that of nearly the same patients by those few.
    ranked = _class_steps(population, ~np.isnan(truth), single_parts=True)
    return np.array(
        [
            steps.get(metric.basis, mixed) if metric.additive else np.where(ranked > FINEST, np.inf, ranked)
            for metric in METRICS.values()
        ]
    )


def _patients(population: Population, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([by.membership.count(rows).patients for by in population.groupings])


def _class_steps(population: Population, rows: np.ndarray, single_parts: bool = False) -> np.ndarray:
    """Per group, the step of a rate over these rows."""
    size = np.concatenate([by.rows(rows) for by in population.groupings])
    sums = [each for each in _sums(population, rows) if not single_parts or len(each.parts) == 1]
    blur = np.zeros(len(size))  # how many rows' worth each group's rounding must cover
    # With one attribute, rounding the whole cohort spares every gap. With more, any other would give it back.
    spare_parts = len(population.attributes) == 1
    changed = True
    while changed:
        changed = False
        for each in sums:
            terms = np.concatenate([each.whole, each.parts])
            *_, second, first = np.sort(blur[terms])
            # An exact sum would give back its one rounded term, so it needs a second.
            needed = max(FEWEST_PATIENTS, each.remainder) if each.remainder else first
            if (first if each.remainder else second) < needed:
                sides = (each.whole, each.parts) if spare_parts else (each.parts, each.whole)
                choices = next(side[blur[side] < needed] for side in sides if (blur[side] < needed).any())
                blur[choices[size[choices].argmax()]], changed = needed, True
    return STEPS[np.searchsorted(STEPS, blur / np.maximum(size, 1))]


def _sums(population: Population, rows: np.ndarray) -> Iterator[_Sum]:
    """Each shown group, and each attribute's shown groups together, against the groups that nearly fill it."""
    patient = population.patient[rows]
    most_rows_of_few = np.sort(np.bincount(patient))[1 - FEWEST_PATIENTS :].sum()
    shown = {by.attribute: enough(by.membership.count(rows).patients) for by in population.groupings}
    group = {by.attribute: by.group[rows].astype(np.intp) for by in population.groupings}
    for outer, inner in permutations(population.groupings, 2):
        outer_group, inner_group = group[outer.attribute], group[inner.attribute]
        shape = (len(outer.names), len(inner.names))
        table = np.bincount(outer_group * shape[1] + inner_group, minlength=np.prod(shape)).reshape(shape)
        visible = shown[outer.attribute]
        for whole in [visible, *np.eye(shape[0], dtype=bool)[visible]]:
            parts = shown[inner.attribute] & (2 * table[whole].sum(0) > table.sum(0))
            remainder = table[whole[:, None] != parts].sum()
            if not parts.any() or remainder > most_rows_of_few or _is_reversed(outer, inner, whole, parts):
                continue
            if not (remainder and enough(len(np.unique(patient[whole[outer_group] != parts[inner_group]])))):
                yield _Sum(
                    outer.first + np.flatnonzero(whole), inner.first + np.flatnonzero(parts), remainder
                )


def _is_reversed(outer: Grouping, inner: Grouping, whole: np.ndarray, parts: np.ndarray) -> bool:
    """Whether this sum also comes up the other way round, with the fewer groups as its whole."""
    return (whole.sum(), outer.first) > (parts.sum(), inner.first)
