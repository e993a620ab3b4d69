"""Reading a study file, with overrides."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.storage import Location
from fairscale_ray.common.yaml_text import MOST_BYTES, parse_yaml
from fairscale_ray.study.schema import Study

PATH_SETTINGS = ("data.root", "data.split.file", "external.*.root", "model.weights", "plugins.*")
StudySource = Study | Mapping[str, Any] | str | os.PathLike[str]
Overrides = Iterable[str] | Mapping[str, Any]


def load_study(
    study: StudySource,
    data: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Study:
    """Paths in a study file are relative to that file; those given here, to the working directory."""
    if isinstance(study, Study):
        given = study.model_dump(exclude_unset=True)
        if study.model.module is not None:  # no dump holds it
            given["model"] |= {"name": study.model.name, "module": study.model.module}
    elif isinstance(study, Mapping):
        given = dict(study)
    else:
        given = _anchored(_read(Location.of(study)), Location.of(study).parent)
    changes = dict(overrides) if isinstance(overrides, Mapping) else dict(map(_assignment, overrides))
    for key, value in (changes | ({"data.root": str(data)} if data else {})).items():
        given = with_value(given, key.split("."), value)
    return Study.parse(_anchored(given, Location.of(".")))


def recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]  # a wheel holds jobs/ inside the package, a checkout beside it
    return {
        file.stem: file for folder in (package, package.parent) for file in sorted(folder.glob("jobs/*.yaml"))
    }


def recipe_path(name: str) -> Path:
    if name not in (known := recipes()):
        raise InputError(f"There is no recipe {name!r}. {suggest(name, known)}")
    return known[name]


def with_value(tree: Any, keys: list[str], value: Any) -> Any:
    """A copy of nested mappings and lists with one value replaced."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(tree, list | tuple) and key.isdecimal() and int(key) < len(tree):
        return [
            with_value(item, rest, value) if index == int(key) else item for index, item in enumerate(tree)
        ]
    if not isinstance(tree, Mapping | None):
        raise InputError(f"Cannot set {key!r} inside {tree!r:.60}. Set the whole value instead.")
    return {**(tree or {}), key: with_value((tree or {}).get(key), rest, value)}


def _read(file: Location) -> dict[str, Any]:
    if not file.info().is_file:
        raise InputError(f"There is no study file {file}. `fairscale-ray init DATA` writes one.")
    given = parse_yaml(file.read_bytes(), file) if file.info().size <= MOST_BYTES else None
    if not isinstance(given, dict):
        raise InputError(
            f"{file} is not a study file, which is under 1 MB of keys such as `data:` and `methods:`."
        )
    return given


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes key=value, such as train.epochs=5, not {text!r}.")
    return key.strip(), parse_yaml(value, f"--set {key}")


def _anchored(given: dict[str, Any], folder: Location) -> dict[str, Any]:
    """With every path resolved from this folder."""
    for path in PATH_SETTINGS:
        given = _resolved(given, path.split("."), folder)
    return given


def _resolved(tree: Any, keys: list[str], folder: Location) -> Any:
    if not keys:
        return str(folder.resolve(os.fspath(tree))) if tree and isinstance(tree, str | Path) else tree
    key, *rest = keys
    if isinstance(tree, list | tuple) and key == "*":
        return [_resolved(item, rest, folder) for item in tree]
    if isinstance(tree, Mapping):
        return {
            name: _resolved(item, rest, folder) if key in (name, "*") else item for name, item in tree.items()
        }
    return tree
