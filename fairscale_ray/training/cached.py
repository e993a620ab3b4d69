"""Reading a trial's cached features, and holding on to what trials on the same rows share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from fairscale_ray.common.rows import Rows
from fairscale_ray.feed.features import PLAIN, View
from fairscale_ray.training.trial import Images, Trial


@dataclass
class Memory:
    """For trials that have the same training and validation rows and the same features."""

    held: dict[Hashable, Any] = field(default_factory=dict)

    def keep[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.held:
            self.held[key] = make()
        return self.held[key]


def read_only(features: np.ndarray) -> np.ndarray:
    """For a method, which could otherwise change what the other arms are fitted on."""
    view = features.view()
    view.flags.writeable = False
    return view


def sharing_key(trial: Trial) -> Hashable:
    """Trials with the same one may share a `Memory`."""
    return trial.train, trial.encoder or trial.folder, tuple(trial.views)


@dataclass(frozen=True)
class TrialFeatures:
    trial: Trial
    memory: Memory
    route: int = 0

    def read(self, images: Images, view: View = PLAIN) -> np.ndarray:
        """The many views that `tta` averages are not held."""
        store = self.trial.store(view, self.route)
        if view.same:
            return store.read(images.pixels)
        return self.memory.keep((store, images.hashes()["pixels"]), lambda: store.read(images.pixels))

    def of(self, rows: Rows, view: View = PLAIN) -> np.ndarray:
        """Of any of the training or validation rows."""
        splits = (self.trial.train, self.trial.validation)
        for images in splits:
            if np.array_equal(rows.slots, images.rows.slots):
                return self.read(images, view)
        found = [(images, pd.Index(images.rows.slots).get_indexer(rows.slots)) for images in splits]
        parts = [self._some(images, at[at >= 0], view) for images, at in found if (at >= 0).any()]
        if len(parts) == 1:
            return parts[0]
        order = np.concatenate([np.flatnonzero(at >= 0) for _, at in found])
        return np.concatenate(parts)[np.argsort(order)]

    def _some(self, images: Images, positions: np.ndarray, view: View) -> np.ndarray:
        if (
            self.trial.route_by and not self.trial.encoder
        ):  # a fine-tuned route has embedded only its own rows
            return self.read(images.take(positions), view)
        return self.read(images, view)[positions]

    def for_training(self, rows: Rows) -> torch.Tensor:
        """(views, rows, width)."""
        views = [torch.from_numpy(self.of(rows, view)) for view in self.trial.views]
        return views[0][None] if len(views) == 1 else torch.stack(views)
