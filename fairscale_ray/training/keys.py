"""What decides a result. Its folder is named by a hash of exactly that, and a refusal names the part that changed."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fairscale_ray.common.storage import fingerprint

Hashes = dict[str, str]
"""Of some images: a hash of `images` (their names), `pixels`, `labels`, `patients` and any groups."""


@dataclass(frozen=True)
class Key:
    settings: dict[str, Any]
    """By dotted name, as JSON. Those at their default are left out."""
    data: dict[str, Hashes]
    """By split."""

    @property
    def digest(self) -> str:
        return fingerprint(self.settings, self.data)


def dotted(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """As they read back from JSON, so that they compare equal."""
    return json.loads(json.dumps({f"{prefix}.{name}": value for name, value in values.items()}))


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in dict.fromkeys([*old, *new]):
        before, after = old.get(name, "default"), new.get(name, "default")
        if before != after:
            yield f"{name} ({before} → {after})"


def changed_data(split: str, old: Hashes, new: Hashes) -> Iterator[str]:
    if old["images"] != new["images"]:  # all else then differs too
        yield f"which images are in {split}"
        return
    for name in sorted(old.keys() & new.keys()):  # others come and go with a setting, which is named already
        if old[name] != new[name]:
            yield f"the {name} of {split} images"
