"""Which rows each worker sees at each step: a function of seed and epoch.

The number of workers plays a part only for a cohort of several windows, where each reads its own shards.
"""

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


def deal(
    slots: np.ndarray, shards: Shards, random: np.random.Generator, batch_size: int, workers: int
) -> np.ndarray:
    """As `shuffle`, but each worker's places in the batches are filled from a run of shards of its own."""
    if workers == 1 or (shard := windowed_layout(slots, shards)) is None:
        return shuffle(slots, shards, random)
    in_line = np.lexsort((random.random(len(slots)), random.permutation(shard.max() + 1)[shard]))
    order, dealt = np.empty(len(slots), int), 0
    for rank in range(workers):
        positions, is_real = _places(len(slots), batch_size, rank, workers)
        own = in_line[dealt : (dealt := dealt + is_real.sum())]
        order[positions[is_real]] = own[shuffle(slots[own], shards, random)]
    return order


def windowed_layout(slots: np.ndarray, shards: Shards) -> np.ndarray | None:
    """Each row's shard, counted among those in use, if they fill several windows and so decide the order."""
    used, shard = np.unique(slots // shards.rows, return_inverse=True)
    return shard if len(used) > shards.window else None


def worker_positions(count: int, batch_size: int, rank: int, workers: int) -> np.ndarray:
    """(steps, rows per worker): this worker's positions in an epoch of `count` rows.

    Side by side, the workers' rows begin with the step's global batch. The rest is padding: the worker's own
    latest rows, which keep shapes fixed and batch norm fed, and never reach the loss.
    """
    positions, is_real = _places(count, batch_size, rank, workers)
    own, real = positions[is_real], is_real.ravel()
    if not len(own):
        return np.zeros_like(positions)
    latest, at = real.cumsum() - 1, np.arange(len(real))
    back = at - np.maximum.accumulate(np.where(real, at, 0))
    return own[(latest - np.maximum(back - 1, 0)) % len(own)].reshape(positions.shape)


def _places(count: int, batch_size: int, rank: int, workers: int) -> tuple[np.ndarray, np.ndarray]:
    batch_size = min(batch_size, count)
    share = -(-batch_size // workers)
    in_batch = rank * share + np.arange(share)
    positions = np.arange(0, count, batch_size)[:, None] + in_batch
    return positions, (in_batch < batch_size) & (positions < count)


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
