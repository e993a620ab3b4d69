"""From a column as people fill it in to the names of demographic groups.

A spec is a column (`sex`), a column with band edges (`age:40,60,80`), or several joined by `*`. A colon that no
numbers follow is part of the name, and one at the very end says that there are no edges (`0010:0040:`).
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from fairscale_ray.common.ages import OLDEST, in_years
from fairscale_ray.common.errors import InputError, some, suggest
from fairscale_ray.common.tables import MISSING_WORDS, as_numbers, as_text, find_column

Words = Mapping[str, str | None]  # words of a table, and their groups; None means not stated

AGE_EDGES = (40.0, 60.0, 80.0)
MOST_GROUPS = 40
# A value is unrecorded if it says so and says nothing else: "Patient Declined", but not "Unknown primary".
_NO_ANSWER = re.compile(
    r"\b(unk|unknown|asku|missing|declines?|declined|refus(ed|es|al)|unable|withheld|blank|not|don t|doesn t"
    r"|un(available|specified|reported|recorded|disclosed|answered|stated|obtainable)"
    r"|no (answer|response|information|data|reply))\b"
)
_ABOUT_ANSWERING = re.compile(
    r"\b(patient|pt|i|self|race|ethnicity|ethnic|group|sex|gender|other|and|or|to|by|be|but|on|file|do|does|did"
    r"|know|known|say|given?|available|applicable|information|prefer(s|red)?|choo?ses?|wish|want|rather"
    r"|(answer|obtain|respond|report|record|collect|document|ask|enter|list)(ed)?"
    r"|(state|provide|disclose|determine)d?|(specif|identif)(y|ied))\b"
)
_NUMBER = r"[+-]?[\d.,]+([eE][+-]?\d+)?"
_SENTINELS = r"[-−](1|9+)([.,]0*)?"
SEXES: Words = {
    **dict.fromkeys(["f", "female", "woman"], "Female"),
    **dict.fromkeys(["m", "male", "man"], "Male"),
    "u": None,
}


def source_columns(spec: str) -> list[str]:
    return [_name_and_edges(part)[0] for part in spec.split("*")]


def attribute_name(spec: str) -> str:
    """`sex*age:50` is the attribute `sex*age`."""
    return "*".join(source_columns(spec))


def assign_groups(table: pd.DataFrame, spec: str) -> pd.Series:
    """Each row's group, NaN where it is missing. A column that already holds groups is left as it is."""
    name = attribute_name(spec)
    if "*" in name and name in table.columns:
        return as_text(table[name])
    return cross([_one_column(table, part) for part in spec.split("*")]).rename(name)


def cross(columns: Sequence[pd.Series]) -> pd.Series:
    """Each row's combination of groups, such as `Female × 80+`; NaN if any is missing."""
    first, *others = columns
    for other in others:
        first = first + " × " + other
    return first


def group_order(groups: pd.Series) -> list[str]:
    """The distinct groups, with numbers by value: `<40`, `40-59`, `100+`."""

    def key(name: str) -> list[tuple[float, bool, str]]:
        pieces = re.findall(r"([<≤]?)((?:(?<!\w)-)?\d+(?:\.\d+)?)|([^\d<≤-]+)", name)
        return [(float(number or math.inf), not below, word.casefold()) for below, number, word in pieces]

    return sorted((str(name) for name in groups.dropna().unique()), key=lambda name: (key(name), name))


def group_codes(groups: pd.Series) -> tuple[list[str], np.ndarray]:
    """The groups in order and each row's place among them. Rows with none come one past the last."""
    codes, distinct = pd.factorize(groups.astype("str"))
    if len(distinct) > MOST_GROUPS:
        raise InputError(
            f"{groups.name!r} has {len(distinct):,} different values ({some(distinct, 3)}); the most is "
            f"{MOST_GROUPS}. Merge rare values (a study has `recode`) or, for numbers, give bands, as in age:40,60,80."
        )
    names = group_order(pd.Series(distinct))
    return names, np.array([*map(names.index, distinct), len(names)], np.uint8)[codes]


def spelling_key(names: pd.Series) -> pd.Series:
    """What spellings of one group share: they may differ in case, spacing or a closing full stop."""
    tidy = as_text(names).str.normalize("NFKC").str.replace(r"\s+", " ", regex=True)
    return tidy.str.casefold().str.rstrip(".")


def group_named(word: str, names: Iterable[str]) -> str | None:
    """The group that a user means by this word, such as `Male` by `m`."""
    known = pd.Series(list(names), dtype="str")
    by_key = dict(zip(spelling_key(known), known, strict=True))
    key = spelling_key(pd.Series([word])).item()
    return by_key.get(key) or by_key.get(str(SEXES.get(key)).casefold())


def recode(cells: pd.Series, words: Words) -> pd.Series:
    """Each listed word, however it is spelt, becomes its group. Other words stay."""
    groups = dict(zip(spelling_key(pd.Series(list(words), dtype="str")), words.values(), strict=True))
    keys = spelling_key(cells)
    return as_text(cells).mask(keys.isin(groups), keys.map(groups))


