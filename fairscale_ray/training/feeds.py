"""What the loop trains on: pixels from shards, or a frozen backbone's cached features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fairscale_ray.common.rows import Rows
from fairscale_ray.feed.order import deal, gather
from fairscale_ray.feed.pipeline import to_device
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.models.network import Network
from fairscale_ray.training.cached import TrialFeatures
from fairscale_ray.training.passes import over_slots
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_warp import Distortions


class Feed(Protocol):
    @property
    def bf16(self) -> bool: ...

    def order(self, slots: np.ndarray, random: np.random.Generator, batch_size: int) -> np.ndarray:
        """A permutation of an epoch's rows."""

    def batches(self, epoch_rows: Rows, positions: np.ndarray, seed: int, epoch: int) -> Iterator[Tensor]:
        """The network's input for each step, whose rows are at `positions[step]`."""

    def outputs(self, network: Network, rows: Rows, features: bool = False) -> Tensor:
        """The logits of undistorted rows, or else the features that the head saw. On every worker's CPU."""


@dataclass(frozen=True)
class PixelFeed:
    shards: Shards
    scorer: Scorer
    distortions: Distortions
    group: ProcessGroup

    @property
    def bf16(self) -> bool:
        return self.scorer.bf16

    def order(self, slots: np.ndarray, random: np.random.Generator, batch_size: int) -> np.ndarray:
        return deal(slots, self.shards, random, batch_size, self.group.size)

    def batches(self, epoch_rows: Rows, positions: np.ndarray, seed: int, epoch: int) -> Iterator[Tensor]:
        slots, mine = epoch_rows.slots, positions.ravel()
        repeat = pd.Series(slots).groupby(slots).cumcount().to_numpy(np.uint64)  # each copy gets its own draw
        draws = self.distortions.draw((epoch_rows.keys + repeat)[mine], self.shards.shape, seed, epoch)
        pixels = gather(self.shards, slots[mine], positions.shape[1])
        batches = zip(pixels, np.split(draws, len(positions)), strict=True)
        return self.scorer.pipeline.stream(batches, torch.bfloat16 if self.bf16 else torch.float32)

    def outputs(self, network: Network, rows: Rows, features: bool = False) -> Tensor:
        def compute(pixels: np.ndarray) -> Tensor:
            found = self.scorer.outputs(network, pixels)
            return found.features if features else found.logits[:, 0]

        return over_slots(self.group, self.shards, rows.slots, compute)


@dataclass(frozen=True)
class FeatureFeed:
    """Epochs take the cached views in turn."""

    features: TrialFeatures
    device: torch.device
    bf16: bool = False

    def order(self, slots: np.ndarray, random: np.random.Generator, batch_size: int) -> np.ndarray:
        return np.argsort(random.random(len(slots)))

    def batches(self, epoch_rows: Rows, positions: np.ndarray, seed: int, epoch: int) -> Iterator[Tensor]:
        views = self.features.trial.views
        features = self.features.of(epoch_rows, views[epoch % len(views)])
        return (to_device(features[mine], self.device) for mine in positions)

    @torch.no_grad()
    def outputs(self, network: Network, rows: Rows, features: bool = False) -> Tensor:
        found = network.eval()(to_device(self.features.of(rows), self.device))
        return (found.features if features else found.logits).cpu()
