"""From a user's table of scores, and any tables to join to it, to the cohort that the engine takes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.auditing.case_mix import case_mix_name, case_mix_values
from fairscale_ray.auditing.metrics import MISSING
from fairscale_ray.common.dates import as_dates, completed_years
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import assign_groups, attribute_name, cross, group_named, source_columns
from fairscale_ray.common.listed import Listed
from fairscale_ray.common.tables import (
    Source,
    as_ids,
    as_labels,
    as_patients,
    as_text,
    find_column,
    loose,
    settle_uncertain,
)
from fairscale_ray.exports.cells import ReadScores, as_scores
from fairscale_ray.exports.joining import (
    Ids,
    Keys,
    exam_columns,
    field_name,
    join,
    join_events,
    refuse_shared_events,
)
from fairscale_ray.exports.pairing import Cells, Pairer, Pairing, refuse_too_many
from fairscale_ray.exports.pooling import refuse_stacked, split_column
from fairscale_ray.exports.protocol import Protocol
from fairscale_ray.exports.rows import DATE, EXAM, ScoredRows, part_name
from fairscale_ray.exports.sheets import Sheet, columns_of, read_sheets

_SPLIT, _BORN = field_name("role", "split"), field_name("role", "birth date")
_FROM_DATES = -1  # in place of a table, for the age that two dates give
_UNCERTAIN = {
    "negative": "counted as negative",
    "positive": "counted as positive",
    "missing": "left out for that label",
    "drop": "left out for every label",
}


class _Field(NamedTuple):
    """One column of the cohort: the table that it comes from, and how it is read there."""

    sheet: int
    read: Callable[[pd.DataFrame], pd.Series]


def read_rows(source: Source, protocol: Protocol, usual_split: str | None = "test") -> ScoredRows:
    """Of a table with several splits, only the protocol's is read, or else `usual_split`, or with None every row."""
    if usual_split and (protocol.patient is None) != protocol.one_row_per_patient:
        raise InputError(
            "Give either --patient, the column of patient ids, or --one-row-per-patient if no patient has "
            "two rows. Counting one patient's images as independent makes intervals too narrow."
        )
    refuse_too_many(len(set(protocol.label)))
    sheets, widened = read_sheets(source, protocol)
    pairer = Pairer(sheets, widened)
    pairing = pairer.pair()
    # From here on, the scores and labels are named as the user named them.
    protocol = widened.changed(score=protocol.score, label=protocol.label)
    return _Reader(sheets, protocol, pairing, pairer.listed, usual_split).read()


