"""What a trial is, and where its results lie. Every result is named by a hash of what made it."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.feed.shards import Shards
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods.recipe import Part
from fairscale_ray.rows import Rows
from fairscale_ray.storage import Place, fingerprint
from fairscale_ray.training.revisions import revisions, threshold_revisions
from fairscale_ray.training.settings import ModelSettings, TrainSettings

FORMAT_VERSION = 1
# These say where a trial runs, not what it learns, so a study may resume on other hardware.
PLACEMENT = {
    "workers",
    "device",
    "cpus_per_worker",
    "gpus_per_worker",
    "concurrent_trials",
    "autoscale",
    "compile",
}


@dataclass(frozen=True, eq=False)
class Images:
    """Some rows of a cohort, with their pixels."""

    rows: Rows
    shards: Shards
    digest: str  # of the labels, groups and pixels
    distorted: bool = False


@dataclass(frozen=True, eq=False)
class Start:
    """Pretrained backbone weights, fetched once by the driver so that workers need no network."""

    file: Place
    digest: str


@dataclass(frozen=True, eq=False)
class Trial:
    """One training run. Arms that differ only after training share it."""

    root: Place
    parts: tuple[Part, ...]
    model: ModelSettings
    settings: TrainSettings
    view: Preprocessing
    train: Images
    validation: Images
    seed: int
    attribute: str
    start: Start | None
    exclusive: bool = False
    brain_masks: bool = False

    def description(self) -> dict[str, Any]:
        return {
            "methods": {part.name: part.settings for part in self.parts},
            "plugins": [fingerprint(part.plugin) for part in self.parts if part.plugin],
            "model": self.model.model_dump(exclude={"weights"})
            | {"weights": self.start and self.start.digest},
            "train": self.settings.model_dump(exclude=PLACEMENT),
            "preprocessing": self.view.model_dump(),
            "shuffle": [self.train.shards.rows, min(self.train.shards.window, len(self.train.shards.files))],
            "data": fingerprint(self.train.digest, self.validation.digest, self.attribute, self.exclusive),
            "seed": self.seed,
            **self._revisions,
        }

    @cached_property
    def _revisions(self) -> dict[str, str]:
        return revisions(self.parts, self.settings, self.train.rows, self.validation.rows, self.attribute)

    @cached_property
    def folder(self) -> Place:
        return self.root / fingerprint(FORMAT_VERSION, self.description())

    @property
    def history_file(self) -> Place:
        """Written after the weights, so it marks the end of training."""
        return self.folder / "history.json"

    @property
    def progress_file(self) -> Place:
        return self.folder / "progress.json"


@dataclass(frozen=True, eq=False)
class Finish:
    """What one arm does with a trial's network: refit, set thresholds and score."""

    trial: Trial
    parts: tuple[Part, ...]
    threshold: ThresholdRule
    targets: dict[str, Images]  # `validation`, `test`, and each external cohort
    attributes: dict[str, str]  # the group specification of each attribute that the methods use
    probes: tuple[str, ...] = ()

    def description(self) -> dict[str, Any]:
        return {
            **self.trial.description(),
            "after training": {part.name: part.settings for part in self.parts},
            "later plugins": [fingerprint(part.plugin) for part in self.parts if part.plugin],
            "threshold": self.threshold.model_dump(),
            "groups": [
                part.rows.digest(list(self.attributes)) for part in (self.trial.train, self.trial.validation)
            ],
            **threshold_revisions((*self.trial.parts, *self.parts), self.trial.validation.rows),
        }

    @cached_property
    def folder(self) -> Place:
        return self.trial.folder / fingerprint(self.description())

    def scores_file(self, target: str) -> Place:
        images = self.targets[target]
        probed = (
            [part.rows.digest(self.probes) for part in (images, self.trial.validation)] if self.probes else []
        )
        return self.folder / f"scores-{fingerprint(images.digest, images.distorted, self.probes, probed)}.npz"

    def missing(self) -> list[str]:
        return [target for target in self.targets if not self.scores_file(target).exists()]

    def read(self, target: str) -> dict[str, np.ndarray]:
        """`scores` and `thresholds`, and `probe-<n>` for each probed attribute, aligned with the target's rows."""
        return dict(np.load(io.BytesIO(self.scores_file(target).read_bytes())))

    def write(self, target: str, arrays: dict[str, Any]) -> None:
        np.savez(buffer := io.BytesIO(), **arrays)
        self.scores_file(target).write_bytes(buffer.getbuffer())
