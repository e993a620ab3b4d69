"""Rows that repeat an image, as when a table has one for each box or each reader."""

from collections.abc import Sequence

import pandas as pd

from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError, some

REPEATED = "a repeat of another row"


def agreed(rows: pd.DataFrame, facts: Sequence[str], settings: DataSettings) -> pd.DataFrame:
    """With every row of an image saying the same of these `facts` and of the labels, so that any can stand for it."""
    repeated = rows[rows["image"].duplicated(keep=False)]
    if repeated.empty:
        return rows
    labels, by_image = list(settings.labels), repeated.groupby("image")
    voted = labels * (settings.repeats != "agree")
    stated = [name for name in (*facts, *labels) if name not in voted]
    disputed = by_image[stated].nunique() > 1
    for name in disputed.columns[disputed.any()]:
        mend = ", or set data.repeats to majority or any" * (name in labels and not settings.class_column)
        column = settings.class_column if settings.class_column and name in labels else name
        raise InputError(
            f"{disputed[name].sum():,} image(s) are listed twice, and differ in {column}: "
            f"{some(disputed.index[disputed[name]])}. Keep one row for each{mend}."
        )
    shares = by_image[voted].transform("mean") if voted else repeated[[]]
    calls = (shares > (0.5 if settings.repeats == "majority" else 0)).astype("float32").mask(shares.isna())
    rows = rows.copy()
    rows.loc[repeated.index, stated] = by_image[stated].transform("first")
    rows.loc[repeated.index, voted] = calls
    return rows
