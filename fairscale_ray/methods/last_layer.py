"""What a method's `repair` is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import nn

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.common.rows import Rows


class Shift(NamedTuple):
    """Added to the logits: the softmax of `guess` over the features, times `by_group`."""

    guess: nn.Linear
    by_group: np.ndarray
    """(groups, labels)."""


class Finding(NamedTuple):
    """What a repair found for one label and attribute on its held-out rows, for the report."""

    label: str
    attribute: str
    applied: float
    """The share of the full repair."""
    reason: str
    """Why it was less than all."""
    ranking_differs: bool


@dataclass
class LastLayer(ABC):
    """A repair changes or replaces `head`, or adds to `shifts`. No test row is within its reach."""

    head: nn.Linear
    train: Rows
    validation: Rows
    threshold: ThresholdRule
    shifts: list[Shift] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @abstractmethod
    def features(self, rows: Rows) -> np.ndarray:
        """What the head sees of any training or validation rows; read-only."""

    @abstractmethod
    def fit(self, train: Rows, validation: Rows, without: np.ndarray | None = None) -> nn.Linear:
        """A new head under the arm's weights and offsets, converged, with its penalty chosen on `validation`.

        It gives no weight to the directions in the columns of `without`, which is (width, directions).
        """

    @abstractmethod
    def held_out(self) -> tuple[Rows, np.ndarray]:
        """Rows, and each label's log-odds as new patients would get them.

        They are the validation rows and, for a converged head, cross-fitted training rows. A network with a small
        validation set borrows training rows instead, with their logits put on validation's scale.
        """

    @abstractmethod
    def guess(self, attribute: str) -> tuple[nn.Linear, np.ndarray]:
        """A softmax head for the attribute's groups, and its probabilities for the held-out rows."""
