"""A pass over images in shards: every row exactly once, on any number of workers."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fairscale_ray.feed.order import gather
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import scoring_batch
from fairscale_ray.training.process_group import ProcessGroup


def over_slots(
    group: ProcessGroup,
    shards: Shards,
    slots: np.ndarray,
    compute: Callable[[np.ndarray], Sequence[Tensor]],
) -> list[Tensor]:
    """Each of `compute`'s results for all the slots, in their order, on the CPU of every worker."""
    order = np.argsort(slots, kind="stable")  # so that a stream holds one shard at a time
    mine = np.array_split(order, group.size)[group.rank]
    batches = map(compute, gather(shards, slots[mine], scoring_batch(shards.shape, group.device)))
    own = [torch.cat(results).cpu() for results in zip(*batches, strict=True)]
    by_worker = [results for results in group.gather(own) if results]  # a worker may have had no row
    return [torch.cat(results)[np.argsort(order)] for results in zip(*by_worker, strict=True)]
