"""The columns that describe patients, for the subgroup search and for drift in case mix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.auditing.metrics import MISSING
from fairscale_ray.common.groups import group_codes


class Factor(NamedTuple):
    name: str
    values: list[str]
    codes: np.ndarray
    """Each row's place in `values`."""

    @classmethod
    def of(cls, name: str, groups: pd.Series) -> "Factor":
        values, codes = group_codes(groups.rename(name))
        return cls(name, [*values, MISSING], codes.astype(np.intp))


def crossed(factors: Sequence[Factor], rows: np.ndarray) -> np.ndarray:
    """A number for each of these rows' combination of values."""
    return np.ravel_multi_index(
        [each.codes[rows] for each in factors], [len(each.values) for each in factors]
    )
