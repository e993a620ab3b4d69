"""From a user's table of scores, and perhaps a second table, to the cohort that the engine takes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from fairscale_ray.auditing.case_mix import case_mix_name, case_mix_values
from fairscale_ray.auditing.joining import Keys, exam_columns, join
from fairscale_ray.auditing.pooling import refuse_stacked, rows_of_split, split_column
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import assign_groups, attribute_name, source_columns
from fairscale_ray.common.small_cells import Tally
from fairscale_ray.common.tables import (
    Source,
    Uncertain,
    as_labels,
    as_numbers,
    as_patients,
    as_text,
    find_column,
    read_table,
    settle_uncertain,
)

# The columns that it needs, and how it reads them.
Reader = tuple[list[str], Callable[[pd.DataFrame], pd.Series]]
_SPLIT = "split of each row"
_UNCERTAIN = {
    "negative": "counted as negative",
    "positive": "counted as positive",
    "missing": "left out for that label",
    "drop": "left out for every label",
}


@dataclass(frozen=True)
class Layout:
    """Which columns hold what. Scores are in the first table; the rest may be in either."""

    labels: list[str]
    scores: list[str]
    groups: list[str]
    adjusters: list[str]
    patient: str | None
    second: Source | None
    on: str | None
    split: str | None
    uncertain: Uncertain
    encoding: str


@dataclass
class ScoredRows:
    """The rows still in the audit. Their index is their place in the user's table."""

    cohort: pd.DataFrame
    scores: pd.DataFrame
    split: str = "test"
    tallies: list[Tally] = field(default_factory=list)

    def count(self, what: str, chosen: pd.Series, patients: pd.Series | None = None) -> None:
        """Where patients are not known, their rows must not be taken for so many people."""
        patients = self.cohort.get("patient") if patients is None else patients
        if chosen.any():
            self.tallies.append(
                Tally(what, chosen.sum(), 0 if patients is None else patients[chosen].nunique())
            )

    def leave_out(self, what: str, chosen: pd.Series) -> None:
        self.count(what, chosen)
        self.cohort, self.scores = self.cohort[~chosen], self.scores[~chosen]

    def keep_split(self, names: pd.Series, wanted: str | None, usual: str) -> None:
        kept = rows_of_split(names, wanted, usual)
        self.split = next(iter(names[kept].dropna()), usual)
        self.leave_out(f"Rows left out because their split is not {self.split}", ~kept)


def read_rows(source: Source, layout: Layout, usual_split: str = "test") -> ScoredRows:
    """Of a table with several splits, only `layout.split` is read, or else `usual_split`."""
    table = read_table(source, layout.scores, layout.encoding)
    if table.empty:
        raise InputError("The table has a header but no rows.")
    scores = pd.DataFrame({name: as_numbers(table[name]) for name in layout.scores})
    # A label named as a score column, as in the output of `predict`, is then found in the second table.
    table = table.drop(columns=layout.scores)
    readers = _readers(layout)
    elsewhere = {name: reader for name, reader in readers.items() if not _has(table, reader[0])}
    columns = {name: read(table) for name, (_, read) in readers.items() if name not in elsewhere}
    rows = ScoredRows(pd.DataFrame(columns, index=table.index), scores)
    if layout.patient is None:
        rows.cohort["patient"] = table.index

    splits = _splits(table, layout)
    if splits is not None:
        rows.keep_split(splits, layout.split, usual_split)
    if elsewhere or (layout.split and splits is None):
        _add_second_table(rows, table.loc[rows.cohort.index], layout, elsewhere, with_split=splits is None)
    if _SPLIT in rows.cohort:
        rows.keep_split(rows.cohort.pop(_SPLIT), layout.split, usual_split)
    elif layout.split and splits is None:
        raise InputError("--split needs a column that names each row's split, and neither table has one.")

    _refuse_stacked(table.loc[rows.cohort.index], rows, layout)
    _settle_uncertain(rows, layout)
    for name in rows.scores.columns[rows.scores.isna().all()]:
        raise InputError(f"Column {name!r} holds no scores. Name another with --score.")
    for label in layout.labels:
        if rows.cohort[label].isna().all():
            raise InputError(f"Column {label!r} holds no labels. Name another with --label.")
    return rows


