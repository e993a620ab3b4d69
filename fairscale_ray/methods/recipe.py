"""A combination of methods as plain data, which can be hashed, sent to a worker and saved."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, get_type_hints

from pydantic import create_model

from fairscale_ray.errors import InputError, suggest
from fairscale_ray.methods.base import METHODS, Method
from fairscale_ray.settings import Settings
from fairscale_ray.storage import fingerprint

ALIASES = {"baseline": (), "recommended": ("prior-offset",)}


class Part(NamedTuple):
    name: str
    settings: dict[str, Any]
    plugin: str = ""  # the source of the user's file that defines it, so that workers need no copy

    @property
    def label(self) -> str | None:
        """The one label that it acts on, if it does not treat them all alike."""
        return self.settings.get("label") if self.settings.get("by_label", True) else None

    def build(self) -> Method:
        if self.plugin:
            load_plugin(self.plugin)
        return METHODS[self.name](**self.settings)


@cache
def _run_plugin(source: str) -> dict[str, type[Method]]:
    module = ModuleType(f"fairscale_ray_plugin_{fingerprint(source)}")
    sys.modules[module.__name__] = module
    exec(compile(source, "<plugin>", "exec"), module.__dict__)
    return {name: cls for name, cls in METHODS.items() if cls.__module__ == module.__name__}


def load_plugin(source: str) -> list[str]:
    """Register the methods that a user's file defines, and return their names."""
    METHODS.update(defined := _run_plugin(source))
    return list(defined)


def settings_of(name: str) -> type[Settings]:
    cls: Any = METHODS[name]
    hints = get_type_hints(cls, include_extras=True)
    fields: dict[str, Any] = {
        field.name: (hints[field.name], ... if field.default is dataclasses.MISSING else field.default)
        for field in dataclasses.fields(cls)
    }
    return create_model(name, __base__=Settings, **fields)


def part_names(recipe: str) -> list[str]:
    """The methods in `a+b+c`, sorted so that the order of writing them makes no difference."""
    names: set[str] = set()
    for word in (word.strip() for word in recipe.split("+")):
        if word not in METHODS and word not in ALIASES:
            raise InputError(f"Unknown method {word!r}. {suggest(word, [*ALIASES, *METHODS])}")
        names.update(ALIASES.get(word, (word,)))
    return sorted(names)


def make_part(
    name: str,
    given: Mapping[str, Any],
    attributes: Sequence[str],
    labels: Sequence[str],
    plugin: str = "",
    primary: tuple[str, str] | None = None,
) -> Part:
    """Check a method's settings and fill in the primary label and attribute, by default the first."""
    label, attribute = primary or (labels[0], attributes[0])
    try:
        settings = settings_of(name).parse(given).model_dump()
    except InputError as error:
        raise InputError(f"Settings of the method {name}: {error}") from None
    if "attributes" in settings:
        settings["attributes"] = settings["attributes"] or (attribute,)
        _require(name, "attribute", settings["attributes"], attributes)
    if "label" in settings:
        # A label that goes unused must not rename the trial when the primary label changes.
        settings["label"] = settings["label"] or (label if settings.get("by_label", True) else labels[0])
        _require(name, "label", [settings["label"]], labels)
    return Part(name, settings, plugin)


def _require(method: str, kind: str, wanted: Sequence[str], present: Sequence[str]) -> None:
    for name in wanted:
        if name not in present:
            raise InputError(
                f"The method {method} needs the {kind} {name!r} in data.{kind}s. {suggest(name, present)}"
            )
