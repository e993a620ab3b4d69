"""From a column as people fill it in to the names of demographic groups.

A spec is a column (`sex`), a column with band edges (`age:40,60,80`), or several joined by `*`.
"""

import math
import re
from itertools import pairwise

import numpy as np
import pandas as pd

from fairscale_ray.errors import InputError, suggest
from fairscale_ray.tables import MISSING_WORDS, as_numbers, as_text, find_column

AGE_EDGES = (40.0, 60.0, 80.0)
OLDEST_AGE = 125
_UNKNOWN = MISSING_WORDS | {"unknown", "unk", "missing", "not recorded", "not stated", "declined"}
_SEXES = {"f": "Female", "female": "Female", "woman": "Female", "m": "Male", "male": "Male", "man": "Male"}
_YEARS_PER_UNIT = {"y": 1.0, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}


def source_columns(spec: str) -> list[str]:
    return [part.partition(":")[0].strip() for part in spec.split("*")]


def attribute_name(spec: str) -> str:
    """`sex*age:50` is the attribute `sex*age`."""
    return "*".join(source_columns(spec))


def assign_groups(table: pd.DataFrame, spec: str) -> pd.Series:
    """Each row's group, NaN where it is missing. A column that already holds groups is left as it is."""
    name = attribute_name(spec)
    if "*" in name and name in table.columns:
        return as_text(table[name])
    first, *others = (_one_column(table, part) for part in spec.split("*"))
    for other in others:
        first = first + " × " + other
    return first.rename(name)


def group_order(groups: pd.Series) -> list[str]:
    """The distinct groups, with numbers by value: `<40`, `40-59`, `100+`."""

    def key(name: str) -> list[tuple[float, bool, str]]:
        pieces = re.findall(r"([<≤]?)((?:(?<!\w)-)?\d+(?:\.\d+)?)|([^\d<≤-]+)", name)
        return [(float(number or math.inf), not below, word.casefold()) for below, number, word in pieces]

    return sorted((str(name) for name in groups.dropna().unique()), key=lambda name: (key(name), name))


def spelling_key(names: pd.Series) -> pd.Series:
    """What spellings of one group share: they may differ in case, spacing or a closing full stop."""
    tidy = as_text(names).str.normalize("NFKC").str.replace(r"\s+", " ", regex=True)
    return tidy.str.casefold().str.rstrip(".")


def _one_column(table: pd.DataFrame, part: str) -> pd.Series:
    name, has_edges, listed = (piece.strip() for piece in part.partition(":"))
    column = find_column(table, name)
    if column is None:
        raise InputError(f"There is no column {name!r} to group by. {suggest(name, map(str, table.columns))}")
    codes, distinct = pd.factorize(table[column], use_na_sentinel=False)
    spellings = as_text(pd.Series(distinct)).str.normalize("NFKC").str.replace(r"\s+", " ", regex=True)
    spellings = spellings.mask(spellings.str.casefold().isin(_UNKNOWN))
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    is_age = "age" in words and not words & {"group", "band", "category", "decile"}
    edges = _edges(part, listed) if has_edges else AGE_EDGES if is_age else ()
    if edges and spellings.str.fullmatch(r"(?i)[+-]?[\d.,]+(e[+-]?\d+)? ?([ymwd][a-z]*)?").any():
        cells = spellings.take(codes).set_axis(table.index).rename(column)
        return _bands(_years(cells, edges[-1]) if is_age else as_numbers(cells), edges)
    names = _merge_spellings(spellings, np.bincount(codes), is_sex=bool(words & {"sex", "gender"}))
    return names.take(codes).set_axis(table.index)


def _merge_spellings(spellings: pd.Series, counts: np.ndarray, is_sex: bool) -> pd.Series:
    """Spellings that differ only in case or a full stop take the commonest of them."""
    folded = spelling_key(spellings)
    commonest = spellings.take(np.argsort(-counts, kind="stable")).groupby(folded).first().to_dict()
    return folded.map(commonest | (_SEXES | {"u": None} if is_sex else {})).astype("str")


def _edges(part: str, listed: str) -> tuple[float, ...]:
    edges = pd.to_numeric(pd.Series(listed.split(",")), errors="coerce").astype(float)
    if not (np.isfinite(edges).all() and edges.is_monotonic_increasing and edges.is_unique):
        raise InputError(f"The bands in {part!r} must be rising numbers, as in age:40,60,80.")
    return tuple(edges)


def _years(cells: pd.Series, top_edge: float) -> pd.Series:
    """Reads DICOM's `058Y` and de-identified `90+` or `>89`. An impossible age is a missing one."""
    years_per_unit: pd.Series | float = 1.0
    if cells.str.contains(r"[A-Za-z+>]").any():
        for cell in cells[cells.str.fullmatch(r">=? ?\d+|\d+\+")].unique():
            if (least := float(cell.strip(">=+ "))) >= top_edge:
                cells = cells.replace(cell, str(least))
        with_unit = r"^([\d.,]+) ?(y|m|w|d)(?:|rs?|ears?|onths?|eeks?|ays?)$"
        lower = cells.str.lower()
        years_per_unit = lower.str.replace(with_unit, r"\2", regex=True).map(_YEARS_PER_UNIT).fillna(1.0)
        cells = lower.str.replace(with_unit, r"\1", regex=True)
    years = as_numbers(cells) * years_per_unit
    return years.where(years.between(0, OLDEST_AGE))


def _bands(numbers: pd.Series, edges: tuple[float, ...]) -> pd.Series:
    whole = all(edge.is_integer() and edge >= 0 for edge in edges)
    inner = [f"{low:g}-{high - 1:g}" if whole else f"{low:g} to <{high:g}" for low, high in pairwise(edges)]
    names = pd.Series([f"<{edges[0]:g}", *inner, f"{edges[-1]:g}+", None], dtype="str")
    band = np.where(numbers.isna(), len(names) - 1, np.searchsorted(edges, numbers, side="right"))
    return names.take(band).set_axis(numbers.index)
