"""The audited rows as arrays: who each belongs to, their labels and their groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.auditing.case_mix import CaseMix, case_mix_values
from fairscale_ray.auditing.metrics import ALL, GAP, MACRO, MISSING
from fairscale_ray.errors import InputError
from fairscale_ray.groups import attribute_name, group_codes, source_columns
from fairscale_ray.small_cells import enough

RECORDED, NOT_RECORDED = "recorded", "not recorded"


@dataclass(frozen=True)
class Grouping:
    """One attribute. The whole cohort is the attribute `all`, with one group."""

    attribute: str
    names: list[str]
    """The groups that a gap compares, then `missing` if any row lacks the attribute."""
    first: int
    """Where its groups start among those of all attributes."""
    group: np.ndarray
    member: np.ndarray
    """Numbers each (patient, group) pair: a patient may be in two groups, as when they age."""
    member_group: np.ndarray
    case_mix: CaseMix | None = None
    derived: bool = False
    """It sets the patients who lack another attribute against the rest."""

    @property
    def is_compared(self) -> np.ndarray:
        return np.array(self.names) != MISSING

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.names))

    @property
    def compared(self) -> slice:
        return slice(self.first, self.first + int(self.is_compared.sum()))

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
        groupings: list[Grouping] = []

        def add(attribute: str, names: list[str], group: np.ndarray, **rest: Any) -> None:
            member, pairs = pd.factorize(patient * len(names) + group)
            first = groupings[-1].span.stop if groupings else 0
            groupings.append(Grouping(attribute, names, first, group, member, pairs % len(names), **rest))

        add(ALL, [ALL], np.zeros(len(cohort), np.uint8))
        adjusters = {spec: case_mix_values(cohort, spec) for spec in adjust_for}
        lacking: dict[str, np.ndarray] = {}
        for attribute in map(attribute_name, attributes):
            names, group = group_codes(cohort[attribute])
            for reserved in {GAP, MISSING} & set(names):
                raise InputError(f"No group may be called {reserved!r}. Rename it in {attribute!r}.")
            if (missing := group == len(names)).any():
                names.append(MISSING)
            others = [
                values
                for spec, values in adjusters.items()
                if attribute_name(spec) not in source_columns(attribute)
            ]
            add(attribute, names, group, case_mix=CaseMix.of(others) if others else None)
            # An intersection often lacks just what one of its parts lacks.
            is_new = not any(np.array_equal(missing, seen) for seen in lacking.values())
            if is_new and enough(len(np.unique(patient[missing]))) and not missing.all():
                lacking[attribute] = missing
        for attribute, missing in lacking.items():
            add(
                f"{attribute} recorded or not",
                [RECORDED, NOT_RECORDED],
                missing.astype(np.uint8),
                derived=True,
            )
        return cls(list(labels), cohort[list(labels)].to_numpy(np.float64), patient, groupings)

    @property
    def attributes(self) -> list[str]:
        """Those that the user named."""
        return [grouping.attribute for grouping in self.groupings[1:] if not grouping.derived]

    @property
    def labels_and_macro(self) -> list[str]:
        return self.labels + [MACRO] * (len(self.labels) > 1)

    @property
    def groups(self) -> list[tuple[str, str]]:
        return [(grouping.attribute, name) for grouping in self.groupings for name in grouping.names]

    def lacks(self, scores: np.ndarray) -> bool:
        """Whether any labelled row has no score."""
        return bool((np.isnan(scores) & ~np.isnan(self.truth)).any())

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
                "negative_patients": grouping.patients(truth == 0)[0].astype(int),
                "unlabelled": grouping.rows(np.isnan(truth)),
                "unlabelled_patients": grouping.patients(np.isnan(truth))[0].astype(int),
            }
            for label, truth in zip(self.labels, self.truth.T, strict=True)
            for grouping in self.groupings
        ]
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)