def _readers(layout: Layout) -> dict[str, Reader]:
    """For each column of the cohort."""

    def read(convert: Callable[[pd.Series], pd.Series], name: str, table: pd.DataFrame) -> pd.Series:
        return convert(table[find_column(table, name)])

    names = ["patient", *layout.labels, *map(attribute_name, layout.groups)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]!r} is given two roles or two sets of bands. Give it one.")
    readers: dict[str, Reader] = {
        label: ([label], partial(read, as_labels, label)) for label in layout.labels
    }
    for spec in layout.groups:
        readers[attribute_name(spec)] = source_columns(spec), partial(assign_groups, spec=spec)
    for spec in layout.adjusters:
        readers[case_mix_name(spec)] = source_columns(spec), partial(case_mix_values, spec=spec)
    if layout.patient is not None:
        readers["patient"] = [layout.patient], partial(read, as_patients, layout.patient)
    return readers


def _has(table: pd.DataFrame, names: list[str]) -> bool:
    return all(find_column(table, name) for name in names)


def _splits(table: pd.DataFrame, layout: Layout) -> pd.Series | None:
    """None also where every attribute is divided by split, so that no group pools them."""
    splits = split_column(table)
    if splits is None or layout.split or not layout.groups:
        return splits
    divided = (
        splits.name in (find_column(table, name) for name in source_columns(spec)) for spec in layout.groups
    )
    return None if all(divided) else splits


def _add_second_table(
    rows: ScoredRows, table: pd.DataFrame, layout: Layout, readers: dict[str, Reader], with_split: bool
) -> None:
    needed = list(dict.fromkeys(name for sources, _ in readers.values() for name in sources))
    if layout.second is None:
        for name in needed:
            _refuse_if_absent(table, name, layout)
        return
    second = read_table(layout.second, needed, layout.encoding)
    other = pd.DataFrame({name: read(second) for name, (_, read) in readers.items()}, index=second.index)
    if with_split and (splits := _splits(second, layout)) is not None:
        other[_SPLIT] = splits
    keys = Keys.choose(
        table, second, layout.on, layout.patient, any(label in readers for label in layout.labels)
    )
    shared = [name for name in table.columns if name != keys.first.name and find_column(second, name)]
    values, ours, theirs = join(keys, other, [*layout.labels, "patient", _SPLIT], shared)
    rows.cohort = rows.cohort.join(values)
    for what, chosen in ours.items():
        rows.count(what, chosen)
    patient = layout.patient and find_column(second, layout.patient)
    for what, chosen in theirs.items():
        rows.count(what, chosen, as_text(second[patient]) if patient else pd.Series(np.nan, second.index))
    if "patient" in readers:
        rows.leave_out(
            "Rows left out because the second table gives them no patient", rows.cohort["patient"].isna()
        )


def _refuse_if_absent(table: pd.DataFrame, name: str, layout: Layout) -> None:
    if _has(table, [name]):
        return
    if name in layout.scores:
        raise InputError(
            f"Column {name!r} cannot be both score and label. Name the score column with --score, or "
            "give the table that holds the labels with --demographics."
        )
    raise InputError(
        f"The table has no column {name!r}. {suggest(name, table.columns)} "
        "If it is in a second table, give that with --demographics."
    )


def _refuse_stacked(table: pd.DataFrame, rows: ScoredRows, layout: Layout) -> None:
    keys = [rows.cohort["patient"], *(table[name] for name in exam_columns(table))]
    grouped = {
        find_column(table, name)
        for spec in (*layout.groups, *layout.adjusters)
        for name in source_columns(spec)
    }
    labels = [find_column(table, label) for label in layout.labels]
    spare = table.loc[:, ~table.columns.isin(labels)]
    repeating = [key for key in keys if key.duplicated().any()]
    refuse_stacked(spare, repeating, rows.cohort[layout.labels[0]], {name for name in grouped if name})


def _settle_uncertain(rows: ScoredRows, layout: Layout) -> None:
    uncertain = (rows.cohort[layout.labels] == -1).any(axis=1)
    account = rows.leave_out if layout.uncertain == "drop" else rows.count
    account(f"Rows with an uncertain label (−1), {_UNCERTAIN[layout.uncertain]} (see --uncertain)", uncertain)
    for label in layout.labels:
        rows.cohort[label] = settle_uncertain(rows.cohort[label], layout.uncertain)
