"""The audited rows as arrays: who each belongs to, their labels and their groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairscale_ray.auditing.metrics import ALL, GAP, MACRO, MISSING
from fairscale_ray.errors import InputError, some
from fairscale_ray.groups import assign_groups, attribute_name, group_order, source_columns

MOST_GROUPS = 40


@dataclass(frozen=True)
class Grouping:
    """One attribute. The whole cohort is the attribute `all`, with one group."""

    attribute: str
    names: list[str]
    """The groups that a gap compares, then `missing` if any row lacks the attribute."""
    compared: slice
    """Where the compared groups lie among the groups of all attributes."""
    group: np.ndarray
    member: np.ndarray
    """Numbers each (patient, group) pair: a patient may be in two groups, as when they age."""
    member_group: np.ndarray
    stratum: np.ndarray | None

    def patients(self, weight: np.ndarray) -> np.ndarray:
        """Per group: the patients with any weight, and their effective number (Σm)² / Σm²."""
        each = np.bincount(self.member, weight)
        count, total, squares = (
            np.bincount(self.member_group, part, len(self.names)) for part in (each > 0, each, each * each)
        )
        return np.stack([count, total * total / np.maximum(squares, 1e-300)])

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        return np.bincount(self.group[chosen], minlength=len(self.names))


@dataclass(frozen=True)
class Population:
    labels: list[str]
    truth: np.ndarray
    """[row, label]: 0, 1 or NaN."""
    patient: np.ndarray
    groupings: list[Grouping]

    @classmethod
    def of(
        cls,
        cohort: pd.DataFrame,
        labels: Sequence[str],
        attributes: Sequence[str],
        adjust_for: Sequence[str] = (),
    ) -> "Population":
        if cohort.empty:
            raise InputError("There are no rows to audit.")
        if MACRO in labels or ALL in attributes:
            raise InputError(f"No label may be called {MACRO!r} and no attribute {ALL!r}. Rename the column.")
        patient = pd.factorize(cohort["patient"], sort=True)[0]
        if unnamed := int((patient < 0).sum()):
            raise InputError(
                f"The patient id is blank in {unnamed:,} of the rows. Fill it in or remove them."
            )
        adjusters = {attribute_name(spec): _codes(assign_groups(cohort, spec))[1] for spec in adjust_for}
        everyone = np.zeros(len(cohort), np.uint8)
        groupings = [
            Grouping(ALL, [ALL], slice(0, 1), everyone, patient, everyone[: patient.max() + 1], None)
        ]
        for attribute in map(attribute_name, attributes):
            names, group = _codes(cohort[attribute])
            first = sum(len(grouping.names) for grouping in groupings)
            compared = slice(first, first + len(names))
            if (group == len(names)).any():
                names.append(MISSING)
            member, pairs = pd.factorize(patient * len(names) + group)
            others = [codes for name, codes in adjusters.items() if name not in source_columns(attribute)]
            stratum = pd.MultiIndex.from_arrays(others).factorize()[0] if others else None
            groupings.append(Grouping(attribute, names, compared, group, member, pairs % len(names), stratum))
        return cls(list(labels), cohort[list(labels)].to_numpy(np.float64), patient, groupings)

    @property
    def attributes(self) -> list[str]:
        return [grouping.attribute for grouping in self.groupings[1:]]

    @property
    def groups(self) -> list[tuple[str, str]]:
        return [(grouping.attribute, name) for grouping in self.groupings for name in grouping.names]

    def counts(self) -> pd.DataFrame:
        """Images and patients by label and group, before any model is involved."""
        parts = [
            {
                "label": label,
                "attribute": grouping.attribute,
                "group": grouping.names,
                "images": np.bincount(grouping.group),
                "patients": np.bincount(grouping.member_group),
                "positives": grouping.rows(truth == 1),
                "positive_patients": grouping.patients(truth == 1)[0].astype(int),
                "unlabelled": grouping.rows(np.isnan(truth)),
                "unlabelled_patients": grouping.patients(np.isnan(truth))[0].astype(int),
            }
            for label, truth in zip(self.labels, self.truth.T, strict=True)
            for grouping in self.groupings
        ]
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def _codes(groups: pd.Series) -> tuple[list[str], np.ndarray]:
    """The groups in order and each row's place among them. Rows with none come one past the last."""
    codes, distinct = pd.factorize(groups.astype("str"))
    if len(distinct) > MOST_GROUPS:
        raise InputError(
            f"{groups.name!r} has {len(distinct):,} different values ({some(distinct, 3)}); the most is "
            f"{MOST_GROUPS}. Merge rare values or, for numbers, give bands, as in age:40,60,80."
        )
    if GAP in distinct:
        raise InputError(f"No group may be called {GAP!r}. Rename it in {groups.name!r}.")
    names = group_order(pd.Series(distinct))
    return names, np.array([*map(names.index, distinct), len(names)], np.uint8)[codes]
