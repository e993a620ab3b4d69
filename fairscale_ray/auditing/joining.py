"""Bringing columns from a second table to the rows of the first, with every row accounted for."""

import pandas as pd

from fairscale_ray.errors import InputError


def join(ids: pd.Series, other_ids: pd.Series, other: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """`other`'s values for each of `ids`, and notes on what did not match one to one.

    Where rows with one id disagree, that value is missing: no row is preferred to another.
    """
    matched, used = (
        ids.isin(other_ids.dropna()) & ids.notna(),
        other_ids.isin(ids.dropna()) & other_ids.notna(),
    )
    unpadded = ids[~matched].dropna().str.lstrip("0")
    if (padded := unpadded.isin(other_ids[~used].dropna().str.lstrip("0"))).any():
        raise InputError(
            f"{padded.sum():,} ids in {ids.name!r}, such as {ids[padded.idxmax()]!r}, match the second "
            "table only without their leading zeros. Save the id column as text in both tables."
        )
    if not matched.any():
        first, second = (next(iter(column.dropna()), None) for column in (ids, other_ids))
        raise InputError(
            f"No {ids.name!r} is in both tables: one has {first!r} and the other {second!r}. "
            "Name the column that they share with --on."
        )
    by_id = other[used].groupby(other_ids[used].to_numpy(), sort=False)
    conflicts = by_id.nunique() > 1
    values = by_id.first().mask(conflicts)
    counts = {
        f"Rows with no match in the second table, whose {', '.join(other.columns)} count as missing": (
            ~matched
        ).sum(),
        "Rows of the second table that match no audited row": (~used).sum(),
        "Rows of the second table that repeat an id, merged with its first row": used.sum() - len(values),
    }
    for name, count in conflicts.sum().items():
        counts[f"Ids whose repeated rows disagree on {name}, which counts as missing"] = count
    notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
    return values.reindex(ids).set_axis(ids.index), notes
