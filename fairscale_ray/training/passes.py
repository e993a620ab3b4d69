"""A pass over images in shards: every row exactly once, on any number of workers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fairscale_ray.common.side_by_side import ahead
from fairscale_ray.feed.order import gather
from fairscale_ray.feed.pipeline import BATCHES_AHEAD
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import scoring_batch
from fairscale_ray.training.process_group import ProcessGroup


def over_slots(
    group: ProcessGroup, shards: Shards, slots: np.ndarray, compute: Callable[[np.ndarray], Tensor]
) -> Tensor:
    """`compute`'s result for all the slots, in their order, on the CPU of every worker."""
    order = np.argsort(slots, kind="stable")  # so that a stream holds one shard at a time
    mine = np.array_split(order, group.size)[group.rank]
    batches = ahead(gather(shards, slots[mine], scoring_batch(shards.shape, group.device)), BATCHES_AHEAD)
    own = torch.cat(list(map(compute, batches))).cpu() if len(mine) else None
    return torch.cat([each for each in group.gather(own) if each is not None])[np.argsort(order)]
