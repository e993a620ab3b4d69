"""What MLflow is to show, as plain values under names that it accepts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from fairscale_ray.common.storage import Location, fingerprint


@dataclass(frozen=True)
class Destination:
    server: str | None
    """None for the folder's own store."""
    out: Location
    name: str
    identity: str
    """Tells the study's runs from others on a server. A folder's own store holds no others."""
    began: float
    """When the command did."""


@dataclass(frozen=True)
class TrialEntry:
    title: str
    settings: Mapping[str, Any]
    history: Sequence[Mapping[str, float]]
    results: Mapping[str, float] = field(default_factory=dict)
    curves_by: str | None = None
    seconds: float | None = None
    model: Location | None = None
    failed: bool = False


@dataclass(frozen=True)
class MethodEntry:
    name: str
    settings: Mapping[str, Any]
    trials: Sequence[TrialEntry]
    results: Mapping[str, float] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)


@cache
def metric_name(*parts: str) -> str:
    """A name that MLflow accepts, and that still reads as what it stands for."""

    def escape(part: str) -> str:
        part = re.sub(r"^<(?=\d)", "under ", re.sub(r"(?<=\d)\+$", " plus", part))
        part = re.sub(r"[^A-Za-z0-9_. -]|^\.|\.(?=\.)", lambda match: f"_{ord(match[0]):x}_", part)
        return part if len(part) <= 50 else f"{part[:40]}-{fingerprint(part)[:8]}"

    return "/".join(map(escape, parts))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in tree.items():
        name = prefix + metric_name(key)
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) and value else {name: str(value)}
    return flat
