"""From a user's table of scores, and perhaps a second table, to the cohort that the engine takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from fairscale_ray.auditing.joining import join
from fairscale_ray.errors import InputError, suggest
from fairscale_ray.groups import assign_groups, attribute_name, source_columns
from fairscale_ray.tables import Source, as_labels, as_numbers, as_text, find_column, read_table


@dataclass(frozen=True)
class Layout:
    """Which columns hold what. Scores are in the first table; the rest may be in either."""

    labels: list[str]
    scores: list[str]
    groups: list[str]
    patient: str | None
    second: Source | None
    on: str | None


@dataclass(frozen=True)
class ScoredRows:
    cohort: pd.DataFrame
    scores: np.ndarray
    """[row, score column]"""
    notes: list[str]


def read_rows(source: Source, layout: Layout) -> ScoredRows:
    table = read_table(source, layout.scores)
    if table.empty:
        raise InputError("The table has a header but no rows.")
    scores = np.column_stack([as_numbers(table[name]) for name in layout.scores])
    for name, column in zip(layout.scores, scores.T, strict=True):
        if np.isnan(column).all():
            raise InputError(f"Column {name!r} holds no scores. Name another with --score.")
    # A label named as a score column, as in the output of `predict`, is then found in the second table.
    table = table.drop(columns=layout.scores)
    readers = _readers(layout)
    elsewhere = {name: sources for name, (sources, _) in readers.items() if not _has(table, sources)}
    cohort = pd.DataFrame(
        {name: read(table) for name, (_, read) in readers.items() if name not in elsewhere}, index=table.index
    )
    notes: list[str] = []
    if elsewhere:
        ids, other_ids, second = _second_table(
            table, layout, [c for sources in elsewhere.values() for c in sources]
        )
        extra, notes = join(
            ids, other_ids, pd.DataFrame({name: readers[name][1](second) for name in elsewhere})
        )
        cohort = cohort.join(extra)
    if layout.patient is None:
        cohort["patient"] = np.arange(len(cohort))
    elif "patient" in elsewhere and not (known := cohort["patient"].notna().to_numpy()).all():
        notes.append(f"Rows left out because the second table gives them no patient: {(~known).sum():,}.")
        cohort, scores = cohort[known], scores[known]
    for label in layout.labels:
        if cohort[label].isna().all():
            raise InputError(f"Column {label!r} holds no labels. Name another with --label.")
    return ScoredRows(cohort, scores, notes)


def _readers(layout: Layout) -> dict[str, tuple[list[str], Callable[[pd.DataFrame], pd.Series]]]:
    """For each column of the cohort, the columns it is made from and how."""

    def read(convert: Callable[[pd.Series], pd.Series], name: str, table: pd.DataFrame) -> pd.Series:
        return convert(table[find_column(table, name)])

    readers: list[tuple[str, list[str], Callable[[pd.DataFrame], pd.Series]]] = [
        *((label, [label], partial(read, as_labels, label)) for label in layout.labels),
        *(
            (attribute_name(spec), source_columns(spec), partial(assign_groups, spec=spec))
            for spec in layout.groups
        ),
    ]
    names = ["patient", *(name for name, _, _ in readers)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{twice[0]!r} is given two roles or two sets of bands. Give it one.")
    if layout.patient is not None:
        readers.append(("patient", [layout.patient], partial(read, as_text, layout.patient)))
    return {name: (sources, reader) for name, sources, reader in readers}


def _has(table: pd.DataFrame, names: list[str]) -> bool:
    return all(find_column(table, name) for name in names)


def _second_table(
    table: pd.DataFrame, layout: Layout, needed: list[str]
) -> tuple[pd.Series, pd.Series, pd.DataFrame]:
    """The ids of both tables, and the second table."""
    if layout.second is None:
        name = next(name for name in needed if not _has(table, [name]))
        if name in layout.scores:
            raise InputError(
                f"Column {name!r} cannot be both score and label. Name the score column with --score, or "
                "give the table that holds the labels with --demographics."
            )
        raise InputError(
            f"The table has no column {name!r}. {suggest(name, table.columns)} "
            "If it is in a second table, give that with --demographics."
        )
    second = read_table(layout.second, list(dict.fromkeys(needed)))
    keys = [layout.on] if layout.on else ["path", *filter(None, [layout.patient])]
    for key in keys:
        ours, _, theirs = key.partition("=")
        our_column, their_column = find_column(table, ours), find_column(second, theirs or ours)
        if our_column and their_column:
            return as_text(table[our_column]), as_text(second[their_column]), second
    raise InputError(
        f"The two tables do not both have {' or '.join(map(repr, keys))}. Name the column that they share "
        "with --on, or with --on FIRST=SECOND if its names differ."
    )
