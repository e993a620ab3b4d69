"""The options of `audit`, `repair` and `plan`, from arguments or from a YAML file written beforehand."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import pandas as pd
import yaml
from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from fairscale_ray.auditing.result import Quoted
from fairscale_ray.common.dates import Order
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.settings import Settings
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, Uncertain, loose
from fairscale_ray.common.yaml_text import MOST_BYTES, parse_yaml

_FILES = ("demographics", "events", "validation", "out")
_PLURALS = ("labels", "scores", "groups", "thresholds", "margins", "floors", "references", "verdict_metrics")


def _several(given: Any) -> list[Any]:
    is_one = isinstance(given, str | pd.DataFrame | Mapping) or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else list(given)


def _names(given: Any) -> Any:
    names = _several(given)
    return [str(name) if isinstance(name, int) else name for name in names]


def _specs(given: Any) -> Any:
    """In `[sex, age:40,60]` YAML sees three items."""
    specs: list[Any] = []
    for spec in _names(given):
        if specs and re.search(r":[\d.,+-]+$", str(specs[-1])) and re.match(r"[\d.+-]+($|\*)", str(spec)):
            specs[-1] += f",{spec}"
        else:
            specs.append(spec)
    return list(dict.fromkeys(specs)) if all(isinstance(spec, str) for spec in specs) else specs


def _entries(given: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    """`0.1`, `tpr=0.1` and `{Effusion: {tpr: 0.1}}` have the keys ``, `tpr` and `Effusion:tpr`."""
    for item in _several(given):
        if isinstance(item, Mapping):
            for key, value in item.items():
                yield from _entries(value, ":".join(filter(None, [above, str(key)])))
        else:
            key, _, value = item.rpartition("=") if isinstance(item, str) else ("", "", item)
            yield ":".join(filter(None, [above, key.strip()])), value


def _once(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in entries:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key or 'it'} is given as both {found[key]} and {value}. Give one")
    return found


def _thresholds(given: Any) -> Any:
    entries = list(_entries(given))
    return _once(entries) if any(key for key, _ in entries) else tuple(value for _, value in entries)


def _groups_named(given: Any) -> Iterator[tuple[str, str]]:
    for item in _several(given):
        if isinstance(item, Mapping):
            yield from ((key, name) for key, names in item.items() for name in _names(names))
        elif "=" in str(item):
            column, _, name = item.partition("=")
            yield column.strip(), name.strip()
        else:
            raise ValueError(f"write the column and the group, as in race=White, not {item!r}")


def _drops(given: Any) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for column, name in _groups_named(given):
        names.setdefault(column, []).append(name)
    return names


def _word(given: Any) -> Any:
    return str(given) if isinstance(given, int | float) else given


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Specs = Annotated[tuple[str, ...], BeforeValidator(_specs)]
Numbers = Annotated[dict[str, float], BeforeValidator(lambda given: _once(_entries(given)))]
Word = Annotated[str, BeforeValidator(_word)]
Stop = Literal["fail", "inconclusive", "alarm", "drift"]


class Protocol(Settings):
    """Each field but `title`, `about` and `recode` is an option of the command. docs/auditing.md explains them."""

    format_version: Annotated[Literal["1"], BeforeValidator(_word)] = "1"
    title: str | None = None
    about: str | None = None

    label: Names = ()
    score: Names = ()
    findings: Names = ()
    finding: str | None = None
    patient: str | None = None
    one_row_per_patient: bool = False
    exam: str | None = None
    exam_score: Literal["max", "mean"] = "max"
    demographics: Annotated[tuple[Any, ...], BeforeValidator(_several)] = ()
    events: Any = None
    on: Names = ()
    split: Word | None = None
    uncertain: Uncertain = "negative"
    blank: Literal["negative", "missing"] | None = None
    encoding: str = UTF8
    recode: dict[str, dict[Word, Word | None]] = {}

    group: Specs = ()
    adjust_for: Specs = ()
    search: Specs = ()
    drop: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_drops)] = {}
    reference: Annotated[dict[str, str], BeforeValidator(lambda given: _once(_groups_named(given)))] = {}

    date: str | None = None
    birth_date: str | None = None
    date_order: Order | None = None
    every: Literal["month", "quarter"] | None = None
    since: Annotated[str | None, BeforeValidator(lambda given: given and str(given))] = None

    threshold: Annotated[tuple[float, ...] | dict[str, float], BeforeValidator(_thresholds)] = ()
    validation: Any = None
    threshold_rule: str | None = None
    target: float | None = None

    margin: Numbers = {}
    floor: Numbers = {}
    non_inferiority: Numbers = {}
    verdict_metric: Names = ()
    primary_metric: str | None = None
    fail_on: Annotated[tuple[Stop, ...], BeforeValidator(_several)] = ()
    resamples: int = 1000
    seed: int = 0
    out: Any = None

    @field_validator("uncertain", "exam_score", mode="before")
    @classmethod
    def _suggest_a_choice(cls, given: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if get_origin(kind) is Literal and given not in get_args(kind):
            raise ValueError(f"cannot be {given!r}. {suggest(str(given), get_args(kind))}")
        return given

    @model_validator(mode="after")
    def _dates_go_together(self) -> Self:
        for name in ("every", "birth_date", "since"):
            if getattr(self, name) and not self.date:
                raise ValueError(f"--{name.replace('_', '-')} needs --date, the column of study dates.")
        if self.date and not (self.every or self.birth_date or self.since):
            raise ValueError("--date needs --every to monitor, --birth-date to give ages, or --since.")
        return self

    @property
    def attributes(self) -> list[str]:
        return [attribute_name(spec) for spec in self.group]

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def load_protocol(
    file: str | os.PathLike[str] | Location | None, options: Mapping[str, Any]
) -> tuple[Protocol, Quoted | None]:
    """An option wins over the file, and the report says so. One that is None or empty is not given."""
    given = {key: value for key, value in options.items() if _several(value)}
    if file is None:
        return Protocol.parse(given), None
    location = Location.of(file)
    if not location.info().is_file:
        raise InputError(f"There is no protocol at {location}. Check the path.")
    text = location.read_bytes() if location.info().size <= MOST_BYTES else b""
    written = _keys(parse_yaml(text, location.name, as_text=True), location)
    anchored = {
        key: [location.parent.resolve(str(path)) for path in _several(written[key])]
        for key in _FILES
        if key in written
    }
    settings = written | {
        key: paths if key == "demographics" else paths[0] for key, paths in anchored.items()
    }
    protocol = Protocol.parse(settings | given)
    departures = []
    for key in given.keys() - {*_FILES, "fail_on"}:
        if key not in written:
            departures.append(
                f"“{key}” was added as {_inline(_shown(key, getattr(protocol, key), protocol))}"
            )
        elif getattr(Protocol.parse(settings | given | {key: written[key]}), key) != getattr(protocol, key):
            departures.append(
                f"“{key}” was changed to {_inline(_shown(key, getattr(protocol, key), protocol))}"
            )
    shown = {key: _shown(key, value, protocol) for key, value in written.items()}
    quoted = yaml.dump(
        shown, Dumper=_PlainDumper, sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    return protocol, Quoted(protocol.title, quoted, hashlib.sha256(text).hexdigest(), sorted(departures))


def _keys(tree: Any, file: Location) -> dict[str, Any]:
    if not isinstance(tree, dict):
        raise InputError(
            f"{file.name} is not a protocol, which is under 1 MB of keys such as `margin:` and `group:`."
        )
    written: dict[str, Any] = {}
    for spelt, value in tree.items():
        key = str(spelt).replace("-", "_")
        key = key.removesuffix("s") if key in _PLURALS else key
        if key in written:
            raise InputError(f"{file.name} gives {key!r} twice, once as {spelt!r}. Keep one.")
        if _several(value):
            written[key] = value
    return written


class _PlainDumper(yaml.SafeDumper):
    """Every value was read as text, so none needs quotes to stay text."""

    yaml_implicit_resolvers = {"n": yaml.SafeDumper.yaml_implicit_resolvers["n"][-1:]}


def _shown(key: str, value: Any, protocol: Protocol) -> Any:
    """As a report may quote it: with no folders, and no values of a column that is not a group's or a label's."""
    if key in _FILES:
        names = [Location.of(path).name for path in _several(value)]
        return names if len(names) > 1 else names[0]
    if key in ("drop", "recode"):
        safe = {
            loose(name) for spec in (*protocol.attributes, *protocol.label) for name in re.split("[*=]", spec)
        }
        by_column = _drops(value) if key == "drop" else value
        return {
            name: words if loose(name) in safe else f"({len(words)} not shown)"
            for name, words in by_column.items()
        }
    if isinstance(value, dict) and list(value) == [""]:
        return value[""]
    return list(value) if isinstance(value, tuple) else value


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_inline(each)}".removeprefix("=") for key, each in value.items())
    return ", ".join(map(str, _several(value)))
