"""The groups that a table of new images states, as a model knows them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import assign_groups, source_columns
from fairscale_ray.common.known_groups import known_groups
from fairscale_ray.common.rows import EVERYONE, join_groups
from fairscale_ray.common.tables import find_column
from fairscale_ray.models.card import ModelCard

# Scoring and explaining write these columns, and an attribute may have the same name.
_KEPT_AS = {name: f"\0{name}" for name in ("file", "mask_file", "route", "group")}


def keep_stated(table: pd.DataFrame) -> pd.DataFrame:
    """With a copy of each column that may be overwritten, which `groups_in` reads in its place."""
    return table.assign(**{kept: table[name] for name, kept in _KEPT_AS.items() if name in table})


def groups_in(table: pd.DataFrame, card: ModelCard, attributes: Sequence[str]) -> np.ndarray:
    """Each row's combination of groups; None where one is not stated. A group that the model lacks is refused."""
    if not attributes:
        return join_groups([], len(table))
    stated = table.drop(columns=list(_KEPT_AS), errors="ignore")
    stated = card.recoding.apply(stated.rename(columns={kept: name for name, kept in _KEPT_AS.items()}))
    for column in (column for name in attributes for column in source_columns(card.attributes[name])):
        if find_column(stated, column) is None and not set(attributes) <= set(stated):
            raise InputError(
                f"This model needs each patient's {column}. Give a table with `path` and that column."
            )
    columns = [assign_groups(stated, card.attributes[name]) for name in attributes]
    if card.groups:
        columns = [
            known_groups(column, card.groups[name], name)
            for column, name in zip(columns, attributes, strict=True)
        ]
        return join_groups(columns, len(table))
    # A card of format 1 names only the combinations that have a network or a threshold.
    names = sorted({*card.routes, *card.thresholds} - {EVERYONE})
    cells = pd.Series(join_groups(columns, len(table)))
    return known_groups(cells, names, " × ".join(attributes)).to_numpy(object, na_value=None)
