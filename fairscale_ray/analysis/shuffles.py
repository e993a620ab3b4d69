"""Shuffling patients between groups, fast enough to do 100,000 times."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from fairscale_warp.splitmix import INCREMENT, mix

BATCH = 500  # shuffles per seed, so that results do not depend on the number of threads
_mix = njit(inline="always")(mix)


def shuffled_statistics(
    counts: np.ndarray,
    sizes: np.ndarray,
    statistic: Callable[[np.ndarray], np.ndarray],
    shuffles: int,
    seed: int,
) -> np.ndarray:
    """A statistic per shuffle, of each group's total `counts` after dealing patients into groups of `sizes`.

    `counts` is (patients, columns). `statistic` takes totals as (shuffles, groups, columns).
    """
    contents = np.array([column.tobytes() for column in counts.T], object)
    _, first, original = np.unique(contents, return_index=True, return_inverse=True)
    distinct = counts[:, first]
    # Several columns share a 64-bit word, so that one addition serves them all.
    bits = max(1, int(distinct.sum(axis=0).max()).bit_length())
    word, slot = np.divmod(np.arange(distinct.shape[1]), 63 // bits)
    packed = np.zeros((word[-1] + 1, len(counts)), np.int64)
    np.add.at(packed, word, distinct.T.astype(np.int64) << (slot * bits)[:, None])
    word, shift, largest = word[original], (slot * bits)[original], int(sizes.argmax())
    dealt = np.where(np.arange(len(sizes)) == largest, 0, sizes)

    def batch(start: int) -> np.ndarray:
        state = np.random.SeedSequence([seed, start]).generate_state(1, np.uint64)[0]
        sums = _deal(packed, dealt, min(BATCH, shuffles - start), state)
        sums[:, largest] = packed.sum(axis=1) - sums.sum(axis=1)  # the largest group gets the rest
        return statistic((sums[..., word] >> shift) & (2**bits - 1))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as threads:
        return np.concatenate(list(threads.map(batch, range(0, shuffles, BATCH))))


@njit(cache=True, nogil=True)
def _deal(packed: np.ndarray, sizes: np.ndarray, shuffles: int, state: np.uint64) -> np.ndarray:
    """Fisher–Yates, stopped once the groups are full."""
    words, patients = packed.shape
    order = np.arange(patients).astype(np.uint32)
    sums = np.zeros((shuffles, len(sizes), words), np.int64)
    for shuffle in range(shuffles):
        for position in range(sizes.sum()):
            state += INCREMENT
            here, left = np.uint64(position), np.uint64(patients - position)
            fraction = _mix(state) >> np.uint64(28)  # of 36 bits, so that the product cannot overflow
            other = here + ((fraction * left) >> np.uint64(36))
            order[here], order[other] = order[other], order[here]
        start = 0
        for group, size in enumerate(sizes):
            members = order[start : start + size]
            for word in range(words):
                column, total = packed[word], 0
                for member in members:
                    total += column[member]
                sums[shuffle, group, word] = total
            start += size
    return sums
