"""What a hospital asks of a model beyond one margin: margins and floors by finding, and reference groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

ANY = ""


@dataclass(frozen=True)
class Limits:
    """A number per label and metric. Either may be `ANY`, and the most specific entry wins."""

    entries: Mapping[tuple[str, str], float] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.entries)

    @property
    def metrics(self) -> list[str]:
        """Those that an entry names."""
        return list(dict.fromkeys(metric for _, metric in self.entries if metric != ANY))

    def limit(self, label: str, metric: str, otherwise: float = np.nan) -> float:
        keys = ((label, metric), (label, ANY), (ANY, metric), (ANY, ANY))
        return next((self.entries[key] for key in keys if key in self.entries), otherwise)

    def table(self, labels: Sequence[str], metrics: Sequence[str], otherwise: float = np.nan) -> np.ndarray:
        """[label, metric]"""
        return np.array([[self.limit(label, metric, otherwise) for metric in metrics] for label in labels])


@dataclass(frozen=True)
class Criteria:
    margins: Limits = field(default_factory=Limits)
    """Where they differ from the one margin in the settings."""
    floors: Limits = field(default_factory=Limits)
    """The worst value that any group may have: a least TPR, or a greatest FPR."""
    losses: Limits = field(default_factory=Limits)
    """The most that any group may lose against the first model."""
    losses_decide: bool = False
    """They were asked for, and so count in the overall verdict."""
    references: Mapping[str, str] = field(default_factory=dict)
    """Per attribute, the group that gaps are measured from."""
    every_label: bool = False
    """Models are compared on all labels at once, which share one error rate."""
    matched: bool = True
    """Models are also compared at the first one's overall TPR."""
    watched: bool = False
    """The audit is repeated as patients arrive, so its intervals must hold at every look."""
