"""The user's tables, each recoded and with a row per image."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import source_columns
from fairscale_ray.common.listed import item_key, recoded
from fairscale_ray.common.tables import (
    MOST_LABELS,
    Source,
    as_text,
    find_column,
    loose,
    read_table,
    refuse_cells,
)
from fairscale_ray.exports.cells import as_scores
from fairscale_ray.exports.joining import exam_columns
from fairscale_ray.exports.pooling import split_column
from fairscale_ray.exports.protocol import Protocol

MOST_TABLES = 8
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


@dataclass
class Sheet:
    name: str
    """Such as `second table`. A file's own name might identify patients."""
    frame: pd.DataFrame
    on: str | None = None
    is_events: bool = False


def read_sheets(source: Source, protocol: Protocol) -> tuple[list[Sheet], Protocol]:
    """With `finding`, the protocol that comes back names the widened columns by patterns."""
    if len(protocol.demographics) >= MOST_TABLES:
        raise InputError(
            f"There are {len(protocol.demographics):,} tables to join; the most is {MOST_TABLES - 1}."
        )
    likely = [*protocol.label, *protocol.score, *_other_columns(protocol), *filter(None, [protocol.finding])]
    sources = dict(zip(_ORDINALS, [source, *protocol.demographics], strict=False))
    if protocol.events is not None:
        sources["events"] = protocol.events
    sheets = [
        Sheet(f"{name} table", read_table(each, (), protocol.encoding, likely), is_events=name == "events")
        for name, each in sources.items()
    ]
    if sheets[0].frame.empty:
        raise InputError("The table has a header but no rows.")
    _share_out_keys(sheets[1:], protocol.on)
    for name, words in protocol.recode.items():
        holders = [(sheet.frame, found) for sheet in sheets if (found := find_column(sheet.frame, name))]
        if not holders:
            raise InputError(
                f"`recode` names a column that no table has: {name!r}. {suggest(name, columns_of(sheets))}"
            )
        for frame, found in holders:
            frame[found] = recoded(frame[found], words)
    protocol = _with_whole_names(protocol, columns_of(sheets))
    if protocol.finding:
        protocol = _widen_all(sheets, protocol, protocol.finding, _other_columns(protocol))
    return sheets, protocol


def columns_of(sheets: Sequence[Sheet]) -> list[str]:
    return [name for sheet in sheets for name in sheet.frame.columns]


def _other_columns(protocol: Protocol) -> list[str]:
    """Those that are read besides scores and labels."""
    specs = (*protocol.group, *protocol.adjust_for, *protocol.search)
    ids = (protocol.patient, protocol.exam, protocol.date, protocol.birth_date)
    keys = (name for on in protocol.on for name in on.split("=", 1))
    return [
        *(name for spec in specs for name in source_columns(spec)),
        *filter(None, ids),
        *keys,
        *protocol.drop,
    ]


def _with_whole_names(protocol: Protocol, columns: list[str]) -> Protocol:
    """A column called `PID:8` is not the column `PID`, in bands."""
    known = set(map(loose, columns))

    def marked(spec: str) -> str:
        return "*".join(
            f"{part}:" if ":" in part and loose(part) in known else part for part in spec.split("*")
        )

    options = ("group", "adjust_for", "search")
    return protocol.changed(**{name: tuple(map(marked, getattr(protocol, name))) for name in options})


def _share_out_keys(sheets: list[Sheet], keys: Sequence[str]) -> None:
    """One key for each table in turn or, of fewer keys, the first that the table has."""
    for at, sheet in enumerate(sheets):
        fitting = (on for on in keys if find_column(sheet.frame, on.split("=", 1)[-1]))
        sheet.on = keys[at] if len(keys) == len(sheets) else next(fitting, None)
    if sheets and (unused := [on for on in keys if on not in {sheet.on for sheet in sheets}]):
        raise InputError(
            f"--on {unused[0]} fits none of the tables to join. Give --on once for each, in their order."
        )


def _widen_all(sheets: list[Sheet], protocol: Protocol, finding: str, others: list[str]) -> Protocol:
    first = sheets[0].frame
    if not protocol.score:
        raise InputError("--finding needs --score, the one column that holds the scores for every finding.")
    for name in (finding, *protocol.score):
        if not find_column(first, name):
            raise InputError(f"The table has no column {name!r}. {suggest(name, first.columns)}")
    widened = set()
    for sheet in sheets:
        if column := find_column(sheet.frame, finding):
            labels = [name for name in protocol.label if find_column(sheet.frame, name) not in (None, column)]
            scores = list(protocol.score) if sheet is sheets[0] else []
            if scores or labels:
                sheet.frame = _widened(sheet.frame, column, scores, labels, others)
                widened.update(labels)
    return protocol.changed(
        score=tuple(f"{name}: *" for name in protocol.score),
        label=tuple(f"{name}: *" if name in widened else name for name in protocol.label),
    )


def _widened(
    table: pd.DataFrame, finding: str, scores: list[str], labels: list[str], others: list[str]
) -> pd.DataFrame:
    """A row per image, with a column such as `score: Effusion` for each finding.

    Rows are put side by side only if they agree on every id and on all that the audit reads. So even with no id of
    the image, each finding gets just the result that it would get alone.
    """
    values = {name: table[find_column(table, name)] for name in (*scores, *labels)}
    names = as_text(table[finding])
    spellings = names.dropna().drop_duplicates()
    if len(spellings) > 10 * MOST_LABELS:
        raise InputError(f"Column {finding!r} names {len(spellings):,} findings; the most is {MOST_LABELS}.")
    names = names.map(
        dict(zip(spellings, spellings.groupby(spellings.map(item_key)).transform("first"), strict=True))
    )
    if names.isna().any():  # an image that was not processed may have one row, with no finding
        for name, cells in values.items():
            stated = (as_scores(cells).values if name in scores else as_text(cells)).notna()
            refuse_cells(cells, names.isna() & stated, f"belongs to no {finding!r}. Fill that column in")

    splits = split_column(table)
    keys = {
        *exam_columns(table),
        *(find_column(table, name) for name in others),
        getattr(splits, "name", None),
    }
    ids = [table[name] for name in table.columns if name in keys]
    same = table.groupby(ids, dropna=False, sort=False).ngroup() if ids else pd.Series(0, table.index)
    turn = table.groupby([same, names.fillna("")], sort=False).cumcount()
    image = table.groupby([same, turn], sort=False).ngroup().to_numpy()

    rest = table.drop(columns=[finding, *(cells.name for cells in values.values())])
    wide = rest[~pd.Series(image).duplicated().to_numpy()].reset_index(drop=True)
    again = wide.take(image).set_axis(rest.index)
    columns = [wide.loc[:, ((again == rest) | (again.isna() & rest.isna())).all().to_numpy()]]
    for each, rows in names.groupby(names, sort=False).indices.items():
        columns += [
            cells.iloc[rows].set_axis(image[rows]).rename(f"{name}: {each}") for name, cells in values.items()
        ]
    return pd.concat(columns, axis=1)
