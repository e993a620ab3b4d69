"""Which column holds each finding's labels, and which each model's scores for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache

import pandas as pd

from fairscale_ray.common.errors import InputError, some, suggest
from fairscale_ray.common.groups import name_words
from fairscale_ray.common.listed import Listed, item_key
from fairscale_ray.common.tables import MOST_LABELS, as_labels, as_numbers, as_text, find_column
from fairscale_ray.exports.protocol import Protocol
from fairscale_ray.exports.sheets import Sheet, columns_of

ONE_MODEL = "model"
_TRUTH_WORDS = {
    "label", "labels", "finding", "findings", "diagnosis", "diagnoses", "dx", "truth", "gt", "class", "pathology",
}  # fmt: skip
_MODEL_WORDS = {
    "pred",
    "predicted",
    "prediction",
    "predictions",
    "model",
    "ai",
    "output",
    "top",
    "vendor",
    "cad",
}
_MOST_LISTS = 20_000  # distinct cells; more is free text or an id


@dataclass(frozen=True)
class Cells:
    """Where one finding's labels or scores lie."""

    sheet: int
    column: str | None
    """None where every row of the events table is a case."""
    items: tuple[str, ...] = ()
    """The column names classes or lists findings, and these are the positive ones."""

    def __str__(self) -> str:
        return f"{self.column}={'|'.join(self.items)}" if self.items else str(self.column)


@dataclass
class Pairing:
    labels: dict[str, Cells | None]
    """Per finding. None if no labels were asked for."""
    models: dict[str, list[Cells]]
    """In the order of `labels`."""
    remarks: list[str] = field(default_factory=list)


def refuse_too_many(findings: int) -> None:
    if findings > MOST_LABELS:
        raise InputError(f"There are {findings:,} labels; the most is {MOST_LABELS}. Take them in parts.")


