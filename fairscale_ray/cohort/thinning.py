"""Setting aside a share of one group × label cell, to plant or amplify a bias."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.draws import draw_images
from fairscale_ray.cohort.manifest import THINNED
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import group_order


def thinned(rows: pd.DataFrame, split: np.ndarray, settings: DataSettings) -> np.ndarray:
    """Each row's split, with THINNED for those that `data.thin` sets aside."""
    split = split.copy()
    for cell in settings.thin:
        groups = group_order(rows[cell.attribute])
        if cell.group not in groups:
            raise InputError(
                f"data.thin: {cell.attribute} has no group {cell.group!r}. {suggest(cell.group, groups)}"
            )
        members = ((rows[cell.attribute] == cell.group) & (rows[cell.label] == cell.value)).to_numpy()
        for name in cell.splits:
            among = members & (split == name)
            kept = draw_images(rows, among, round(cell.keep * among.sum()), settings.split.seed, "thin")
            split[among & ~kept] = THINNED
    return split
