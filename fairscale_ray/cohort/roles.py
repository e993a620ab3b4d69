"""What a column of an unknown table is, by its name and its values."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from fairscale_ray.cohort.classes import names_classes
from fairscale_ray.cohort.settings import OWN_COLUMNS
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import name_words
from fairscale_ray.common.listed import Listed
from fairscale_ray.common.tables import MOST_LABELS, as_labels, as_text, find_column, loose

MOST_GROUPS_OFFERED, MOST_FINDINGS = 15, 14
_NAMES = {
    "path": ("path", "image path", "file path", "file name", "file", "image"),
    "patient": ("patient", "patient id", "subject id", "subject", "mrn", "participant id"),
    "sex": ("sex", "gender", "m/f"),
    "age": ("age",),
    "race": ("race",),
    "ethnicity": ("ethnicity",),
    "skin_type": ("skin type", "skin tone", "fitzpatrick scale"),
}
# Failing those, a name with such words.
_WORDS: dict[str, Callable[[set[str]], bool]] = {
    "sex": lambda words: bool(words & {"sex", "gender"}),
    "age": lambda words: "age" in words and not words & {"gestational", "bone"},
    "skin_type": lambda words: bool(words & {"fitzpatrick", "fitspatrick", "fst"}),
}
_DIAGNOSES = {"dx", "diagnosis", "diagnostic", "label", "labels", "class", "disease", "finding", "findings"}
_OUTCOMES = {"target", "label", "malignant", "malignancy"}


def named_roles(table: pd.DataFrame) -> dict[str, str]:
    """The study's name, then the table's."""
    roles = {}
    for role, names in _NAMES.items():
        worded = (column for column in table if role in _WORDS and _WORDS[role](name_words(column)))
        if column := find_column(table, *names) or next(worded, None):
            roles[role] = column
    return roles


def label_settings(table: pd.DataFrame, taken: Iterable[str], prefer_flags: bool) -> dict[str, Any]:
    """A column that is named as the outcome comes before others of 0 and 1, which may be symptoms or history."""
    free = [
        name
        for name in table.columns.difference(list(taken), sort=False)
        if name and name.lower() not in OWN_COLUMNS
    ]
    flags = [name for name in free if _is_flag(table[name])]
    if flags and prefer_flags:
        return {"labels": flags}
    if outcomes := [name for name in flags if loose(name) in _OUTCOMES]:
        return {"labels": outcomes[:1]}
    named = [name for name in free if name not in flags and _is_diagnosis(name) and table[name].nunique() > 1]
    for name in sorted(named, key=lambda name: table[name].nunique()):
        if as_text(table[name]).str.contains(r"\||^\[.*\]$").any():
            return {"list_column": name, "labels": _commonest(Listed.of(table[name]))}
        if table[name].nunique() <= min(MOST_LABELS, len(table) // 2):
            return {"class_column": name}
    return {"labels": flags} if flags else {}


def could_group_by(table: pd.DataFrame) -> list[str]:
    return [
        name
        for name in table
        if name.lower() not in OWN_COLUMNS and 2 <= table[name].nunique() <= MOST_GROUPS_OFFERED
    ]


def patient_candidates(table: pd.DataFrame, path: str | None) -> list[str]:
    return [
        name
        for name in table
        if name != path and "id" in name_words(name) and table[name].nunique() > MOST_GROUPS_OFFERED
    ]


def whole_numbers(cells: pd.Series) -> dict[str, str]:
    """So that a group is called 3, and not 3.0."""
    values = as_text(cells).dropna().drop_duplicates().sort_values()
    return {value: value.removesuffix(".0") for value in values[values.str.fullmatch(r"\d+\.0")]}


def _is_diagnosis(name: str) -> bool:
    """`three_partition_label` and `diagnosis_1`, but not `dx_type`."""
    words = name_words(name)
    return bool(words & _DIAGNOSES) and not words & {"type", "method", "confirm", "id", "keywords", "date"}


def _commonest(listed: Listed) -> list[str]:
    times = Counter(
        key for code in listed.codes for key in listed.lists[code] or () if key in listed.spellings
    )
    return [
        listed.spellings[key] for key in sorted(times, key=lambda key: (-times[key], key))[:MOST_FINDINGS]
    ]


def _is_flag(cells: pd.Series) -> bool:
    try:
        return not names_classes(cells) and as_labels(cells).nunique() > 1
    except InputError:
        return False
