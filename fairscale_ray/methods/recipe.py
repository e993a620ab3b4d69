"""A combination of methods as plain data, which can be hashed, sent to a worker and saved."""

import ast
import dataclasses
from collections.abc import Mapping, Sequence
from functools import cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple, get_type_hints

from pydantic import create_model

from fairscale_ray.auditing.settings import Claim
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.plugins import PREFIX, run_plugin
from fairscale_ray.common.settings import Settings
from fairscale_ray.common.storage import fingerprint
from fairscale_ray.methods.base import METHODS, Method

# As benchmarks/choose_recommended.py finds them, for a network trained by epochs and for a converged head.
ALIASES = {"baseline": (), "recommended": ("equalise",)}
ALIASES_IF_CONVERGED = ALIASES | {"recommended": ("equalise", "reweigh")}
AIMS = {"tpr": "tpr", "fpr": "fpr", "underdiagnosis": "fpr"}  # the rate behind a primary metric


class MethodSpec(NamedTuple):
    name: str
    settings: dict[str, Any]
    plugin: str | None = None  # the source of the user's file that defines it, so that workers need no copy
    own: type[Method] | None = None  # a class from the user's own session, which travels to workers with it

    @property
    def label(self) -> str | None:
        """The one label that it acts on, if it does not treat them all alike."""
        return self.settings.get("label") if self.settings.get("by_label", True) else None

    @property
    def attributes(self) -> tuple[str, ...]:
        return self.settings.get("attributes", ())

    @property
    def kind(self) -> type[Method]:
        if self.plugin:
            load_plugin(self.plugin)
        return self.own or METHODS[self.name]

    def stated(self) -> dict[str, Any]:
        """All that decides what it does, less the settings at their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self.kind)}  # type: ignore[arg-type]
        stated = {name: value for name, value in self.settings.items() if value != defaults[name]}
        if self.label is None and "by_label" in self.settings:
            stated.pop("label", None)
        if self.kind.revision:
            stated["revision"] = self.kind.revision
        if self.plugin:  # comments and layout decide nothing
            stated["code"] = fingerprint(ast.unparse(ast.parse(self.plugin)))
        elif self.own and self.own.__module__ == "__main__":  # a cell may be edited and run again
            stated["code"] = fingerprint(_instructions(self.own))
        return stated

    def build(self) -> Method:
        return self.kind(**self.settings)


@cache
def _methods_in(source: str) -> dict[str, type[Method]]:
    module = run_plugin(source)
    return {name: cls for name, cls in METHODS.items() if cls.__module__ == module.__name__}


def load_plugin(source: str) -> list[str]:
    """Register the methods that a user's file defines, and return their names."""
    METHODS.update(defined := _methods_in(source))
    return list(defined)


def settings_of(name: str) -> type[Settings]:
    cls: Any = METHODS[name]
    hints = get_type_hints(cls, include_extras=True)
    fields: dict[str, Any] = {
        field.name: (hints[field.name], ... if field.default is dataclasses.MISSING else field.default)
        for field in dataclasses.fields(cls)
    }
    return create_model(name, __base__=Settings, **fields)


def method_names(recipe: str, converged: bool = False) -> list[str]:
    """The methods in `a+b+c`, sorted so that the order of writing them makes no difference."""
    names: set[str] = set()
    for word in (word.strip() for word in recipe.split("+")):
        if word not in METHODS and word not in ALIASES:
            raise InputError(f"Unknown method {word!r}. {suggest(word, [*ALIASES, *METHODS])}")
        names.update((ALIASES_IF_CONVERGED if converged else ALIASES).get(word, (word,)))
    return sorted(names)


def is_from_session(word: str) -> bool:
    """Whether this name, or a method that it stands for, was defined in the running program and not in a plugin."""
    kinds = (METHODS[name] for name in ALIASES_IF_CONVERGED.get(word, (word,)) if name in METHODS)
    return any(not (_is_built_in(kind) or kind.__module__.startswith(PREFIX)) for kind in kinds)


def _is_built_in(kind: type[Method]) -> bool:
    return kind.__module__.startswith(f"{__package__}.")


def make_spec(
    name: str,
    given: Mapping[str, Any],
    attributes: Sequence[str],
    labels: Sequence[str],
    claim: Claim,
    plugin: str | None = None,
) -> MethodSpec:
    """Check a method's settings and fill in the primary label, attribute and rate."""
    try:
        settings = settings_of(name).parse(given).model_dump()
    except InputError as error:
        raise InputError(f"Settings of the method {name}: {error}") from None
    if "attributes" in settings:
        settings["attributes"] = settings["attributes"] or (claim.attribute,)
        _require(name, "attribute", settings["attributes"], attributes)
    if "label" in settings:
        settings["label"] = settings["label"] or (
            claim.label if settings.get("by_label", True) else labels[0]
        )
        _require(name, "label", [settings["label"]], labels)
    if settings.get("aim") == "primary":
        settings["aim"] = AIMS.get(claim.metric, "both")
    is_own = not (plugin or _is_built_in(METHODS[name]))
    return MethodSpec(name, settings, plugin, METHODS[name] if is_own else None)


def _instructions(owner: type | CodeType) -> list[Any]:
    """What a class's own functions do. A notebook's cell has no file to hash."""
    if isinstance(owner, type):
        written = (each for name, each in sorted(vars(owner).items()) if not name.startswith("__"))
        return [_instructions(each.__code__) for each in written if isinstance(each, FunctionType)]
    plain = (int, float, str, tuple)
    constants = [
        _instructions(each) if isinstance(each, CodeType) else repr(each) * isinstance(each, plain)
        for each in owner.co_consts
    ]
    return [owner.co_code.hex(), owner.co_names, constants]


def _require(method: str, kind: str, wanted: Sequence[str], present: Sequence[str]) -> None:
    for name in wanted:
        if name not in present:
            raise InputError(
                f"The method {method} needs the {kind} {name!r} in data.{kind}s. {suggest(name, present)}"
            )
