"""What one model says about some images."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

_PROBE = "probe of "


@dataclass(frozen=True)
class Scores:
    values: np.ndarray
    """(rows, labels), from 0 to 1."""
    thresholds: np.ndarray
    """(rows, labels), since a model may have one per group."""
    probes: dict[str, np.ndarray] = field(default_factory=dict)
    """Per attribute, (rows, groups): the probabilities that a probe reads from the model's features."""

    @classmethod
    def concatenated(cls, parts: Sequence[Self]) -> Self:
        return cls._combined(parts, np.concatenate)

    @classmethod
    def averaged(cls, parts: Sequence[Self]) -> Self:
        return cls._combined(parts, lambda arrays: np.mean(arrays, axis=0))

    @classmethod
    def _combined(cls, parts: Sequence[Self], combine: Callable[[list[np.ndarray]], np.ndarray]) -> Self:
        values = combine([part.values for part in parts])
        thresholds = combine([part.thresholds for part in parts])
        probes = {name: combine([part.probes[name] for part in parts]) for name in parts[0].probes}
        return cls(values, thresholds, probes)

    def to_npz(self) -> memoryview:
        arrays = {"scores": self.values, "thresholds": self.thresholds}
        arrays |= {_PROBE + name: guesses for name, guesses in self.probes.items()}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getbuffer()

    @classmethod
    def from_npz(cls, data: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(data)))
        values, thresholds = arrays.pop("scores"), arrays.pop("thresholds")
        return cls(values, thresholds, {name.removeprefix(_PROBE): each for name, each in arrays.items()})
