"""A study's `methods:` as checked, concrete candidates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.plugins import plugin_source
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods.base import METHODS, distortions_of
from fairscale_ray.methods.conflicts import refuse_conflicts
from fairscale_ray.methods.recipe import MethodSpec, load_plugin, make_spec, method_names
from fairscale_ray.models.backbones.registry import for_linear_head, settled
from fairscale_ray.models.own_encoders import OwnEncoder
from fairscale_ray.models.settings import AFTER_BACKBONE, GIVEN_FEATURES, ModelSettings
from fairscale_ray.study.loading import Study, with_value
from fairscale_ray.study.sections import UNTRAINED, ArmSettings, Range
from fairscale_ray.training.settings import PLACEMENT, TrainSettings
from fairscale_ray.training.trial import attributes_of, converges

MOST_CANDIDATES = 1000


@dataclass(frozen=True, eq=False)
class Candidate:
    methods: tuple[MethodSpec, ...]
    model: ModelSettings  # settled
    train: TrainSettings
    preprocessing: Preprocessing
    choice: dict[str, Any]  # its point in the search space

    @property
    def training_methods(self) -> tuple[MethodSpec, ...]:
        return tuple(spec for spec in self.methods if not spec.kind.after_training)

    @property
    def converges(self) -> bool:
        return converges(self.model, self.train)

    @property
    def needed_attributes(self) -> list[str]:
        """Those whose group its model must be told for each patient."""
        return attributes_of(
            spec
            for spec in self.methods
            if spec.kind.routes or spec.kind.calibrates or spec.kind.overrides("group_rule")
        )

    def __str__(self) -> str:
        """For the report, which holds no path."""
        values = {
            key: f"{value:.3g}" if isinstance(value, float) else value for key, value in self.choice.items()
        }
        if values.get("model.weights"):
            values["model.weights"] = Location.of(values["model.weights"]).name
        return ", ".join(f"{key}={value}" for key, value in values.items())


class CurvePoint(NamedTuple):
    arm: str
    setting: str
    value: float

    @property
    def is_after_training(self) -> bool:
        """Whether it shares its arm's trials."""
        owner = self.setting.split(".")[0]
        return owner in METHODS and METHODS[owner].after_training


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    candidates: tuple[Candidate, ...]  # one, unless the arm is searched
    stop_early: bool = False
    reads: str | None = None  # an attribute to predict instead of the labels
    audited: bool = True
    point: CurvePoint | None = None  # if it is only there to draw another arm's curve
    searched_curve: str | None = None  # the setting along which its candidates make a curve

    @property
    def is_searched(self) -> bool:
        return len(self.candidates) > 1


def study_arms(study: Study) -> list[Arm]:
    """The study's methods, then the points of their curves, then the trials that its shortcut analyses need."""
    plugins = _Plugins.of(study.plugins)
    if study.model.module is not None:
        plugins.encoders[study.model.name] = OwnEncoder.of(study.model.module)

    def arm(settings: ArmSettings, **role: Any) -> Arm:
        try:
            candidates = tuple(_candidate(study, settings, choice, plugins) for choice in _choices(settings))
        except ValueError as error:
            raise InputError(f"methods: {settings.title}: {error}") from None
        return Arm(role.pop("name", settings.title), candidates, settings.stop_early, **role)

    arms = [arm(settings, searched_curve=_searched_curve(settings)) for settings in study.methods]
    for settings in study.methods:
        for point in _curve(settings):
            value = int(point.value) if point.value.is_integer() else point.value
            at_point = settings.model_copy(update={"settings": settings.settings | {point.setting: value}})
            arms.append(
                arm(at_point, name=f"{point.arm} at {point.setting}={value}", audited=False, point=point)
            )
    if study.shortcuts.probe:
        is_frozen = study.model.frozen or study.data.features
        untrained = ArmSettings(
            method="baseline", settings={} if is_frozen and study.train.converge else {"train.epochs": 0}
        )
        arms.append(arm(untrained, name=UNTRAINED, audited=False))
    for attribute in study.shortcuts.networks:
        for method in ("baseline", "augment"):
            name = re.sub(r"\W", "_", attribute) + "-network" + ("+augment" if method == "augment" else "")
            arms.append(arm(ArmSettings(method=method), name=name, reads=attribute, audited=False))
    return arms


def _curve(arm: ArmSettings) -> list[CurvePoint]:
    """By default, that of the first of its methods that has one."""
    curve = arm.curve
    if curve is None and not arm.search:
        kinds = {name: METHODS[name] for name in method_names(arm.method)}
        offered = ({f"{name}.{key}": kind.curve[key]} for name, kind in kinds.items() for key in kind.curve)
        curve = next(offered, None)
    return [
        CurvePoint(arm.title, key, float(value))
        for key, values in (curve or {}).items()
        for value in sorted(set(values))
    ]


