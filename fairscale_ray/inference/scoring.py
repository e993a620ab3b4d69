"""From a batch of pixels to logits, features and scores. Training, `predict` and `explain` all score here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairscale_ray.common.side_by_side import in_order
from fairscale_ray.common.task import Task
from fairscale_ray.feed.pipeline import DirectPipeline, pipeline
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.devices import torch_threads, uses_bf16
from fairscale_ray.models.model import Model
from fairscale_ray.models.network import Network
from fairscale_ray.models.winograd import Filters, fast_convolutions
from fairscale_warp import Level, identity

# Enough to repay casting the weights for each batch, and on a CPU few enough to stay in its cache.
PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23}
MOST_BATCHES_AT_ONCE = 16  # for their memory, and since they share the interpreter


class Outputs(NamedTuple):
    logits: Tensor
    """(rows, views, labels). A view is one warp of an image; usually the only one is the image itself."""
    features: Tensor
    """(rows, width), averaged over the views."""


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
    filters: Filters | None = None
    """Kept only within `map`, since training changes the weights."""

    @classmethod
    def of(cls, device: torch.device, mean: Level, std: Level, precision: str) -> "Scorer":
        """Through DALI, where there is any."""
        return cls(pipeline(device, mean, std), uses_bf16(precision, device))

    def map[Batch, Result](
        self,
        score: Callable[["Scorer", Batch], Result],
        batches: Iterable[Batch],
        count: int,
        networks: Sequence[Network],
    ) -> Iterator[Result]:
        """`count` batches in order, through networks whose weights stay as they are meanwhile."""
        work, cores = partial(score, replace(self, filters={})), torch.get_num_threads()
        repays = self.pipeline.device.type == "cpu" and 1 < cores <= min(MOST_BATCHES_AT_ONCE, count // 2)
        if not (repays and all(network.is_reentrant for network in networks)):
            yield from map(work, batches)
            return
        with torch_threads(1):  # a batch on each core keeps them busier than all cores on each batch
            yield from in_order(work, batches, cores)

    @torch.no_grad()
    def features(self, network: Network, pixels: np.ndarray, views: np.ndarray) -> Tensor:
        """(rows, views, width): what the head sees."""
        network.eval()
        device = self.pipeline.device
        with (
            torch.autocast(device.type, torch.bfloat16, enabled=self.bf16),
            fast_convolutions(device, self.bf16, self.filters),
        ):
            return torch.stack([network.embed(self.pipeline(pixels, view))[0] for view in views], 1)

    @torch.no_grad()
    def outputs(self, network: Network, pixels: np.ndarray, views: np.ndarray | None = None) -> Outputs:
        features = self.features(network, pixels, same_views(None, len(pixels)) if views is None else views)
        return Outputs(network.classify(features), features.mean(1))

    def scores(self, model: Model, pixels: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """Over the model's own views."""
        views = same_views(model.card.views, len(pixels))

        def logits(route: int, rows: np.ndarray) -> Tensor:
            return self.outputs(model.networks[route], pixels[rows], views[:, rows]).logits

        return routed_scores(model.card, routes, logits)


def routed_scores(
    card: ModelCard, routes: np.ndarray, logits: Callable[[int, np.ndarray], Tensor]
) -> np.ndarray:
    """Each row's scores from its route's network, or the mean of all if it is UNROUTED.

    `logits` gives a route's (rows, views, labels) for some rows.
    """
    total, networks_used = np.zeros((len(routes), len(card.labels))), np.zeros((len(routes), 1))
    for route in range(len(card.routes)):
        if len(rows := card.scored_by(route, routes)):
            total[rows] += as_scores(logits(route, rows), card.task).cpu().numpy()
            networks_used[rows] += 1
    return total / networks_used


def as_scores(logits: Tensor, task: Task) -> Tensor:
    """The mean over views, in float64, since float32 rounds every logit above 17 to the same probability."""
    logits = logits.double()
    return (logits.softmax(-1) if task is Task.EXCLUSIVE else logits.sigmoid()).mean(1)
