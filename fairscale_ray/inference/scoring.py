"""From a batch of pixels to logits, features and scores. Training, `predict` and `explain` all score here."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairscale_ray.common.task import Task
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.models.card import UNROUTED
from fairscale_ray.models.model import Model
from fairscale_ray.models.network import Network
from fairscale_warp import identity

# Enough to repay casting the weights for each batch, and on a CPU few enough to stay in its cache.
PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23}


class Outputs(NamedTuple):
    logits: Tensor
    """(rows, views, labels). A view is one warp of an image; usually the only one is the image itself."""
    features: Tensor
    """(rows, width), averaged over the views."""

    def scores(self, task: Task) -> Tensor:
        """In float64, since float32 rounds every logit above 17 to the same probability."""
        logits = self.logits.double()
        return (logits.softmax(-1) if task is Task.EXCLUSIVE else logits.sigmoid()).mean(1)


def scoring_batch(shape: Sequence[int], device: torch.device) -> int:
    return max(1, PIXELS_PER_BATCH[device.type] // prod(shape))


def same_views(views: Sequence[Sequence[float]] | None, count: int) -> np.ndarray:
    """(views, rows, coefficients): the same views of each of `count` images."""
    coefficients = identity(1) if views is None else np.array(views, np.float32)
    return np.repeat(coefficients[:, None], count, axis=1)


@dataclass(frozen=True)
class Scorer:
    pipeline: DirectPipeline
    bf16: bool

    @torch.no_grad()
    def outputs(self, network: Network, pixels: np.ndarray, views: np.ndarray | None = None) -> Outputs:
        views = same_views(None, len(pixels)) if views is None else views
        network.eval()
        with torch.autocast(self.pipeline.device.type, torch.bfloat16, enabled=self.bf16):
            features = torch.stack([network.embed(self.pipeline(pixels, view))[0] for view in views], 1)
        return Outputs(network.classify(features), features.mean(1))

    def scores(
        self, model: Model, pixels: np.ndarray, routes: np.ndarray, views: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Each row's scores from its route's network, or the mean of all if it is UNROUTED.

        The features come too if there is only one network. The views are by default the model's own.
        """
        card = model.card
        views = same_views(card.views, len(pixels)) if views is None else views
        if len(model.networks) == 1:
            outputs = self.outputs(model.networks[0], pixels, views)
            return outputs.scores(card.task), outputs.features
        total = torch.zeros(len(pixels), len(card.labels), dtype=torch.float64)
        for route, network in enumerate(model.networks):
            if len(rows := np.flatnonzero((routes == route) | (routes == UNROUTED))):
                total[rows] += self.outputs(network, pixels[rows], views[:, rows]).scores(card.task).cpu()
        networks_used = np.where(routes == UNROUTED, len(model.networks), 1)
        return total / torch.from_numpy(networks_used)[:, None], None
