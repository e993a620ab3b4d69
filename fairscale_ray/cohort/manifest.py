"""The cohort that every later step works from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairscale_ray.common.counts import Membership
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import group_order

SPLITS = ("train", "validation", "test")
THINNED = "thinned"
LISTED = "listed in the dataset"
ALL, NOT_STATED = "all", "missing"
AGE_YEARS = "age_years"  # a column of `rows` when the dataset gives ages as numbers


@dataclass(frozen=True)
class GivenFeatures:
    names: tuple[str, ...]
    """Blank where the file gives none."""
    root: str
    dataset_columns: tuple[str, ...]
    """With `root`, what it takes to read them again."""


@dataclass(frozen=True)
class Cohort:
    rows: pd.DataFrame
    """One per image: `image, path, stamp, patient, split, mask`, a column per label and per attribute.

    `stamp` changes when the file does, and is NaN if it is missing. `split` is the patient's in the first fold.
    """
    labels: tuple[str, ...]
    attributes: tuple[str, ...]
    flow: pd.DataFrame
    """`reason, attribute, group, images, patients`: what was listed, then each exclusion in turn."""
    assigned: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Beside `rows`, a column per fold with the patient's split. Empty until the cohort is split."""
    splits: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The same, with THINNED for the images that are set aside."""
    features: GivenFeatures | None = None
    """If they stand in for the images. `path` is then None."""

    @property
    def folds(self) -> list[np.ndarray]:
        """Each row's split in each fold. A study without folds has one."""
        return [column.to_numpy(object) for _, column in self.splits.items()]

    @property
    def has_file(self) -> pd.Series:
        return self.rows["stamp"].notna() & self.rows["path"].notna()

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
        rows, assigned, splits = (
            table if table.empty else table[~dropped].reset_index(drop=True)
            for table in (self.rows, self.assigned, self.splits)
        )
        return replace(self, rows=rows, flow=flow, assigned=assigned, splits=splits)


def memberships(rows: pd.DataFrame, attributes: Sequence[str]) -> Iterator[tuple[str, list[str], Membership]]:
    """Each attribute with its groups and their members, after the attribute `all`."""
    patient = pd.factorize(rows["patient"])[0]
    yield ALL, [ALL], Membership.of(patient, np.zeros_like(patient), 1)
    for attribute in attributes:
        groups = groups_of(rows[attribute])
        codes = pd.Index(groups).get_indexer(rows[attribute].fillna(NOT_STATED))
        yield attribute, groups, Membership.of(patient, codes, len(groups))


def count(rows: pd.DataFrame, attributes: Sequence[str], reason: str) -> pd.DataFrame:
    """Images, and the patients they belong to, in total and by group."""
    counts = [
        (reason, attribute, *each)
        for attribute, groups, membership in memberships(rows, attributes)
        for each in zip(groups, *membership.count(), strict=True)
    ]
    return pd.DataFrame(counts, columns=["reason", "attribute", "group", "images", "patients"])


def groups_of(column: pd.Series) -> list[str]:
    """In reading order, ending with `NOT_STATED` if any is missing."""
    groups = group_order(column)
    return list(dict.fromkeys([*groups, NOT_STATED])) if column.isna().any() else groups


def by_split(cohort: Cohort) -> pd.DataFrame:
    """`fold, split, attribute, group, images, patients`, with the thinned images as a split of their own."""
    parts = [
        count(cohort.rows[split == name], cohort.attributes, name).assign(fold=fold)
        for fold, split in enumerate(cohort.folds)
        for name in (*SPLITS, THINNED)
        if (split == name).any()
    ]
    table = pd.concat(parts, ignore_index=True).rename(columns={"reason": "split"})
    return table[["fold", *table.columns[:-1]]]