class Pairer:
    def __init__(self, sheets: list[Sheet], protocol: Protocol) -> None:
        self.sheets, self.protocol, self.first = sheets, protocol, sheets[0].frame
        self.taken: set[str | None] = set()
        """The first table's score columns. A label of the same name, as after `predict`, lies in another table."""
        self.remarks: list[str] = []
        self.listed = cache(lambda sheet, column: Listed.of(sheets[sheet].frame[column]))

    def pair(self) -> Pairing:
        labels = list(self.protocol.label) or ["*"] * self.sheets[-1].is_events
        scores = list(self.protocol.score) or ["*" if self._is_pattern(name) else name for name in labels]
        if not scores:
            raise InputError("Name the column of scores with --score, and of true labels with --label.")
        patterns = [self._is_pattern(name) for name in scores]
        if any(patterns) and not all(patterns):
            raise InputError("Give every --score as a pattern with a *, or none.")
        pairing = self._by_pattern(labels, scores) if any(patterns) else self._by_name(labels, scores)
        refuse_too_many(len(pairing.labels))
        return pairing

    def _is_pattern(self, name: str) -> bool:
        if name.count("*") > 1 and name not in columns_of(self.sheets):
            raise InputError(f"The pattern {name!r} has more than one *. Give one pattern for each model.")
        return "*" in name and name not in columns_of(self.sheets)

    def _by_name(self, labels: list[str], scores: list[str]) -> Pairing:
        if labels == ["*"] and len(scores) == 1 and self.sheets[-1].is_events:
            labels = list(self.protocol.findings) or scores
        elif self.protocol.findings or any(map(self._is_pattern, labels)):
            raise InputError(
                "--findings and a pattern of labels each need a pattern of scores, such as --score 'p_*'."
            )
        distinct = list(dict.fromkeys(labels)) or scores
        if len(set(scores)) < len(scores) or len(distinct) not in (1, len(scores)):
            raise InputError(
                f"{len(labels)} labels and {len(scores)} scores do not pair up. Give each label its own score "
                "column, one label and several scores to compare models, or a pattern of scores for each model."
            )
        self.taken = set()
        cells = [self._score(name) for name in scores]
        self.taken = {each.column for each in cells}
        found = {
            self._name(spec): self._required(spec, len(distinct) == 1) if labels else None
            for spec in distinct
        }
        if len(found) < len(distinct):
            raise InputError(
                f"Two of the labels {some(distinct)} name the same finding. Audit one at a time."
            )
        if len(distinct) > 1:
            return Pairing(found, {ONE_MODEL: cells}, self.remarks)
        return Pairing(found, {name: [each] for name, each in zip(scores, cells, strict=True)}, self.remarks)

    def _by_pattern(self, labels: list[str], patterns: list[str]) -> Pairing:
        matches = self._matches(patterns)
        self.taken = {each.column for found in matches.values() for each in found.values()}
        scored, wanted = matches[patterns[0]], list(self.protocol.findings)
        template = "*"
        if len(labels) == 1 and self._is_unfilled(labels[0]):
            self.remarks.append(f"The column {labels[0]!r} has no labels yet.")
            labels = []
        elif len(labels) == 1 and self._is_pattern(labels[0]):
            template = labels[0]
        elif len(labels) > 1 or (labels and _spelt(labels[0], scored)):
            wanted = labels
        elif labels and len(patterns) == 1 and self._is_binary(labels[0], scored):
            return self._by_name(labels, list(map(str, scored.values())))
        elif labels:
            template = f"{labels[0]}=*"
        names = [self._scored_as(name, scored, patterns[0]) for name in wanted] or list(scored)
        refuse_too_many(len(names))
        found: dict[str, Cells | None] = dict.fromkeys(names)
        if labels:
            found = self._labels_for(names, template, required=bool(wanted))
        models = {
            _model_name(pattern, len(patterns)): [own[self._scored_as(name, own, pattern)] for name in found]
            for pattern, own in matches.items()
        }
        if len(models) < len(patterns):
            raise InputError(f"The patterns {some(patterns)} give two models one name. Rename one's columns.")
        later = {name for pattern in patterns[1:] for name in matches[pattern] if not _spelt(name, scored)}
        if later and not wanted:
            self.remarks.append(
                f"Not audited, since the first model has no scores for it: {some(sorted(later), 30)}."
            )
        return Pairing(found, models, self.remarks)

    def _matches(self, patterns: list[str]) -> dict[str, dict[str, Cells]]:
        """Per pattern, what its * matches. A column that two match belongs to the longer."""
        others = [name for name in self.protocol.label if name != "*" and name not in patterns]
        free = [
            name
            for name in self.first.columns
            if name not in {find_column(self.first, each) for each in others}
        ]
        longer_labels = [name for name in others if "*" in name and len(name) > min(map(len, patterns))]
        matches: dict[str, dict[str, Cells]] = {}
        for pattern in sorted([*patterns, *longer_labels], key=len, reverse=True):
            column = pattern.endswith("=*") and find_column(self.first, pattern[:-2])
            if column:
                matches[pattern] = {
                    name: Cells(0, column, (name,)) for name in self.listed(0, column).spellings.values()
                }
                continue
            found = _matching(pattern, free)
            if pattern == "*":
                found = {name: each for name, each in found.items() if _has_fractions(self.first[each])}
            matches[pattern] = {name: Cells(0, each) for name, each in found.items()}
            free = [name for name in free if name not in found.values()]
        for pattern in patterns:
            if not matches[pattern]:
                raise InputError(
                    f"No column of scores matches {pattern!r}. The table has {some(self.first.columns, 30)}."
                )
        return {pattern: matches[pattern] for pattern in patterns}

    def _labels_for(self, names: list[str], template: str, required: bool) -> dict[str, Cells | None]:
        specs = {name: template.replace("*", name) for name in names}
        only = len(names) == 1
        found = {
            name: self._required(spec, only) if required else self._label(spec, only)
            for name, spec in specs.items()
        }
        lacking = [name for name, cells in found.items() if cells is None]
        if len(lacking) == len(names):
            self._required(specs[names[0]], only)
        if lacking:
            self._refuse_misspelt(lacking, names, template, [cells for cells in found.values() if cells])
            self.remarks.append(
                f"Not audited, since there are scores but no labels or no cases: {some(lacking, 30)}."
            )
        return {name: cells for name, cells in found.items() if cells}

    def _refuse_misspelt(
        self, lacking: list[str], names: list[str], template: str, found: list[Cells]
    ) -> None:
        offered = list(
            _matching(template, [name for name in columns_of(self.sheets) if name not in self.taken])
        )
        for cells in found:
            offered += self.listed(cells.sheet, cells.column).spellings.values() if cells.items else []
        spare = {item_key(name): name for name in offered if not _spelt(name, names)}
        for name in lacking:
            key = item_key(name)
            alike = [each for each in spare if min(len(key), len(each)) > 3 and (key in each or each in key)]
            if near := get_close_matches(key, spare, 1, 0.8) or alike:
                raise InputError(
                    f"There are scores for {name!r} and labels for {spare[near[0]]!r}. Spell them alike (a protocol's "
                    "`recode` renames values), or name the findings to audit with --findings."
                )

    def _scored_as(self, name: str, scored: dict[str, Cells], pattern: str) -> str:
        if own := _spelt(name, scored):
            return own
        raise InputError(
            f"{pattern!r} has no scores for {name!r}. {suggest(name, scored)} --findings names those to audit."
        )

    def _score(self, spec: str) -> Cells:
        if cells := self._named(spec, [0]):
            return cells
        raise InputError(f"The table has no column {spec!r}. {suggest(spec, self.first.columns)}")

    def _name(self, spec: str) -> str:
        """`dx=melanoma` is the finding `melanoma`, but `birads=4|5` keeps its whole name."""
        item = spec.partition("=")[2].strip()
        is_word = spec not in columns_of(self.sheets) and "|" not in item and re.search(r"[^\W\d_]", item)
        return item if is_word else spec

    def _is_unfilled(self, label: str) -> bool:
        cells = self._named(label, self._label_sheets)
        return bool(cells and as_text(self.sheets[cells.sheet].frame[cells.column]).isna().all())

    def _is_binary(self, label: str, scored: dict[str, Cells]) -> bool:
        """If so, `--label y --score 'v*'` sets models side by side. Otherwise its values name the findings."""
        cells = self._required(label, only=True)
        if cells.items or cells.column is None:
            return True
        try:
            as_labels(self.sheets[cells.sheet].frame[cells.column])
        except InputError:
            return False
        return not all(map(self.listed(cells.sheet, cells.column).has, scored))

    def _required(self, spec: str, only: bool) -> Cells:
        if cells := self._label(spec, only):
            return cells
        if find_column(self.first, spec) in self.taken - {None}:
            raise InputError(
                f"Column {spec!r} cannot be both score and label. Name the score column with --score, or "
                "give the table that holds the labels with --demographics."
            )
        column, _, item = spec.partition("=")
        if item and (cells := self._named(column, self._label_sheets)):
            known = self.listed(cells.sheet, cells.column).spellings.values()
            raise InputError(f"Column {cells.column!r} never names {item!r}. {suggest(item, known)}")
        if self.sheets[-1].is_events:
            raise InputError(
                f"No row or column of the events table names {column!r}. With no labels yet, leave out --events."
            )
        raise InputError(
            f"The table has no column {column!r}. {suggest(column, columns_of(self.sheets))} If it is in a second "
            "table, give that with --demographics. With no labels yet, leave out --label."
        )

    @property
    def _label_sheets(self) -> Sequence[int]:
        return [len(self.sheets) - 1] if self.sheets[-1].is_events else range(len(self.sheets))

    def _label(self, spec: str, only: bool) -> Cells | None:
        """A column of that name, the class that `COL=NAME` names, or a column of findings that lists it."""
        if cells := self._named(spec, self._label_sheets):
            return cells
        listing = [
            Cells(at, column, (spec,))
            for at in self._label_sheets
            for column in self._columns_of_findings(at)
            if self.listed(at, column).has(spec)
        ]
        if len({cells.column for cells in listing}) > 1:
            raise InputError(
                f"{some(repr(cells.column) for cells in listing)} all list {spec!r}. Name the one that holds the "
                f"truth, as in --label '{listing[0].column}=*'."
            )
        if listing:
            self._remark(f"Labels are read from the column {listing[0].column!r}.")
            return listing[0]
        if only and self.sheets[-1].is_events and "=" not in spec and not self.protocol.finding:
            self._remark(f"Every row of the events table counts as a case of {spec}.")
            return Cells(len(self.sheets) - 1, None)
        return None

    def _named(self, spec: str, among: Sequence[int]) -> Cells | None:
        name, _, items = spec.partition("=")
        for at in among:
            frame = self.sheets[at].frame
            frame = frame.loc[:0, ~frame.columns.isin(list(self.taken))] if at == 0 else frame
            if column := find_column(frame, spec):
                return Cells(at, column)
            column = find_column(frame, name) if items else None
            if column and any(map(self.listed(at, column).has, items.split("|"))):
                return Cells(at, column, tuple(items.split("|")))
        return None

    def _columns_of_findings(self, at: int) -> list[str]:
        """Known by name, so that a column of the model's own answers is never taken for the truth."""
        sheet = self.sheets[at]
        return [
            name
            for name in sheet.frame.columns
            if (sheet.is_events or name_words(name) & _TRUTH_WORDS)
            and not name_words(name) & _MODEL_WORDS
            and (at > 0 or name not in self.taken)
            and not pd.api.types.is_numeric_dtype(sheet.frame[name])
            and sheet.frame[name].head(2 * _MOST_LISTS).nunique() <= _MOST_LISTS
        ]

    def _remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)


