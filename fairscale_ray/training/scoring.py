"""Running a network over images: every row exactly once, on any number of workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from fairscale_ray.feed.order import gather
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.feed.shards import Shards
from fairscale_ray.kernels import identity
from fairscale_ray.training.network import Network
from fairscale_ray.training.team import Team

# Enough to repay casting the weights for each batch, and on a CPU few enough to stay in its cache.
PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**23}


def scoring_batch(shape: Sequence[int], device: torch.device) -> int:
    return max(1, PIXELS_PER_BATCH[device.type] // prod(shape))


def activate(logits: Tensor, exclusive: bool) -> Tensor:
    """In float64, since float32 rounds every logit above 17 to the same probability."""
    return logits.double().softmax(-1) if exclusive else logits.double().sigmoid()


@torch.no_grad()
def run_views(
    network: Network, pipeline: DirectPipeline, images: np.ndarray, views: np.ndarray, bf16: bool
) -> tuple[Tensor, Tensor]:
    """Logits (rows, views, labels) and mean features, for coefficients (views, rows, …)."""
    network.eval()
    with torch.autocast(pipeline.device.type, torch.bfloat16, enabled=bf16):
        features = torch.stack([network.embed(pipeline(images, view))[0] for view in views], 1)
    return network.classify(features), features.mean(1)


def same_views(views: np.ndarray | None, count: int) -> np.ndarray:
    """The same views of each of `count` images; by default only the undistorted one."""
    return np.repeat((identity(1) if views is None else views)[:, None], count, axis=1)


@dataclass(frozen=True)
class Scorer:
    team: Team
    pipeline: DirectPipeline
    bf16: bool

    def __call__(
        self,
        network: Network,
        shards: Shards,
        slots: np.ndarray,
        views: Callable[[np.ndarray], np.ndarray] = lambda positions: same_views(None, len(positions)),
        keep_features: bool = False,
    ) -> tuple[Tensor, np.ndarray]:
        """Logits and features (of width 0 unless kept) of these slots, on every worker.

        `views` gives the coefficients for some positions in `slots`.
        """
        order = np.argsort(slots, kind="stable")  # so that a stream holds one shard at a time
        mine = np.array_split(order, self.team.size)[self.team.rank]
        size = scoring_batch(shards.shape, self.team.device)

        def batches() -> Iterator[tuple[Tensor, Tensor]]:
            for step, images in enumerate(gather(shards, slots[mine], size)):
                positions = mine[step * size :][:size]
                logits, features = run_views(network, self.pipeline, images, views(positions), self.bf16)
                yield logits, features if keep_features else features.new_empty(len(features), 0)

        parts = [torch.cat(column).cpu() for column in zip(*batches(), strict=True)]
        logits, features = map(torch.cat, zip(*filter(None, self.team.gather(parts)), strict=True))
        assert len(logits) == len(slots)
        back = np.argsort(order)
        return logits[back], features.numpy()[back]
