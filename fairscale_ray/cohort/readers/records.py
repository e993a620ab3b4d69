"""What a reader hands over, and the steps that readers share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.errors import InputError, some
from fairscale_ray.groups import source_columns
from fairscale_ray.tables import as_ids, as_labels, find_column, unpadded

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
    table = table.set_axis(pd.Index(table_keys, name=None))[table_keys.notna().to_numpy()]
    if table.index.has_duplicates:
        table = table[~table.reset_index(names="\0key").duplicated().to_numpy()]
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()]
        raise InputError(f"{source} has differing rows for {some(twice.unique())}. Keep one row for each.")
    return table.reindex(pd.Index(keys)).set_axis(keys.index)


def translate(
    cells: pd.Series, name: str, known: Mapping[str, str | None], settings: DataSettings
) -> pd.Series:
    """Whole values only, as "Caucasian" contains "asian". The study's `recode` overrides `known`."""
    groups = {value.casefold(): group for value, group in {**known, **settings.recode.get(name, {})}.items()}
    values = cells.dropna().unique()
    if wants(settings, name) and (new := [value for value in values if value.casefold() not in groups]):
        raise InputError(
            f"These values of {name} have no group: {some(map(repr, new))}. "
            f"Give each one, or null, in data.recode.{name}."
        )
    return cells.map({value: groups.get(value.casefold()) for value in values}).astype("str")
