"""Ray Data runs a frozen encoder over the images that lack features, in a pool of actors on GPUs or CPUs."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import ray
import ray.data
import torch
from ray.exceptions import RayError

from fairscale_ray.cluster.connecting import Cluster
from fairscale_ray.cluster.resources import Layout
from fairscale_ray.common.errors import failing_as
from fairscale_ray.feed.ray_data import quiet_context
from fairscale_ray.training.embedding import Embedder, Embedding
from fairscale_ray.training.encoder import Encoder

TASKS_PER_ACTOR = 24  # so that none waits long for the last
FEWEST_ROWS = 32


class _Actor:
    """It stores the features itself, so only counts come back."""

    def __init__(self, encoder: Encoder, layout: Layout) -> None:
        torch.set_num_threads(layout.cpus)
        self.embedder = Embedder(encoder, torch.device("cuda:0" if layout.gpus else "cpu"))

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, Any]:
        return {"passes": [sum(self.embedder.run(pickle.loads(task)) for task in batch["item"])]}


def embed(
    encoder: Encoder, embeddings: Sequence[Embedding], layout: Layout, cluster: Cluster, may_grow: bool
) -> Iterator[int]:
    """Yields the images × views of each task as it finishes."""
    most_rows = max(
        FEWEST_ROWS, sum(len(each.slots) for each in embeddings) // (TASKS_PER_ACTOR * layout.concurrent)
    )
    tasks = [task for embedding in embeddings for task in embedding.by_shard(most_rows)]
    actors = min(layout.concurrent, len(tasks))
    with quiet_context(in_order=False):
        done = ray.data.from_items(
            list(map(pickle.dumps, tasks)), override_num_blocks=len(tasks)
        ).map_batches(
            _Actor,
            batch_size=None,
            fn_constructor_args=(encoder, layout),
            compute=ray.data.ActorPoolStrategy(min_size=1 if may_grow else actors, max_size=actors),
            num_cpus=layout.cpus,
            num_gpus=layout.gpus,
            # A cluster may lose a node. One machine loses an actor for want of memory, and would again.
            max_restarts=0 if cluster.private else -1,
        )
    with failing_as("The encoder", RayError):
        for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
            yield int(batch["passes"].sum())
