"""Labels written as the names of classes or as lists of findings."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import Words, is_no_answer, recode
from fairscale_ray.common.tables import MISSING_WORDS, as_text

_NOT_READ = {"pending", "notread", "unread", "unlabelled", "unlabeled"}
_NOTHING = {
    "none",
    "normal",
    "nofinding",
    "nofindings",
    "negative",
    "clear",
    "healthy",
    "nad",
    "unremarkable",
}
_NEGATIONS = {"no", "not", "non", "without", "absent", "negative"}


def item_words(item: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFKC", item).strip(" '\"").casefold()
    return tuple(re.findall(r"^-?\d+(?:\.\d+)?|\d+|[^\W\d_]+|[?+]", plain))


def item_key(item: str) -> str:
    """What spellings of one finding share, such as `Pleural_Thickening` and `pleural thickening`."""
    return "".join(item_words(item))


@dataclass(frozen=True)
class Listed:
    """A column whose cells each name a class, or list findings: `Effusion|Mass`, `a; b` or `['a', 'b']`."""

    cells: pd.Series
    codes: np.ndarray
    """Each row's place in `lists`."""
    lists: list[set[str] | None]
    """The keys in each distinct cell; None where nothing is stated."""
    spellings: dict[str, str]
    has_several: bool

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        codes, distinct = pd.factorize(as_text(cells).fillna(""))
        distinct = distinct.str.normalize("NFKC")  # a full-width comma is a comma
        separator = next((mark for mark in "|;," if any(mark in cell for cell in distinct)), "|")
        lists: list[set[str] | None] = []
        spellings: dict[str, str] = {}
        for cell in distinct:
            if (
                cell.casefold() in MISSING_WORDS
                or is_no_answer(cell.casefold())
                or item_key(cell) in _NOT_READ
            ):
                lists.append(None)
                continue
            items = {item_key(item): item.strip(" '\"") for item in cell.strip("[]{}").split(separator)}
            items.pop("", None)
            spellings = items | spellings
            lists.append({*items, item_key(cell)})  # a class's own name may hold a comma
        return cls(cells, codes, lists, spellings, any(separator in cell for cell in distinct))

    def has(self, name: str) -> bool:
        return any(keys and item_key(name) in keys for keys in self.lists)

    def labels(self, names: Sequence[str], audited: Sequence[str]) -> pd.Series:
        """1 where any of `names` is listed, 0 where none is, and NaN where nothing is stated."""
        wanted = set(map(item_key, names))
        for name in names:
            self._refuse_qualified(name, wanted | set(map(item_key, audited)))
        values = np.array([np.nan if keys is None else float(bool(keys & wanted)) for keys in self.lists])
        return pd.Series(values[self.codes], self.cells.index)

    def blanks_may_mean_none(self) -> bool:
        has_word = bool(_NOTHING & self.spellings.keys()) or any(keys == {""} for keys in self.lists)
        return self.has_several and not has_word and bool(as_text(self.cells).isna().any())

    def _refuse_qualified(self, name: str, distinct: set[str]) -> None:
        """`Left effusion`, `Effusion?` or `Efusion` would silently count as no effusion."""
        own = set(item_words(name))
        for key, item in self.spellings.items():
            words = set(item_words(item))
            is_near = own != words and all(_is_among(word, words) for word in own)
            if is_near and key not in distinct and not (words - own) & _NEGATIONS:
                raise InputError(
                    f"Column {self.cells.name!r} has both {name!r} and {item!r}. Say whether that counts as {name}: "
                    "`recode` it in a protocol, to that name or to another."
                )


def _is_among(word: str, words: set[str]) -> bool:
    """Allowing a slip in a long word, but not in its first letter: `atypical` is not `typical`."""
    return word in words or (
        len(word) > 5
        and bool(get_close_matches(word, [each for each in words if each[0] == word[0]], 1, 0.9))
    )


def recoded(cells: pd.Series, words: Words) -> pd.Series:
    """Each cell or, in a list such as `A|B`, each item."""
    whole, text = recode(cells, words), as_text(cells)
    lists = pd.Series(text[(whole == text) & text.str.contains("[|;]")].unique(), dtype="str")
    items = recode(lists.str.split("[|;]").explode(), words).dropna()
    by_cell = items.groupby(level=0).agg("|".join).reindex(lists.index).set_axis(lists)
    return whole.mask(text.isin(lists), text.map(by_cell)).astype("str").rename(cells.name)
