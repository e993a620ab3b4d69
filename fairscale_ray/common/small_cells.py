"""The small-cell rule: nothing that is shared rests on, or gives away, a handful of patients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

FEWEST_PATIENTS = 10


def enough(patients: Any) -> Any:
    """Whether a value that rests on this many patients may be judged and shown. Takes arrays too."""
    return patients >= FEWEST_PATIENTS


@dataclass(frozen=True)
class CountRule:
    """How a set of related counts is shown. Once one is hidden, the rest are rounded, or they would give it away."""

    rounded: bool

    @classmethod
    def among(cls, *patients: ArrayLike) -> "CountRule":
        """Give the patients behind every count that is shown, or that follows from those shown."""
        return cls(not all(enough(np.asarray(each)).all() for each in patients))

    @property
    def caption(self) -> str:
        text = f"Counts of fewer than {FEWEST_PATIENTS} patients are hidden, and the rest rounded to keep them so."
        return text if self.rounded else ""

    def value(self, number: Any, patients: Any) -> Any:
        """A count of these patients or of their images; NaN if it is hidden. Takes arrays too."""
        step = FEWEST_PATIENTS if self.rounded else 1
        return np.where(enough(patients), np.floor(number / step + 0.5) * step, np.nan)

    def patients(self, number: int) -> str:
        return self.images(number, number) if enough(number) else f"<{FEWEST_PATIENTS}"

    def images(self, number: int, patients: int) -> str:
        return f"{'≈' * self.rounded}{self.value(number, patients):,.0f}" if enough(patients) else "hidden"


@dataclass(frozen=True)
class Tally:
    """Rows that were left out or treated apart, and the patients behind them."""

    what: str
    rows: int
    patients: int

    def __str__(self) -> str:
        return f"{self.what}: {self.rows:,}."

    def shown(self, rule: CountRule) -> str:
        few = f"those of fewer than {FEWEST_PATIENTS} patients"
        return f"{self.what}: {rule.images(self.rows, self.patients) if enough(self.patients) else few}."
