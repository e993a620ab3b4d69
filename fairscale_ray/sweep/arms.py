"""A study's `methods:` as checked, concrete candidates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from fairscale_ray.errors import InputError, suggest
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods import METHODS
from fairscale_ray.methods.conflicts import refuse_conflicts
from fairscale_ray.methods.recipe import Part, load_plugin, make_part, part_names
from fairscale_ray.storage import Place
from fairscale_ray.study import Study, with_value
from fairscale_ray.sweep.settings import ArmSettings, Range
from fairscale_ray.training.loop import distortions_of
from fairscale_ray.training.settings import ModelSettings, TrainSettings
from fairscale_ray.training.trial import PLACEMENT

MOST_CANDIDATES = 1000
UNTRAINED = "before fine-tuning"


@dataclass(frozen=True, eq=False)
class Candidate:
    parts: tuple[Part, ...]
    model: ModelSettings
    train: TrainSettings
    view: Preprocessing
    choice: dict[str, Any]  # its point in the search space

    @property
    def needed_attributes(self) -> set[str]:
        """Those whose group its model must be told for each patient."""
        needing = (
            part
            for part in self.parts
            if METHODS[part.name].routes or METHODS[part.name].overrides("group_rule")
        )
        return {name for part in needing for name in part.settings.get("attributes", ())}


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    candidates: tuple[Candidate, ...]  # one, unless the arm is searched
    stop_early: bool = False
    reads: str | None = None  # an attribute to predict instead of the labels
    audited: bool = True


def study_arms(study: Study) -> list[Arm]:
    """The study's methods, then the trials that its shortcut analyses need."""
    plugins = _plugins(study.plugins)

    def arm(settings: ArmSettings, **role: Any) -> Arm:
        try:
            candidates = tuple(_candidate(study, settings, choice, plugins) for choice in _choices(settings))
        except ValueError as error:
            raise InputError(f"methods: {settings.title}: {error}") from None
        return Arm(role.pop("name", settings.title), candidates, settings.stop_early, **role)

    arms = [arm(settings) for settings in study.methods]
    if study.shortcuts.probe:
        untrained = ArmSettings(method="baseline", settings={"train.epochs": 0})
        arms.append(arm(untrained, name=UNTRAINED, audited=False))
    for attribute in study.shortcuts.networks:
        for method in ("baseline", "augment"):
            name = re.sub(r"\W", "_", attribute) + "-network" + ("+augment" if method == "augment" else "")
            arms.append(arm(ArmSettings(method=method), name=name, reads=attribute, audited=False))
    return arms


def _plugins(files: Sequence[str]) -> dict[str, str]:
    sources: dict[str, str] = {}
    for file in files:
        try:
            source = Place.of(file).read_bytes().decode("utf-8-sig")
            sources |= dict.fromkeys(load_plugin(source), source)
        except Exception as error:
            raise InputError(f"plugins: cannot load {file}: {type(error).__name__}: {error}") from None
    return sources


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


def _candidate(study: Study, arm: ArmSettings, choice: dict[str, Any], plugins: dict[str, str]) -> Candidate:
    names = part_names(arm.method)
    tree: dict[str, Any] = {"model": study.model.model_dump(), "train": study.train.model_dump()} | {
        name: {} for name in names
    }
    for key, value in (arm.settings | choice).items():
        owner, *rest = key.split(".")
        if owner not in tree or not rest:
            raise InputError(f"{key!r} must be a dotted key into this arm. {suggest(owner, tree)}")
        if owner == "train" and rest[0] in PLACEMENT:
            raise InputError(f"{key} applies to the whole study. Set it under `train:`")
        tree = with_value(tree, [owner, *rest], value)
    attributes, labels = list(study.attributes), study.data.labels
    parts = tuple(
        make_part(name, tree[name], attributes, labels, plugins.get(name, ""), study.primary)
        for name in names
    )
    if study.data.volumetric and (flat := [name for name in names if METHODS[name].pictures_only]):
        raise InputError(f"{flat[0]} is for X-rays. Volumes are always masked and cropped to the brain")
    view = Preprocessing(shape=study.data.shape, equalize=study.data.equalize and not study.data.volumetric)
    methods = [part.build() for part in parts]
    for method in methods:
        view = method.preprocess(view)
    distortions_of(methods)
    refuse_conflicts(dict(zip(names, methods, strict=True)))
    return Candidate(
        parts, ModelSettings.parse(tree["model"]), TrainSettings.parse(tree["train"]), view, choice
    )
