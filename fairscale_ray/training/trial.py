"""What a trial and its evaluations are, and where their results lie."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.scores import Scores
from fairscale_ray.common.storage import Location, array_fingerprint, fingerprint
from fairscale_ray.common.task import Task
from fairscale_ray.common.wholeness import is_whole, whole_json
from fairscale_ray.feed.features import PLAIN, FeatureStore, View
from fairscale_ray.feed.order import windowed_layout
from fairscale_ray.feed.shards import Shards
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods.base import distortions_of
from fairscale_ray.methods.recipe import MethodSpec
from fairscale_ray.models.backbones.registry import hidden_layers, outline
from fairscale_ray.models.card import CARD, WEIGHTS
from fairscale_ray.models.model import unpack_weights
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.training.encoder import Encoder
from fairscale_ray.training.keys import Hashes, Key, dotted
from fairscale_ray.training.routes import routing_attributes
from fairscale_ray.training.settings import MONITORS_BY_GROUP, OF_CONVERGED_HEAD, PLACEMENT, TrainSettings
from fairscale_warp import KINDS, Distortions

SHUFFLING = "shuffling (feed.shard_rows, feed.window_mb)"
HISTORY, SECONDS = "history.json", "seconds.json"
History = list[dict[str, float]]
"""The measures after each epoch."""


@dataclass(frozen=True, eq=False)
class Images:
    """Some rows of a cohort, with their pixels."""

    rows: Rows
    shards: Shards
    pixels: np.ndarray
    """A hash of each image; all 0 until the shards are built."""
    distorted: bool = False

    def take(self, which: np.ndarray) -> "Images":
        return replace(self, rows=self.rows.take(which), pixels=self.pixels[which])

    def hashes(self, attributes: Iterable[str] = ()) -> Hashes:
        groups = {
            f"{name} groups": fingerprint(
                self.rows.group_names[name], array_fingerprint(self.rows.groups[name])
            )
            for name in attributes
        }
        return self._hashes | groups

    @cached_property
    def _hashes(self) -> Hashes:
        return {
            "images": array_fingerprint(self.rows.keys),
            "pixels": array_fingerprint(self.pixels),
            "labels": array_fingerprint(np.nan_to_num(self.rows.labels, nan=-1)),
            "patients": array_fingerprint(pd.factorize(self.rows.patient_codes())[0]),
        }


@dataclass(frozen=True, eq=False)
class InitialWeights:
    """A backbone's first weights, fetched once by the driver so that workers need no network."""

    file: Location
    source: str
    """`pretrained`, or the SHA-256 of `model.weights`."""


def attributes_of(methods: Iterable[MethodSpec]) -> list[str]:
    return sorted({name for method in methods for name in method.attributes})


def converges(model: ModelSettings, settings: TrainSettings) -> bool:
    """Whether all that is trained is a linear head, which is solved and not trained by epochs."""
    return model.frozen and settings.converge and settings.epochs > 0 and not hidden_layers(model)


def _stated(methods: Sequence[MethodSpec]) -> dict[str, Any]:
    settings: dict[str, Any] = {"methods": sorted(method.name for method in methods)}
    for method in methods:
        settings |= dotted(method.name, method.stated())
    return settings


