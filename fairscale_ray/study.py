"""The study file: its schema, and reading it with overrides."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import ConfigDict, Field, model_validator

from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.errors import InputError, suggest
from fairscale_ray.feed.settings import FeedSettings
from fairscale_ray.groups import attribute_name
from fairscale_ray.settings import Settings
from fairscale_ray.shortcuts.settings import InspectSettings
from fairscale_ray.storage import Place
from fairscale_ray.sweep.settings import NAME, ArmSettings, SelectSettings, ShortcutSettings, TrackingSettings
from fairscale_ray.training.settings import ModelSettings, TrainSettings

MOST_BYTES = 2**20
MOST_VALUES = 25_000
Overrides = Iterable[str] | Mapping[str, Any]


class Study(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    format_version: Literal[1] = 1
    """The version of this file's format."""
    name: str = Field("study", min_length=1, max_length=200)
    """The title of the report and of the MLflow experiment."""
    data: DataSettings
    """The cohort to train, validate and test on."""
    external: dict[Annotated[str, Field(pattern=NAME)], DataSettings] = {}
    """Further cohorts by name, scored with frozen thresholds. Each takes the keys of `data`, and inherits its
    labels, attributes, image size and encoding."""
    model: ModelSettings = ModelSettings()
    """The network."""
    train: TrainSettings = TrainSettings()
    """Optimisation and hardware."""
    methods: tuple[ArmSettings, ...] = Field((ArmSettings(method="baseline"),), min_length=1, max_length=1000)
    """The arms to compare: names joined by `+`, or mappings with settings of their own."""
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32)], ...] = Field((0,), min_length=1, max_length=1000)
    """Each arm is trained once per seed. Three or more let the report compare methods rather than models."""
    plugins: tuple[str, ...] = ()
    """Python files that define methods of your own."""
    threshold: ThresholdRule = ThresholdRule()
    """One threshold per label for all groups, fitted on validation rows."""
    select: SelectSettings = SelectSettings()
    """How searches and the report choose among candidates, on validation rows."""
    audit: AuditSettings = AuditSettings()
    """Intervals, verdicts and comparisons."""
    shortcuts: ShortcutSettings = ShortcutSettings()
    """Evidence of what the networks learnt about the groups."""
    inspect: InspectSettings = InspectSettings()
    """The analyses of the cohort before training."""
    feed: FeedSettings = FeedSettings()
    """Shards and shuffling."""
    tracking: TrackingSettings = TrackingSettings()
    """MLflow."""

    @model_validator(mode="before")
    @classmethod
    def _external_inherits(cls, given: Any) -> Any:
        if not (
            isinstance(given, Mapping) and isinstance(given.get("external"), Mapping) and "data" in given
        ):
            return given
        data = DataSettings.model_validate(given["data"])
        shared = data.model_dump(include={"labels", "attributes", "equalize", "encoding"}) | {
            "image_size": data.shape
        }
        cohorts = given["external"].items()
        return {
            **given,
            "external": {name: shared | own if isinstance(own, dict) else own for name, own in cohorts},
        }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [arm.title for arm in self.methods]
        for what, items in (
            ("methods", [name.casefold() for name in names]),
            ("seeds", list(map(str, self.seeds))),
        ):
            if twice := [item for item in items if items.count(item) > 1]:
                raise ValueError(
                    f"{what} lists {twice[0]} twice. Remove one, or give each arm its own `name`"
                )
        for name, cohort in self.external.items():
            if name in ("train", "validation", "test", "distorted"):
                raise ValueError(f"external: {name!r} is the name of a split. Call the cohort something else")
            if (cohort.labels, cohort.shape) != (self.data.labels, self.data.shape):
                raise ValueError(
                    f"external.{name} must keep the study's labels and image size; use label_map"
                )
        references = {
            "audit.primary.label": ([self.audit.primary.label], self.data.labels),
            "audit.primary.attribute": ([self.audit.primary.attribute], self.attributes),
            "audit.reference": ([self.audit.reference], names),
            "shortcuts.networks": (self.shortcuts.networks, self.attributes),
            "shortcuts.saliency": (self.shortcuts.saliency, names),
        }
        for key, (values, choices) in references.items():
            for value in values:
                if value is not None and value not in choices:
                    raise ValueError(f"{key}: the study has no {value!r}. {suggest(value, choices)}")
        return self

    @property
    def attributes(self) -> dict[str, str]:
        """Each attribute's name and its group specification."""
        return {attribute_name(spec): spec for spec in self.data.attributes}

    @property
    def primary(self) -> tuple[str, str]:
        """The label and attribute of the primary claim."""
        claim = self.audit.primary
        return claim.label or self.data.labels[0], claim.attribute or next(iter(self.attributes))


