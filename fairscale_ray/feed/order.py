"""Which rows each worker sees at each step: a function of seed and epoch, never of the number of workers."""

from collections.abc import Iterator

import numpy as np

from fairscale_ray.feed.shards import Shards


def shuffle(slots: np.ndarray, shards: Shards, random: np.random.Generator) -> np.ndarray:
    """A permutation that shuffles the shards, then the rows within each window of them."""
    used, shard = np.unique(slots // shards.rows, return_inverse=True)
    windows = -(-len(used) // shards.window)
    # Drawn first, so that in one window the order does not depend on the shards.
    tickets = random.random(len(slots))
    window = random.permutation(len(used)) * windows // max(len(used), 1)  # of even size, none tiny
    return np.lexsort((tickets, window[shard]))


def windowed_layout(slots: np.ndarray, shards: Shards) -> np.ndarray | None:
    """Each row's shard, counted among those in use, if they fill several windows and so decide the order."""
    used, shard = np.unique(slots // shards.rows, return_inverse=True)
    return shard if len(used) > shards.window else None


def worker_positions(count: int, batch_size: int, rank: int, workers: int) -> np.ndarray:
    """(steps, rows per worker): this worker's positions in an epoch of `count` rows.

    Side by side, the workers' rows begin with the step's global batch. The rest is padding, which keeps
    shapes fixed and batch norm fed, and never reaches the loss.
    """
    batch_size = min(batch_size, count)
    share = -(-batch_size // workers)
    positions = np.arange(0, count, batch_size)[:, None] + rank * share + np.arange(share)
    return np.where(positions < count, positions, (2 * count - 1 - positions) % count)


def gather(shards: Shards, slots: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """The images in these slots, in batches. A shard is read at its first use and dropped after its last."""
    shard_of, row_of = (part.tolist() for part in np.divmod(slots, shards.rows))
    # Its keys are in order of first use.
    last_use = {shard: position for position, shard in enumerate(shard_of)}
    incoming, held = shards.read(list(last_use)), {}
    for start in range(0, len(slots), batch_size):
        batch = np.empty((min(batch_size, len(slots) - start), *shards.array_shape), np.uint8)
        for position in range(start, start + len(batch)):
            shard = shard_of[position]
            if shard not in held:
                held[shard] = next(incoming)
            batch[position - start] = held[shard][row_of[position]]
            if position == last_use[shard]:
                del held[shard]
        yield batch
