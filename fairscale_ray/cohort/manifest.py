"""The cohort that every later step works from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairscale_ray.errors import InputError
from fairscale_ray.groups import group_order

SPLITS = ("train", "validation", "test")
THINNED = "thinned"
LISTED = "listed in the dataset"
NOT_STATED = "missing"
AGE_YEARS = "age_years"  # a column of `rows` when the dataset gives ages as numbers


@dataclass(frozen=True)
class Cohort:
    rows: pd.DataFrame
    """One per image: `image, path, stamp, patient, split, mask`, a column per label and per attribute."""
    labels: tuple[str, ...]
    attributes: tuple[str, ...]
    flow: pd.DataFrame
    """`reason, attribute, group, images, patients`: what was listed, then each exclusion in turn."""

    def without(self, mask: pd.Series | np.ndarray, reason: str) -> "Cohort":
        """Drop these rows, and count them."""
        dropped = np.asarray(mask, bool)
        if not dropped.any():
            return self
        if dropped.all():
            raise InputError(
                f"No image is left: the last {len(dropped):,} were excluded as {reason!r}. "
                "Check the data section."
            )
        flow = pd.concat([self.flow, count(self.rows[dropped], self.attributes, reason)], ignore_index=True)
        return replace(self, rows=self.rows[~dropped].reset_index(drop=True), flow=flow)


def count(rows: pd.DataFrame, attributes: tuple[str, ...], reason: str) -> pd.DataFrame:
    """Images, and the patients they belong to, in total and by group."""
    patients = pd.Series(pd.factorize(rows["patient"])[0], rows.index).replace(-1, np.nan)
    counts: list[tuple] = [(reason, "all", "all", len(rows), patients.nunique())]
    for attribute in attributes:
        sizes = patients.groupby(rows[attribute].fillna(NOT_STATED)).agg(["size", "nunique"])
        counts += [(reason, attribute, *row) for row in sizes.loc[groups_of(rows[attribute])].itertuples()]
    return pd.DataFrame(counts, columns=["reason", "attribute", "group", "images", "patients"])


def groups_of(column: pd.Series) -> list[str]:
    """In reading order, ending with `NOT_STATED` if any is missing."""
    return group_order(column) + [NOT_STATED] * bool(column.isna().any())


def by_split(cohort: Cohort, splits: Sequence[np.ndarray]) -> pd.DataFrame:
    """`fold, split, attribute, group, images, patients`, with the thinned images as a split of their own."""
    parts = [
        count(cohort.rows[split == name], cohort.attributes, name).assign(fold=fold)
        for fold, split in enumerate(splits)
        for name in (*SPLITS, THINNED)
        if (split == name).any()
    ]
    table = pd.concat(parts, ignore_index=True).rename(columns={"reason": "split"})
    return table[["fold", *table.columns[:-1]]]