def load_study(
    study: Study | Mapping[str, Any] | str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Study:
    """Paths in a study file are relative to that file; those given here, to the working directory."""
    if isinstance(study, Study):
        given = study.model_dump(exclude_unset=True)
    elif isinstance(study, Mapping):
        given = dict(study)
    else:
        given = _anchored(_read(Place.of(study)), Place.of(study).parent)
    changes = dict(overrides) if isinstance(overrides, Mapping) else dict(map(_assignment, overrides))
    for key, value in (changes | ({"data.root": str(data)} if data else {})).items():
        given = with_value(given, key.split("."), value)
    return Study.parse(_anchored(given, Place.of(".")))


def recipes() -> dict[str, Path]:
    package = Path(__file__).parent  # a wheel holds jobs/ inside the package, a checkout beside it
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


class _Loader(yaml.SafeLoader):
    """Counts each alias as all that it stands for, since a few lines of nested aliases can fill any memory."""

    values = characters = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        is_alias = self.check_event(yaml.AliasEvent)
        waiting = [node := super().compose_node(parent, index)]
        while waiting:
            each = waiting.pop()
            self.values += 1
            if isinstance(each, yaml.ScalarNode):
                self.characters += len(each.value)
            elif is_alias and isinstance(each, yaml.CollectionNode):
                waiting += (
                    chain.from_iterable(each.value) if isinstance(each, yaml.MappingNode) else each.value
                )
            endless = is_alias and each.end_mark is None  # it lies inside its own anchor
            if endless or self.values > MOST_VALUES or self.characters > MOST_BYTES:
                raise InputError(
                    f"A study may hold {MOST_VALUES:,} values and 1 MB, counting each alias (*name) as all that it "
                    "stands for. This one holds more. Shorten its lists, and do not nest aliases."
                )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:  # YAML would silently keep the last
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None


def _read(file: Place) -> dict[str, Any]:
    if not file.info().is_file:
        raise InputError(f"There is no study file {file}. `fairscale-ray init DATA` writes one.")
    given = _parse(file.read_bytes(), file) if file.info().size <= MOST_BYTES else None
    if not isinstance(given, dict):
        raise InputError(
            f"{file} is not a study file, which is under 1 MB of keys such as `data:` and `methods:`."
        )
    return given


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes key=value, such as train.epochs=5, not {text!r}.")
    return key.strip(), _parse(value, f"--set {key}")


def _anchored(given: dict[str, Any], folder: Place) -> dict[str, Any]:
    def anchor(tree: Any, keys: list[str]) -> Any:
        if not keys:
            relative = (
                isinstance(tree, str) and "://" not in tree and not os.path.isabs(os.path.expanduser(tree))
            )
            return (
                str(Place.of(folder / tree))
                if relative
                else os.fspath(tree)
                if isinstance(tree, Path)
                else tree
            )
        if isinstance(tree, list | tuple) and keys == ["*"]:
            return [anchor(item, []) for item in tree]
        if not isinstance(tree, Mapping):
            return tree
        return {
            key: anchor(value, keys[1:]) if keys[0] in (key, "*") else value for key, value in tree.items()
        }

    for path in ("data.root", "external.*.root", "model.weights", "plugins.*"):
        given = anchor(given, path.split("."))
    return given