def _matching(pattern: str, columns: Sequence[str]) -> dict[str, str]:
    """What the * stands for in each column that fits, whatever its case and separators."""
    ends = (r"[\s_-]+".join(map(re.escape, re.split(r"[\s_-]+", end))) for end in pattern.split("*"))
    fits = re.compile("(.+?)".join(ends), re.IGNORECASE)
    found: dict[str, str] = {}
    keys: dict[str, str] = {}
    for column in columns:
        if match := fits.fullmatch(column):
            if (other := keys.setdefault(item_key(match[1]), column)) != column and pattern != "*":
                raise InputError(
                    f"{pattern!r} matches both {other!r} and {column!r} as one finding. Rename one."
                )
            found[match[1].strip()] = column
    return found


def _spelt(name: str, names: Sequence[str] | dict[str, Cells]) -> str | None:
    return next((each for each in names if item_key(each) == item_key(name)), None)


def _model_name(pattern: str, models: int) -> str:
    return (re.sub(r"[\s_:=-]*\*[\s_-]*", " ", pattern).strip() or ONE_MODEL) if models > 1 else ONE_MODEL


def _has_fractions(cells: pd.Series) -> bool:
    try:
        return bool((as_numbers(cells.head(1000)) % 1 > 0).any())
    except InputError:
        return False
