"""Random choices that depend on a seed and on names, never on the order of rows."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.folder import without_suffix
from fairscale_ray.storage import fingerprint


def lottery(names: pd.Series | pd.Index, *seed: object) -> np.ndarray:
    """A ticket for each name."""
    return pd.util.hash_array(names.to_numpy(object), hash_key=fingerprint(*seed), categorize=False)


def draw_images(rows: pd.DataFrame, among: pd.Series | np.ndarray, count: int, *seed: object) -> np.ndarray:
    """Marks `count` of the marked rows. A copy of the dataset in another file type draws the same."""
    positions = np.flatnonzero(among)
    tickets = lottery(without_suffix(rows["image"].iloc[positions]), *seed)
    drawn = np.zeros(len(rows), bool)
    drawn[positions[np.argsort(tickets)[:count]]] = True
    return drawn