class _Reader:
    def __init__(
        self,
        sheets: list[Sheet],
        protocol: Protocol,
        pairing: Pairing,
        listed: Callable[[int, str | None], Listed],
        usual_split: str | None,
    ) -> None:
        self.sheets, self.protocol, self.pairing, self.listed = sheets, protocol, pairing, listed
        self.usual_split, self.labels = usual_split, list(pairing.labels)
        whole = sheets[0].frame
        scores = {str(cells): self._scores(cells) for each in pairing.models.values() for cells in each}
        self.rows = ScoredRows(
            protocol,
            whole,
            pd.DataFrame(index=whole.index),
            pd.DataFrame({name: each.values for name, each in scores.items()}),
            self.labels,
            {name: list(map(str, each)) for name, each in pairing.models.items()},
            {name: each.known for name, each in scores.items()},
            labelled=any(pairing.labels.values()),
            remarks=pairing.remarks,
        )
        self.worded = pd.concat([each.worded for each in scores.values()], axis=1).any(axis=1)
        self.ids = whole.drop(
            columns=list({cells.column for each in pairing.models.values() for cells in each})
        )
        """The first table but for its scores, and then the ids that other tables bring."""
        sheets[0].frame = self.ids

    def read(self) -> ScoredRows:
        rows, protocol, fields = self.rows, self.protocol, self._fields()
        rows.cohort = _read(fields, 0, self.ids)
        if protocol.patient is None:
            rows.cohort["patient"] = (
                rows.cohort[EXAM].fillna(self.ids.index.to_series()) if protocol.exam else self.ids.index
            )
        has_split = self._keep_split(self._splits(self.ids))
        for at in range(1, len(self.sheets)):
            self._join(at, _read(fields, at, self.sheets[at].frame), with_split=not has_split)
            if _SPLIT in rows.cohort:
                has_split = self._keep_split(rows.cohort.pop(_SPLIT))
        if protocol.split and not has_split:
            raise InputError("--split needs a column that names each row's split, and no table has one.")
        if protocol.birth_date:
            ages = completed_years(rows.cohort.pop(_BORN), rows.cohort[DATE]).to_frame("age")
            rows.cohort = rows.cohort.join(_read(fields, _FROM_DATES, ages))
        for spec in (*protocol.group, *protocol.search):
            rows.cohort[attribute_name(spec)] = cross(
                [rows.cohort[part_name(part)] for part in self._parts(spec)]
            )
        self._refuse_stacked()
        self._choose_rows()
        self._settle_labels()
        rows.count(
            "Rows with a score in words or as a bound, placed just beyond the numbers",
            self.worded[rows.cohort.index],
        )
        for name in rows.scores.columns[rows.scores.isna().all()] if self.usual_split else ():
            raise InputError(f"Column {name!r} holds no scores. Name another with --score.")
        if protocol.exam:
            rows.merge_exams(protocol.exam_score)
        return rows

    def _scores(self, cells: Cells) -> ReadScores:
        column = self.sheets[0].frame[cells.column]
        if cells.items:
            return as_scores(self.listed(0, cells.column).labels(cells.items, self.labels))
        return as_scores(column)

    def _fields(self) -> dict[str, _Field]:
        protocol = self.protocol
        names = ["patient", *self.labels, *protocol.attributes, *map(attribute_name, protocol.search)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{twice[0]!r} is given two roles or two sets of bands. Give it one.")
        fields = {
            label: _Field(cells.sheet, partial(self._labels, cells))
            for label, cells in self.pairing.labels.items()
            if cells
        }
        dropped = [name for name in protocol.drop if not self._attribute(name)]
        for spec in (*protocol.group, *protocol.search, *(f"{name}:" for name in dropped)):
            for part in self._parts(spec):
                fields[part_name(part)] = _Field(
                    self._sheet_with(attribute_name(part)), partial(assign_groups, spec=part)
                )
        for spec in protocol.adjust_for:
            fields[case_mix_name(spec)] = _Field(
                self._sheet_with(*source_columns(spec)), partial(case_mix_values, spec=spec)
            )
        for name, column, convert in (
            ("patient", protocol.patient, as_patients),
            (EXAM, protocol.exam, as_ids),
            (DATE, protocol.date, partial(as_dates, order=protocol.date_order)),
            (_BORN, protocol.birth_date, partial(as_dates, order=protocol.date_order, births=True)),
        ):
            if column:
                fields[name] = _Field(self._sheet_with(column), partial(_converted, convert, column))
        if protocol.patient is None and EXAM in fields and fields[EXAM].sheet:
            raise InputError(
                "With --one-row-per-patient, the column that --exam names must be in the first table."
            )
        return fields

    def _parts(self, spec: str) -> list[str]:
        """An intersection's parts may lie in different tables, unless one has it ready made."""
        return [spec] if attribute_name(spec) in columns_of(self.sheets) else spec.split("*")

    def _attribute(self, name: str) -> str | None:
        return next((each for each in self.protocol.attributes if loose(each) == loose(name)), None)

    def _sheet_with(self, *names: str) -> int:
        """Never the events table, which would describe only the positives."""
        if self.protocol.birth_date and list(map(loose, names)) == ["age"]:
            return _FROM_DATES
        for at, sheet in enumerate(self.sheets):
            if not sheet.is_events and all(find_column(sheet.frame, name) for name in names):
                return at
        columns = columns_of([sheet for sheet in self.sheets if not sheet.is_events])
        absent = [name for name in names if loose(name) not in map(loose, columns)]
        if not absent:
            raise InputError(f"To adjust for {'*'.join(names)}, give --adjust-for once for each column.")
        mend = "If it is in a second table, give that with --demographics."
        if loose(absent[0]) == "age":
            mend += " --birth-date and --date work it out from dates."
        raise InputError(f"The table has no column {absent[0]!r}. {suggest(absent[0], columns)} {mend}")

    def _labels(self, cells: Cells, frame: pd.DataFrame) -> pd.Series:
        if cells.column is None:
            return pd.Series(1.0, frame.index)
        is_events = self.sheets[cells.sheet].is_events
        if cells.items:
            listed = self.listed(cells.sheet, cells.column)
            if not (self.protocol.blank or is_events) and listed.blanks_may_mean_none():
                raise InputError(
                    f"Column {cells.column!r} lists findings, and a blank could mean none or not read. Say which, "
                    "with --blank negative or --blank missing."
                )
            labels = listed.labels(cells.items, self.labels)
        else:
            try:
                labels = as_labels(frame[cells.column])
            except InputError as error:
                raise InputError(
                    f"{error} If it names classes, give --label '{cells.column}=NAME', or a pattern of scores."
                ) from None
        if self.protocol.blank == "negative":
            return labels.mask(as_text(frame[cells.column]).isna(), 0)
        return labels

    def _splits(self, table: pd.DataFrame) -> pd.Series | None:
        """None also where every attribute is divided by split, so that no group pools them."""
        splits = split_column(table) if self.usual_split else None
        if splits is None or self.protocol.split or not self.protocol.group:
            return splits
        divided = (
            splits.name in (find_column(table, name) for name in source_columns(spec))
            for spec in self.protocol.group
        )
        return None if all(divided) else splits

    def _keep_split(self, splits: pd.Series | None) -> bool:
        if splits is not None:
            self.rows.keep_split(splits, self.protocol.split, str(self.usual_split))
        return splits is not None

    def _join(self, at: int, other: pd.DataFrame, with_split: bool) -> None:
        rows, protocol, sheet = self.rows, self.protocol, self.sheets[at]
        links = self._links(at)
        if not (len(other.columns) or len(links.columns) or (with_split and protocol.split)):
            rows.remarks.append(f"The {sheet.name} is not used: the tables before it have every column.")
            return
        if with_split and not sheet.is_events and (splits := self._splits(sheet.frame)) is not None:
            other[_SPLIT] = splits
        first = self.ids.loc[rows.cohort.index]
        has_labels = any(label in other for label in self.labels)
        keys = Keys.choose(
            first, sheet.frame, sheet.name, sheet.on, Ids(protocol.patient, protocol.exam), has_labels
        )
        if sheet.is_events:
            if not sheet.on:
                refuse_shared_events(keys, rows.cohort.get(EXAM))
            values, ours, theirs = join_events(keys, other)
        else:
            shared = [
                name for name in first.columns if name != keys.first.name and find_column(sheet.frame, name)
            ]
            values, linked, ours, theirs = join(keys, other, links, [*self.labels, "patient", _SPLIT], shared)
            self.ids = self.ids.join(linked)
        rows.cohort = rows.cohort.join(values)
        for what, chosen in ours.items():
            rows.count(what, chosen)
        patient = protocol.patient and find_column(sheet.frame, protocol.patient)
        for what, chosen in theirs.items():
            rows.count(
                what, chosen, as_text(sheet.frame[patient]) if patient else pd.Series(np.nan, chosen.index)
            )
        if "patient" in other:
            rows.leave_out(
                f"Rows left out because the {sheet.name} gives them no patient", rows.cohort["patient"].isna()
            )

    def _links(self, at: int) -> pd.DataFrame:
        """The ids in this table by which a later one may be joined."""
        frame, wanted = self.sheets[at].frame, []
        for later in self.sheets[at + 1 :]:
            usual = filter(None, [self.protocol.patient, self.protocol.exam, *exam_columns(frame)])
            wanted += (
                [later.on.split("=")[0]]
                if later.on
                else [name for name in usual if find_column(later.frame, name)]
            )
        found = (find_column(frame, name) for name in wanted if not find_column(self.ids, name))
        return pd.DataFrame({name: as_ids(frame[name]) for name in found if name}, frame.index)

    def _refuse_stacked(self) -> None:
        rows, protocol = self.rows, self.protocol
        table = self.sheets[0].frame.loc[rows.cohort.index]
        keys = [rows.cohort["patient"], *(table[name] for name in exam_columns(table))]
        specs = (*protocol.group, *protocol.adjust_for, *protocol.search)
        grouped = {find_column(table, name) for spec in specs for name in source_columns(spec)}
        labels = [cells.column for cells in self.pairing.labels.values() if cells and cells.sheet == 0]
        spare = table.loc[:, ~table.columns.isin(labels)]
        truth = rows.cohort[self.labels[0]] if rows.labelled else rows.scores.iloc[:, 0]
        refuse_stacked(
            spare, [key for key in keys if key.duplicated().any()], truth, {name for name in grouped if name}
        )

    def _choose_rows(self) -> None:
        rows, protocol = self.rows, self.protocol
        for column, words in protocol.drop.items():
            attribute = self._attribute(column)
            groups = rows.cohort[attribute or part_name(f"{column}:")].fillna(MISSING)
            names = [group_named(word, groups.unique()) for word in words]
            # Any other column's values might be ids.
            what = (
                f"{attribute} is {' or '.join(filter(None, names))}"
                if attribute
                else f"{column} is among those to drop"
            )
            rows.leave_out(
                f"Rows left out, and outside every verdict, because their {what}", groups.isin(names)
            )
            if None in names:
                which = repr(words[names.index(None)]) if attribute else "one of the values to drop"
                rows.remarks.append(f"No row has {which} as its {column}. Check its spelling in --drop.")
        if protocol.since:
            start = as_dates(pd.Series([protocol.since], name="--since"), protocol.date_order).item()
            rows.leave_out(
                f"Rows left out because they are not from {start:%d %B %Y} or later",
                ~(rows.cohort[DATE] >= start),
            )
        if rows.cohort.empty:
            raise InputError("No row is left to audit. Check --drop and --since.")

    def _settle_labels(self) -> None:
        rows, policy = self.rows, self.protocol.uncertain
        if not rows.labelled or rows.cohort[self.labels].isna().all(axis=None):
            rows.labelled, rows.cohort[self.labels] = False, np.nan
            return
        uncertain = (rows.cohort[self.labels] == -1).any(axis=1)
        account = rows.leave_out if policy == "drop" else rows.count
        account(f"Rows with an uncertain label (−1), {_UNCERTAIN[policy]} (see --uncertain)", uncertain)
        for label in self.labels:
            rows.cohort[label] = settle_uncertain(rows.cohort[label], policy)
            if rows.cohort[label].isna().all():
                raise InputError(
                    f"Column {label!r} holds no labels. Name another with --label, or the rest with --findings."
                )
        labels = rows.cohort[self.labels]
        if ((labels == 1).any(axis=1) | labels.isna().all(axis=1)).all() and labels.isna().all(axis=1).any():
            rows.remarks.append(
                "Every row with a label is positive for something, and the rest have none. If only positives are "
                "recorded, give their table with --events, or add --blank negative."
            )


def _read(fields: dict[str, _Field], sheet: int, frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {name: each.read(frame) for name, each in fields.items() if each.sheet == sheet}, frame.index
    )


def _converted(convert: Callable[[pd.Series], pd.Series], name: str, frame: pd.DataFrame) -> pd.Series:
    return convert(frame[find_column(frame, name)])
