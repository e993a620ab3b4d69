"""The model card: all that is needed to use a model's weights."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from fairscale_ray.cohort.recoding import Recoding
from fairscale_ray.common.rows import EVERYONE
from fairscale_ray.common.settings import Settings
from fairscale_ray.common.task import Task
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.models.settings import ModelSettings, Precision
from fairscale_warp import Level

FORMAT_VERSION = 2
WEIGHTS, CARD = "weights.safetensors", "model.json"
ENCODER_FILE = r"^encoder-[0-9a-f]+\.safetensors$"
UNROUTED = -1


class ModelCard(Settings):
    format_version: int = FORMAT_VERSION
    labels: tuple[str, ...]
    task: Task = Task.MULTI_LABEL
    network: ModelSettings
    preprocessing: Preprocessing
    encoder: str | None = Field(None, pattern=ENCODER_FILE)
    """The file with a frozen backbone, which the weights then leave out."""
    feature_names: tuple[
        str, ...
    ] = ()  # if it scores given features and not images; blank where they had none
    brain_masks: bool = False  # the volumes that it learnt from were masked
    mean: Level
    std: Level
    precision: Precision = "auto"
    views: list[list[float]] | None = None  # warp coefficients of the views that are averaged
    attributes: dict[str, str] = {}  # how to find each attribute below in a table: `age` → `age:40,60,80`
    recoding: Recoding = Recoding()  # what the study did to those columns first
    groups: dict[str, tuple[str, ...]] = {}  # each attribute's groups in the study
    route_by: tuple[str, ...] = ()
    routes: tuple[str, ...] = (EVERYONE,)  # each network's group
    threshold_by: tuple[str, ...] = ()
    thresholds: dict[str, list[float | None]] = {}  # per group and label; None where it could not be fitted
    calibration_by: tuple[str, ...] = ()
    calibration: dict[
        str, list[tuple[float, float]]
    ] = {}  # per group and label, a logit's slope and intercept
    provenance: dict[str, Any] = {}

    def routes_for(self, groups: np.ndarray) -> np.ndarray:
        """The index of each row's network; UNROUTED where its group has none."""
        return pd.Index(self.routes, dtype=object).get_indexer(pd.Index(groups, dtype=object))

    def scored_by(self, route: int, routes: np.ndarray) -> np.ndarray:
        """The rows that a network scores: its group's, and those that have no network of their own."""
        return np.flatnonzero((routes == route) | (routes == UNROUTED))

    def thresholds_for(self, groups: np.ndarray) -> np.ndarray:
        """(rows, labels). A group without a threshold of its own gets everyone's."""
        which, names = pd.factorize(groups, use_na_sentinel=False)
        shared = np.array(self.thresholds.get(EVERYONE, [None] * len(self.labels)), float)
        own = np.array([self.thresholds.get(name, shared) for name in names], float).reshape(-1, len(shared))
        return np.where(np.isnan(own), shared, own)[which]
