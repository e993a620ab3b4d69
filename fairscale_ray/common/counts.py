"""Images and patients by group."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd


class Count(NamedTuple):
    """Each has a value per group."""

    images: np.ndarray
    patients: np.ndarray


@dataclass(frozen=True)
class Membership:
    """Which patients are in which groups. A patient may be in two, as when they age."""

    member: np.ndarray
    """Per row, a number for its pair of patient and group."""
    member_group: np.ndarray
    groups: int

    @classmethod
    def of(cls, patient: np.ndarray, group: np.ndarray, groups: int) -> Self:
        """From a code for each row's patient, and one from 0 to `groups` − 1 for its group."""
        member, pairs = pd.factorize(patient * groups + group)
        return cls(member, pairs % groups, groups)

    def count(self, chosen: np.ndarray | None = None) -> Count:
        """Of the chosen rows; by default of all."""
        images = np.bincount(self.member, chosen)
        return Count(self._by_group(images).astype(int), self._by_group(images > 0).astype(int))

    def effective_patients(self, weight: np.ndarray) -> np.ndarray:
        """Per group: the patients with any weight, and their effective number (Σm)² / Σm²."""
        each = np.bincount(self.member, weight)
        total, squares = self._by_group(each), self._by_group(each * each)
        return np.stack([self._by_group(each > 0), total * total / np.maximum(squares, 1e-300)])

    def _by_group(self, per_member: np.ndarray) -> np.ndarray:
        return np.bincount(self.member_group, per_member, self.groups)
