"""What a reader hands over, and the steps that readers share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.groups import Words, recode, source_columns, spelling_key
from fairscale_ray.common.joins import look_up
from fairscale_ray.common.tables import as_ids, as_labels, find_column, unpadded

CSV = r"\.(?:csv|csv\.gz|tsv|xlsx|parquet)"


@dataclass
class Records:
    """One row per listed image, before any rule. Every series shares the table's index."""

    table: pd.DataFrame
    """The dataset's columns, with `sex`, `age`, `race` and `view` under those names."""
    file: pd.Series
    patient: pd.Series
    findings: pd.DataFrame
    """1, 0, −1 (uncertain) or NaN (unknown)."""
    name_parts: int
    """How many trailing parts of a path identify an image; 0 for the whole path."""
    split: pd.Series | None = None
    mask: pd.Series | None = None
    time: pd.Series | None = None
    """Orders one patient's images."""
    exclusions: dict[str, pd.Series] = field(default_factory=dict)
    class_column: str | None = None
    """If the findings are its classes."""


def wants(settings: DataSettings, column: str) -> bool:
    """Whether the study groups or filters by this column."""
    specs = [*settings.attributes, *settings.keep_groups]
    names = [settings.columns.get(name, name) for spec in specs for name in source_columns(spec)]
    return column in [name.lower() for name in names]


def column(table: pd.DataFrame, source: str, *names: str) -> pd.Series:
    """The column that goes by one of these names."""
    if (found := find_column(table, *names)) is None:
        raise InputError(f"{source} has no column {names[0]!r}. Its columns are: {some(table.columns, 12)}.")
    return table[found]


def ids(cells: pd.Series) -> pd.Series:
    """Numeric ids, alike whether zero-padded or saved as floats."""
    return unpadded(as_ids(cells))


def mentioned(table: pd.DataFrame, findings: Sequence[str]) -> pd.DataFrame:
    """The CheXpert labeller's columns, where a blank means that the report does not mention the finding."""
    columns = {name: find_column(table, name) for name in findings}
    return pd.DataFrame({name: as_labels(table[found]).fillna(0) for name, found in columns.items() if found})


def lookup(keys: pd.Series, table: pd.DataFrame, table_keys: pd.Series, source: str) -> pd.DataFrame:
    """The row of `table` for each key, NaN where it has none."""
    values, disputed = look_up(keys, table, table_keys)
    if len(twice := keys[disputed.any(axis=1)].unique()):
        raise InputError(f"{source} has differing rows for {some(twice)}. Keep one row for each.")
    return values


def translate(cells: pd.Series, name: str, known: Words, settings: DataSettings) -> pd.Series:
    """Whole values only, as "Caucasian" contains "asian". The study's `recode` overrides `known`."""
    words, values = {**known, **settings.recode.get(name, {})}, cells.dropna().drop_duplicates()
    is_known = spelling_key(values).isin(spelling_key(pd.Series(list(words))))
    if wants(settings, name) and not is_known.all():
        raise InputError(
            f"These values of {name} have no group: {some(map(repr, values[~is_known]))}. "
            f"Give each one, or null, in data.recode.{name}."
        )
    groups = recode(values, words).where(is_known)
    return cells.map(dict(zip(values, groups, strict=True))).astype("str")
