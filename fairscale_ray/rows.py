"""A cohort as the trainer sees it: plain arrays, with no ids or paths."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


def join_groups(columns: Sequence[Iterable[object]], count: int) -> np.ndarray:
    """Each row's groups as one name, such as `Female × 80+`; empty if any is missing or none is asked for."""
    if not columns:
        return np.full(count, "", object)
    cells = zip(*columns, strict=True)
    return np.array(
        [" × ".join(cell) if all(isinstance(g, str) for g in cell) else "" for cell in cells], object
    )  # type: ignore[arg-type]


@dataclass(frozen=True)
class Rows:
    slots: np.ndarray  # each image's position in the shards
    keys: np.ndarray  # a hash of each image's name, which seeds its distortions
    labels: np.ndarray  # (rows, labels): 0, 1, or NaN for unknown
    label_names: tuple[str, ...]
    groups: dict[str, np.ndarray]  # per attribute, an index into group_names, or −1 for missing
    group_names: dict[str, tuple[str, ...]]
    patients: np.ndarray | None = None  # a code per row; without them, each row is a patient
    mass: np.ndarray | None = None  # shaped like labels: how much each counts after the corrections so far

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, which: np.ndarray) -> Self:
        groups = {attribute: codes[which] for attribute, codes in self.groups.items()}
        return replace(
            self,
            slots=self.slots[which],
            keys=self.keys[which],
            labels=self.labels[which],
            groups=groups,
            patients=None if self.patients is None else self.patients[which],
            mass=None if self.mass is None else self.mass[which],
        )

    def patient_codes(self) -> np.ndarray:
        return np.arange(len(self)) if self.patients is None else self.patients

    def count_patients(self, which: np.ndarray | slice = slice(None)) -> int:
        return len(np.unique(self.patient_codes()[which]))

    def counts(self, attributes: Sequence[str] = ()) -> np.ndarray:
        """(rows, labels): what each row counts for in a prevalence, after the corrections so far.

        An unknown label counts 0. The others average 1 within each combination of these attributes' groups.
        """
        known = ~np.isnan(self.labels)
        counts = known * (1.0 if self.mass is None else self.mass)
        cells = self.cells(attributes) if attributes else np.zeros(len(self))
        for cell in np.unique(cells):
            inside = cells == cell
            total = counts[inside].sum(0)
            counts[inside] *= known[inside].sum(0) / np.where(total > 0, total, 1)
        return counts

    def cells(self, attributes: Sequence[str]) -> np.ndarray:
        """A code for each row's combination of groups, or −1 if any is missing."""
        codes = np.array([self.groups[attribute] for attribute in attributes])
        sizes = [max(len(self.group_names[attribute]), 1) for attribute in attributes]
        return np.where((codes < 0).any(0), -1, np.ravel_multi_index(tuple(codes), sizes, mode="clip"))

    def cell_names(self, attributes: Sequence[str]) -> np.ndarray:
        columns = [
            np.array([*self.group_names[name], None], object)[self.groups[name]] for name in attributes
        ]
        return join_groups(columns, len(self))

    def membership(self, attribute: str) -> np.ndarray:
        """(rows, groups) of 0 and 1; all 0 where the attribute is missing."""
        return (self.groups[attribute][:, None] == np.arange(len(self.group_names[attribute]))).astype(
            np.float32
        )

    def reading(self, attribute: str) -> Self:
        """The same images, labelled with their groups instead of their findings."""
        labels = np.where(self.groups[attribute][:, None] < 0, np.float32("nan"), self.membership(attribute))
        return replace(self, labels=labels, label_names=self.group_names[attribute])

    def digest(self, attributes: Sequence[str]) -> str:
        """A hash of everything here that a trial using these attributes can see."""
        digest = hashlib.sha256(
            repr([self.label_names, [self.group_names[name] for name in attributes]]).encode()
        )
        for array in (
            self.slots,
            self.keys,
            np.nan_to_num(self.labels, nan=-1),
            *map(self.groups.get, attributes),
        ):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