def measurements(table: pd.DataFrame, spec: str) -> pd.Series | None:
    """The numbers in a column of ages or of fractional measurements; None if the spec names groups."""
    name, listed = _name_and_edges(spec)
    if listed or "*" in spec:
        return None
    cells = _recorded(table, name)
    if not _has_numbers(cells):
        return None
    if _is_age(spec):
        return _years(cells, top_edge=0)
    numeric = cells.dropna().str.fullmatch(_NUMBER).all()
    return as_numbers(cells) if numeric and (as_numbers(cells) % 1 > 0).any() else None


def name_words(name: str) -> set[str]:
    """The words of a column's name, in lower case: `PatientAge` has `patient` and `age`."""
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _name_and_edges(part: str) -> tuple[str, str]:
    name, colon, listed = part.rpartition(":")
    if colon and re.fullmatch(r"\s*([+-]?\.?\d[\d\s.,;+-]*)?", listed):
        return name.strip(), listed.strip()
    return part.strip(), ""


def _is_age(name: str) -> bool:
    return "age" in name_words(name) and not name_words(name) & {"group", "band", "category", "decile"}


def _has_numbers(cells: pd.Series) -> bool:
    return cells.drop_duplicates().str.fullmatch(rf"(?i){_NUMBER} ?([ymwd][a-z]*)?").any()


def _one_column(table: pd.DataFrame, part: str) -> pd.Series:
    name, listed = _name_and_edges(part)
    edges = _edges(part, listed) if listed else AGE_EDGES if _is_age(name) else ()
    cells = _recorded(table, name, signed=bool(edges) and edges[0] <= 0)
    if edges and _has_numbers(cells):
        return _bands(_years(cells, edges[-1]) if _is_age(name) else as_numbers(cells), edges)
    codes, spellings = pd.factorize(cells, use_na_sentinel=False)
    is_sex = bool(name_words(name) & {"sex", "gender"})
    merged = _merge_spellings(pd.Series(spellings), np.bincount(codes), is_sex)
    return merged.take(codes).set_axis(table.index)


def _recorded(table: pd.DataFrame, name: str, signed: bool = False) -> pd.Series:
    """A column as tidy text, NaN wherever a cell stands for "not recorded". `signed` values may be −1."""
    column = find_column(table, name)
    if column is None:
        raise InputError(f"There is no column {name!r} to group by. {suggest(name, map(str, table.columns))}")
    codes, distinct = pd.factorize(table[column], use_na_sentinel=False)
    spellings = as_text(pd.Series(distinct)).str.normalize("NFKC").str.replace(r"\s+", " ", regex=True)
    folded = spellings.str.casefold()
    unrecorded = folded.isin(MISSING_WORDS) | folded.map(is_no_answer, na_action="ignore").eq(True)
    if name_words(name) & {"sex", "gender", "race", "ethnicity", "age"}:  # but "None" is a kind of insurance
        unrecorded |= folded == "none"
    sentinel = spellings.str.fullmatch(_SENTINELS)
    others = spellings[~sentinel & ~unrecorded].dropna()
    # Among other negative numbers, or as the opposite of 1, −1 is a value.
    if not (signed or others.str.match(r"[-−][\d.,]").any() or set(others) == {"1"}):
        unrecorded |= sentinel
    return spellings.mask(unrecorded).take(codes).set_axis(table.index).rename(column)


def is_no_answer(value: str) -> bool:
    rest, found = _NO_ANSWER.subn("", re.sub(r"[\W_]+", " ", value))
    return bool(found) and not _ABOUT_ANSWERING.sub("", rest).strip()


def _merge_spellings(spellings: pd.Series, counts: np.ndarray, is_sex: bool) -> pd.Series:
    """Spellings that differ only in case or a full stop take the commonest of them."""
    folded = spelling_key(spellings)
    commonest = spellings.take(np.argsort(-counts, kind="stable")).groupby(folded).first().to_dict()
    return folded.map({**commonest, **SEXES} if is_sex else commonest).astype("str")


def _edges(part: str, listed: str) -> tuple[float, ...]:
    edges = pd.to_numeric(pd.Series(listed.split(",")), errors="coerce").astype(float)
    if not (np.isfinite(edges).all() and edges.is_monotonic_increasing and edges.is_unique):
        raise InputError(f"The bands in {part!r} must be rising numbers, as in age:40,60,80.")
    return tuple(edges)


def _years(cells: pd.Series, top_edge: float) -> pd.Series:
    """An impossible age is a missing one."""
    years = in_years(cells, top_edge)
    as_numbers(cells.where(years.isna()))  # refuses the first cell that is no age
    return years.where(years.between(0, OLDEST))


def _bands(numbers: pd.Series, edges: tuple[float, ...]) -> pd.Series:
    whole = all(edge.is_integer() and edge >= 0 for edge in edges)
    inner = [f"{low:g}-{high - 1:g}" if whole else f"{low:g} to <{high:g}" for low, high in pairwise(edges)]
    names = pd.Series([f"<{edges[0]:g}", *inner, f"{edges[-1]:g}+", None], dtype="str")
    band = np.where(numbers.isna(), len(names) - 1, np.searchsorted(edges, numbers, side="right"))
    return names.take(band).set_axis(numbers.index)
