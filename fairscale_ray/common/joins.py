"""Matching the ids of two tables."""

import pandas as pd


def among(ids: pd.Series, others: pd.Series | pd.Index) -> pd.Series:
    """As `isin`, which is ten times slower on many strings. A missing id matches nothing."""
    return pd.Series(pd.Index(others.dropna().unique()).get_indexer(ids) >= 0, ids.index)


def look_up(keys: pd.Series, table: pd.DataFrame, table_keys: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The row of `table` for each key, NaN where it has none, and which of those values are disputed.

    Rows with one key are merged. Where they state different values, none is preferred, so the result is NaN.
    """
    used = among(table_keys, keys).to_numpy()
    values = table[used].set_axis(pd.Index(table_keys[used], name=None))
    disputed = pd.DataFrame(False, values.index, values.columns)
    if values.index.has_duplicates:
        by_key = values.groupby(level=0, sort=False)
        disputed = by_key.nunique() > 1
        values = by_key.first().mask(disputed)
    wanted = pd.Index(keys)
    values, disputed = values.reindex(wanted), disputed.reindex(wanted, fill_value=False)
    return values.set_axis(keys.index), disputed.set_axis(keys.index)
