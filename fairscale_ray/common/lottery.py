"""Random order that depends on a seed and on names, never on the order of rows."""

import numpy as np
import pandas as pd

from fairscale_ray.common.storage import fingerprint


def lottery(names: pd.Series | pd.Index, *seed: object) -> np.ndarray:
    """A ticket for each name."""
    return pd.util.hash_array(names.to_numpy(object), hash_key=fingerprint(*seed), categorize=False)


def place(names: pd.Series, *seed: object) -> np.ndarray:
    """A number from 0 to 1 for each name, which stays as other names come and go."""
    codes, distinct = pd.factorize(names)
    return lottery(distinct.astype("str"), *seed)[codes] / 2.0**64
