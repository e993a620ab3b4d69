"""A column that names each image's class."""

from collections.abc import Sequence

import pandas as pd

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.groups import group_order, spelling_key
from fairscale_ray.common.tables import LABEL_WORDS, MISSING_WORDS, MOST_LABELS, as_text


def names_classes(cells: pd.Series) -> bool:
    """Not numbers, nor yes and no: a slip among those must be refused, and not become a class."""
    words = _stated(cells).dropna().str.lower()
    return bool(len(words)) and (words.isin(LABEL_WORDS) | words.str.fullmatch(r"[-−+\d.,]+")).mean() < 0.5


def one_hot(cells: pd.Series, wanted: Sequence[str] = ()) -> pd.DataFrame:
    """A column per class: those `wanted`, or else all that occur. A row with no class is all NaN."""
    stated = _stated(cells)
    if len(lists := stated[stated.str.contains(r"\||^\[.*\]$")]):
        raise InputError(
            f"Column {cells.name!r} has lists, such as {lists.iloc[0]!r:.60}. Give it as data.list_column, and the "
            "findings to predict as data.labels."
        )
    keys = spelling_key(stated)
    commonest = pd.Series(
        stated.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    )
    spellings = commonest[~spelling_key(commonest).duplicated()]
    names = pd.Series(list(wanted) or group_order(spellings), dtype="str")
    if len(others := spellings[~spelling_key(spellings).isin(spelling_key(names))]):
        raise InputError(
            f"Column {cells.name!r} has classes that data.labels lacks: {some(others)}. In data.recode, give each "
            "one's class, or null to leave its images out."
        )
    if not 2 <= len(names) <= MOST_LABELS:
        raise InputError(
            f"Column {cells.name!r} has {len(names):,} different value(s), and classes number 2 to {MOST_LABELS}. "
            "Name another column, or merge them with data.recode."
        )
    columns = {
        name: (keys == key).astype(float) for name, key in zip(names, spelling_key(names), strict=True)
    }
    return pd.DataFrame(columns).mask(stated.isna(), axis=0)


def _stated(cells: pd.Series) -> pd.Series:
    text = as_text(cells).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text.str.casefold().isin(MISSING_WORDS))
