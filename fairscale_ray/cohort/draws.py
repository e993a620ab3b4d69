"""Random choices that depend on a seed and on names, never on the order of rows."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.folder import without_suffix
from fairscale_ray.common.lottery import lottery


def stratified_ranks(strata: pd.DataFrame, *seed: object) -> np.ndarray:
    """A random rank for each name in the index, such that the lowest share of all is that share of each stratum.

    The columns hold codes, and each divides the strata of those before it. Names are spread evenly from 0 to 1
    within their finest stratum by their tickets, then within each coarser one by those positions. Adding or removing
    a name therefore moves the others by about one place, where dealing them out in turn would move them all.
    """
    tickets = lottery(strata.index, *seed)
    nested = [np.zeros(len(strata), int)]
    for codes in strata.to_numpy().T + 1:  # a missing value is −1
        nested.append(pd.factorize(nested[-1] * (codes.max(initial=0) + 1) + codes)[0])
    position = tickets / 2.0**64
    for depth in reversed(range(len(nested))):
        stratum = nested[depth]
        rank = pd.Series(position).groupby(stratum).rank("first").to_numpy(int) - 1
        # Without this a name alone in its stratum would always fall in the middle.
        offset = pd.util.hash_array(tickets + np.uint64(depth)) / 2.0**64
        position = (rank + offset) / np.bincount(stratum)[stratum]
    return rank


def draw_images(rows: pd.DataFrame, among: pd.Series | np.ndarray, count: int, *seed: object) -> np.ndarray:
    """Marks `count` of the marked rows. A copy of the dataset in another file type draws the same."""
    positions = np.flatnonzero(among)
    tickets = lottery(without_suffix(rows["image"].iloc[positions]), *seed)
    drawn = np.zeros(len(rows), bool)
    drawn[positions[np.argsort(tickets)[:count]]] = True
    return drawn