@dataclass(frozen=True, eq=False)
class Trial:
    """One training run. Arms that differ only after training share it."""

    root: Location
    methods: tuple[MethodSpec, ...]
    model: ModelSettings
    settings: TrainSettings
    preprocessing: Preprocessing
    train: Images
    validation: Images
    seed: int | None
    """None if nothing in it is random, so that all seeds share it."""
    attribute: str
    """Whose groups the validation measures use."""
    initial_weights: InitialWeights | None
    task: Task = Task.MULTI_LABEL
    brain_masks: bool = False
    encoder: Encoder | None = None
    """Its backbone, if that is frozen."""

    @property
    def converges(self) -> bool:
        return converges(self.model, self.settings)

    @property
    def route_by(self) -> tuple[str, ...]:
        return routing_attributes(self.methods)

    @cached_property
    def distortions(self) -> Distortions:
        return distortions_of([spec.build() for spec in self.methods])

    @property
    def views(self) -> list[View]:
        """Those of the training images that a frozen backbone embeds."""
        distortions = self.distortions
        if not (distortions.kinds or distortions.jitters):
            return [PLAIN]
        draws = 1 if distortions.fixed and not distortions.jitters else self.settings.views
        return [View(distortions=distortions, draw=draw) for draw in range(draws)]

    def store(self, view: View, route: int = 0) -> FeatureStore:
        """Of a frozen backbone's output, or else of what this route's head sees."""
        if self.encoder:
            return self.encoder.store(view)
        return FeatureStore(self.folder / "features" / str(route) / view.name)

    @property
    def depends_on_workers(self) -> bool:
        if self.converges:
            return False
        network = outline(self.model, self.preprocessing, len(self.train.rows.label_names))
        return self.settings.epochs > 0 and network.depends_on_workers

    @cached_property
    def key(self) -> Key:
        data = {"labels": self.train.rows.label_names, "image_size": self.preprocessing.shape}
        settings = {
            **_stated(self.methods),
            **dotted("data", data | {"equalize": self.preprocessing.equalize}),
            **dotted("preprocessing", self.preprocessing.stated(exclude={"shape", "equalize"})),
            **dotted("model", self.model.stated(exclude={"weights", "pretrained"})),
            "model.weights": self.initial_weights.source[:16] if self.initial_weights else "random",
            **dotted("train", self._train_settings()),
            "seed": self.seed,
            "task": self.task.value,
        }
        used = attributes_of(self.methods)
        train, validation = self.train.hashes(used), self.validation.hashes(used)
        if self.settings.monitor in MONITORS_BY_GROUP:
            settings["audit.primary.attribute"] = self.attribute
            validation |= self.validation.hashes([self.attribute])
        train[SHUFFLING] = "all together"
        layout = None if self.encoder else windowed_layout(self.train.rows.slots, self.train.shards)
        if self.settings.workers > 1 and (layout is not None or self.depends_on_workers):
            settings["train.workers"] = self.settings.workers
        if layout is not None:
            train[SHUFFLING] = fingerprint(self.train.shards.window, array_fingerprint(layout))
        return Key(settings, {"training": train, "validation": validation})

    def _train_settings(self) -> dict[str, Any]:
        """Those that decide it."""
        stated = self.settings.stated(exclude={*PLACEMENT, "converge", "views"})
        if self.converges:
            stated = {name: stated[name] for name in stated if name in OF_CONVERGED_HEAD} | {
                "converged": True
            }
        else:
            stated.pop("ridge", None)
        return stated | ({"views": len(self.views)} if self.encoder and self.views != [PLAIN] else {})

    @cached_property
    def folder(self) -> Location:
        return self.root / self.key.digest

    @property
    def progress_file(self) -> Location:
        return self.folder / "progress.json"

    @property
    def checkpoints(self) -> Location:
        return self.folder / "checkpoints"

    @property
    def paused_file(self) -> Location:
        return self.checkpoints / HISTORY

    def is_trained(self) -> bool:
        return all(is_whole(self.folder / name) for name in (HISTORY, CARD, WEIGHTS))

    def is_paused_at(self, epoch: int | None) -> bool:
        """Or beyond it."""
        return epoch is not None and len(whole_json(self.paused_file) or ()) >= epoch

    def seconds(self) -> float | None:
        """How long its training took, since it was last resumed. None for a trial of an earlier release."""
        return whole_json(self.folder / SECONDS)

    def history(self) -> History:
        """So far, as of its last pause, if it is unfinished."""
        return whole_json(self.folder / HISTORY if self.is_trained() else self.paused_file) or []


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What one arm does with a trial's network: refit, set thresholds and score."""

    trial: Trial
    later_methods: tuple[MethodSpec, ...]
    threshold: ThresholdRule
    targets: dict[str, Images]
    """`validation`, `test`, and each external cohort."""
    probes: tuple[str, ...] = ()
    """The attributes to read from its features."""

    @property
    def methods(self) -> tuple[MethodSpec, ...]:
        return (*self.trial.methods, *self.later_methods)

    @cached_property
    def key(self) -> Key:
        trial, used = self.trial, attributes_of(self.methods)
        settings = trial.key.settings | _stated(self.methods) | dotted("threshold", self.threshold.stated())
        train = trial.key.data["training"] | trial.train.hashes(used)
        validation = trial.key.data["validation"] | trial.validation.hashes(used)
        return Key(settings, {"training": train, "validation": validation})

    @cached_property
    def folder(self) -> Location:
        return self.trial.folder / self.key.digest

    @property
    def refits(self) -> bool:
        return any(method.kind.overrides("refit", "repair") for method in self.methods)

    @property
    def weights_file(self) -> Location:
        """If it refits, its own last layers, which go over the trial's."""
        return (self.folder if self.refits else self.trial.folder) / WEIGHTS

    def weights(self) -> bytes:
        trained = self.trial.folder / WEIGHTS
        if not self.refits:
            return trained.read_bytes()
        return safetensors.torch.save(unpack_weights(trained) | unpack_weights(self.weights_file))

    @cached_property
    def views(self) -> list[View]:
        """Those whose scores its model averages."""
        offered = (spec.build().views(self.trial.preprocessing.shape) for spec in self.methods)
        views = next((each for each in offered if each is not None), None)
        return [PLAIN] if views is None else [View(same=tuple(view)) for view in views.tolist()]

    def views_of(self, images: Images) -> list[View]:
        return [View(distortions=Distortions(KINDS))] if images.distorted else self.views

    def settings(self) -> dict[str, Any]:
        """In full, as they were when its model was made."""
        if card := whole_json(self.folder / CARD):
            return card["provenance"]["settings"]
        trial = self.trial
        settings = {
            "methods": {method.name: method.settings for method in trial.methods},
            "model": trial.model.model_dump() | {"weights": trial.key.settings["model.weights"]},
            "train": trial.settings.model_dump(exclude=PLACEMENT),
            "preprocessing": trial.preprocessing.model_dump(),
            "seed": trial.seed,
            "after training": {method.name: method.settings for method in self.later_methods},
            "threshold": self.threshold.model_dump(),
            "key": self.key.digest,
        }
        return json.loads(json.dumps(settings))

    def scores_file(self, target: str) -> Location:
        images = self.targets[target]
        hashes = images.hashes(attributes_of(self.methods))
        seen = {name: value for name, value in hashes.items() if name not in ("labels", "patients")}
        probed = self.trial.validation.hashes(self.probes) if self.probes else None
        return self.folder / f"scores-{fingerprint(seen, images.distorted, probed)}.npz"

    def has_model(self) -> bool:
        return self.trial.is_trained() and is_whole(self.folder / CARD) and is_whole(self.weights_file)

    def missing(self) -> list[str]:
        """The targets that are still to be scored."""
        if not self.has_model():
            return list(self.targets)
        return [target for target in self.targets if not is_whole(self.scores_file(target))]

    def read(self, target: str) -> Scores:
        return Scores.from_npz(self.scores_file(target).read_bytes())

    def write(self, target: str, scores: Scores) -> None:
        self.scores_file(target).write_bytes(scores.to_npz())
