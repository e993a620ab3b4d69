"""Setting aside a share of one group × label cell, to plant or amplify a bias."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairscale_ray.cohort.draws import draw_images
from fairscale_ray.cohort.manifest import THINNED, Cohort
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.cohort.splits import require_every_split
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import group_order


def thin(cohort: Cohort, settings: DataSettings) -> Cohort:
    """With `splits` made from `assigned`. Refuses if that leaves a split empty."""
    splits = {name: _thinned(cohort.rows, split, settings) for name, split in cohort.assigned.items()}
    for split in splits.values():
        require_every_split(split)
    return replace(cohort, splits=pd.DataFrame(splits))


def _thinned(rows: pd.DataFrame, assigned: pd.Series, settings: DataSettings) -> np.ndarray:
    split = assigned.to_numpy(object, copy=True)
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
