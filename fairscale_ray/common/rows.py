"""A cohort as the trainer sees it: plain arrays, with no ids or paths."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairscale_ray.common.task import Task, against_the_rest

EVERYONE = ""  # the one group that there is when no attribute divides the rows


def join_groups(columns: Sequence[Iterable[object]], count: int) -> np.ndarray:
    """Each row's groups as one name, such as `Female × 80+`; None if any is missing."""
    if not columns:
        return np.full(count, EVERYONE, object)
    names = np.full(count, None, object)
    for row, cell in enumerate(zip(*columns, strict=True)):
        if all(isinstance(group, str) for group in cell):
            names[row] = " × ".join(map(str, cell))
    return names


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
    task: Task = Task.MULTI_LABEL

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Of each label, from a network's outputs."""
        return against_the_rest(logits) if self.task is Task.EXCLUSIVE else logits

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

    def joined(self, others: Self) -> Self:
        """These rows, then the others, which are of the same cohort."""
        return replace(
            self,
            slots=np.concatenate([self.slots, others.slots]),
            keys=np.concatenate([self.keys, others.keys]),
            labels=np.concatenate([self.labels, others.labels]),
            groups={
                name: np.concatenate([codes, others.groups[name]]) for name, codes in self.groups.items()
            },
            patients=None
            if self.patients is None
            else np.concatenate([self.patients, others.patient_codes()]),
            mass=None,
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
        cells = self.cells(attributes) if attributes else np.zeros(len(self), int)
        _, examples, cell = np.unique(cells, return_index=True, return_inverse=True)
        columns = [
            np.array([*self.group_names[name], None], object)[self.groups[name][examples]]
            for name in attributes
        ]
        return join_groups(columns, len(examples))[cell]

    def by_cell(self, attributes: Sequence[str]) -> dict[str, np.ndarray]:
        """A mask of the rows in each combination of groups that occurs, in order of name."""
        names = self.cell_names(attributes)
        return {name: names == name for name in sorted(set(names) - {None})}

    def membership(self, attribute: str) -> np.ndarray:
        """(rows, groups) of 0 and 1; all 0 where the attribute is missing."""
        every_group = np.arange(len(self.group_names[attribute]))
        return (self.groups[attribute][:, None] == every_group).astype(np.float32)

    def reading(self, attribute: str) -> Self:
        """The same images, labelled with their groups instead of their findings."""
        labels = np.where(self.groups[attribute][:, None] < 0, np.float32("nan"), self.membership(attribute))
        return replace(self, labels=labels, label_names=self.group_names[attribute], task=Task.EXCLUSIVE)