def _searched_curve(arm: ArmSettings) -> str | None:
    if arm.curve is not None or arm.stop_early or len(arm.search) != 1:
        return None
    ((key, values),) = arm.search.items()
    is_numeric = isinstance(values, list) and all(type(value) in (int, float) for value in values)
    return key if is_numeric else None


class _Plugins(NamedTuple):
    """By the names that they define."""

    methods: dict[str, str]
    encoders: dict[str, OwnEncoder]

    @classmethod
    def of(cls, files: Sequence[str]) -> "_Plugins":
        found = cls({}, {})
        for file in files:
            with plugin_source(file) as source:
                found.methods.update(dict.fromkeys(load_plugin(source), source))
                found.encoders.update(OwnEncoder.in_plugin(source))
        return found


def _choices(arm: ArmSettings) -> list[dict[str, Any]]:
    """Drawn with a fixed seed, so that a rerun finds the same candidates finished."""
    if not arm.search:
        return [{}]
    from ray import tune
    from ray.tune.search.variant_generator import generate_variants

    space = {
        key: (tune.loguniform if values.log else tune.uniform)(values.low, values.high)
        if isinstance(values, Range)
        else tune.grid_search(values)
        for key, values in arm.search.items()
    }
    grids = [values for values in arm.search.values() if isinstance(values, list)]
    samples = arm.samples if len(grids) < len(space) else 1
    if samples * prod(map(len, grids)) > MOST_CANDIDATES:
        raise InputError(f"the search has more than {MOST_CANDIDATES:,} candidates. Use ranges and `samples`")
    random = np.random.default_rng(0)
    return [choice for _ in range(samples) for _, choice in generate_variants(space, random_state=random)]


def _candidate(study: Study, arm: ArmSettings, choice: dict[str, Any], plugins: _Plugins) -> Candidate:
    given = arm.settings | choice
    model, train = _network_settings(study, given)
    model = model.model_copy(update={"module": plugins.encoders.get(model.name)})
    names = method_names(arm.method, converges(model, train))
    tree = _with_settings({name: {} for name in names}, given, ["model", "train", *names])
    attributes, labels = list(study.attributes), study.data.labels
    specs = tuple(
        make_spec(name, tree[name], attributes, labels, study.primary, plugins.methods.get(name))
        for name in names
    )
    methods, preprocessing = {spec.name: spec.build() for spec in specs}, study.data.preprocessing
    for name, method in methods.items():
        if study.data.volumetric and method.pictures_only:
            raise InputError(f"{name} is for X-rays. Volumes are always masked and cropped to the brain")
        if study.data.features and method.overrides("preprocess", "distort", "views"):
            raise InputError(f"{name} changes pixels, and data.features has none. Remove it, or give images")
        if converges(model, train) and method.overrides("after_step", "after_epoch", "finish"):
            raise InputError(
                f"{name} follows training by epochs, and this head is solved. Set train.converge to false"
            )
        preprocessing = method.preprocess(preprocessing)
    distortions_of(list(methods.values()))
    refuse_conflicts(methods)
    if converges(model, train):
        model = for_linear_head(model, preprocessing.shape)
    return Candidate(specs, settled(model, preprocessing.shape), train, preprocessing, choice)


def _network_settings(study: Study, given: dict[str, Any]) -> tuple[ModelSettings, TrainSettings]:
    for key in given:
        if key.startswith("train.") and key.split(".")[1] in PLACEMENT:
            raise InputError(f"{key} applies to the whole study. Set it under `train:`")
    tree = _with_settings({"model": study.model.model_dump(), "train": study.train.model_dump()}, given)
    model = ModelSettings.parse(tree["model"])
    if study.data.features:
        own = model.model_dump(include=AFTER_BACKBONE)
        model = ModelSettings(name=GIVEN_FEATURES, pretrained=False, frozen=True, **own)
    elif model.name == GIVEN_FEATURES:
        raise InputError(f"model.name: {GIVEN_FEATURES} needs data.features")
    return model, TrainSettings.parse(tree["train"])


def _with_settings(tree: dict[str, Any], given: dict[str, Any], owners: Sequence[str] = ()) -> dict[str, Any]:
    """With the dotted keys that belong in it. Given `owners`, a key that belongs to none of them is refused."""
    for key, value in given.items():
        owner, *rest = key.split(".")
        if owners and (owner not in owners or not rest):
            raise InputError(f"{key!r} must be a dotted key into this arm. {suggest(owner, owners)}")
        if owner in tree and rest:
            tree = with_value(tree, [owner, *rest], value)
    return tree
