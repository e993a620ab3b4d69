"""The audited rows as arrays: who each belongs to, their labels and their groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.auditing.case_mix import CaseMix, case_mix_values
from fairscale_ray.auditing.metrics import ALL, GAP, MACRO, MISSING
from fairscale_ray.common.counts import Membership
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import attribute_name, group_codes, group_named, source_columns
from fairscale_ray.common.small_cells import enough

RECORDED, NOT_RECORDED = "recorded", "not recorded"
OR_NOT = " recorded or not"  # ends the name of a derived attribute


@dataclass(frozen=True)
class Grouping:
    """One attribute. The whole cohort is the attribute `all`, with one group."""

    attribute: str
    names: list[str]
    """The groups that a gap compares, then `missing` if any row lacks the attribute."""
    first: int
    """Where its groups start among those of all attributes."""
    group: np.ndarray
    membership: Membership
    case_mix: CaseMix | None = None
    derived: bool = False
    """It sets the patients who lack another attribute against the rest."""
    reference: int | None = None
    """The group that its gaps are measured from."""

    @property
    def is_compared(self) -> np.ndarray:
        return np.array(self.names) != MISSING

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.names))

    @property
    def compared(self) -> slice:
        return slice(self.first, self.first + int(self.is_compared.sum()))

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
        references: Mapping[str, str] | None = None,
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
            membership = Membership.of(patient, group, len(names))
            first = groupings[-1].span.stop if groupings else 0
            groupings.append(Grouping(attribute, names, first, group, membership, **rest))

        add(ALL, [ALL], np.zeros(len(cohort), np.uint8))
        adjusters = {spec: case_mix_values(cohort, spec) for spec in adjust_for}
        lacking: dict[str, np.ndarray] = {}
        for attribute, sources in zip(
            map(attribute_name, attributes), map(source_columns, attributes), strict=True
        ):
            names, group = group_codes(cohort[attribute])
            for reserved in {GAP, MISSING} & set(names):
                raise InputError(f"No group may be called {reserved!r}. Rename it in {attribute!r}.")
            reference = _reference(attribute, names, (references or {}).get(attribute))
            if (missing := group == len(names)).any():
                names.append(MISSING)
            others = [values for spec, values in adjusters.items() if attribute_name(spec) not in sources]
            add(attribute, names, group, case_mix=CaseMix.of(others) if others else None, reference=reference)
            # An intersection often lacks just what one of its parts lacks.
            is_new = not any(np.array_equal(missing, seen) for seen in lacking.values())
            if is_new and enough(len(np.unique(patient[missing]))) and not missing.all():
                lacking[attribute] = missing
        for attribute, missing in lacking.items():
            add(
                attribute + OR_NOT,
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
    def patients(self) -> int:
        return int(self.patient.max()) + 1

    @property
    def labels_and_macro(self) -> list[str]:
        return self.labels + [MACRO] * (len(self.labels) > 1)

    @property
    def groups(self) -> list[tuple[str, str]]:
        return [(grouping.attribute, name) for grouping in self.groupings for name in grouping.names]

    @property
    def has_classes(self) -> bool:
        """Whether exactly one of the labels holds for every image."""
        return len(self.labels) > 1 and bool((self.truth.sum(1) == 1).all())

    def lacks(self, scores: np.ndarray) -> bool:
        """Whether any labelled row has no score."""
        return bool((np.isnan(scores) & ~np.isnan(self.truth)).any())

    def counts(self) -> pd.DataFrame:
        """Images and patients by label and group, before any model is involved."""
        parts = []
        for label, truth in zip(self.labels, self.truth.T, strict=True):
            for grouping in self.groupings:
                count = grouping.membership.count
                whole, positive, unlabelled = count(), count(truth == 1), count(np.isnan(truth))
                columns = {
                    "label": label,
                    "attribute": grouping.attribute,
                    "group": grouping.names,
                    "images": whole.images,
                    "patients": whole.patients,
                    "positives": positive.images,
                    "positive_patients": positive.patients,
                    "negative_patients": count(truth == 0).patients,
                    "unlabelled": unlabelled.images,
                    "unlabelled_patients": unlabelled.patients,
                }
                parts.append(pd.DataFrame(columns))
        return pd.concat(parts, ignore_index=True)


def _reference(attribute: str, names: list[str], wanted: str | None) -> int | None:
    if wanted is None:
        return None
    if (name := group_named(wanted, names)) is None:
        raise InputError(f"The reference {wanted!r} is not a group by {attribute}. {suggest(wanted, names)}")
    return names.index(name)
