"""Scores written as numbers, words or bounds."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import is_no_answer
from fairscale_ray.common.tables import LABEL_WORDS, as_numbers, as_text

_NO_RESULT = (
    r"(?:not|un) ?(?:processed|analy[sz]ed|evaluated|scored|run|applicable|supported|suitable|readable|gradable)"
    r"|no (?:result|score|output)|none|(?:processing |analysis )?(?:error|fail(?:ed|ure)?)(?:\W.*)?"
    r"|rejected|skipped|pending|time(?:d )?out|invalid|inconclusive|indeterminate|equivocal|uncertain"
)


class ReadScores(NamedTuple):
    values: pd.Series
    worded: pd.Series
    """Rows with a yes or no among numbers, or with a bound such as `<0.01`."""
    known: tuple[float, float] = (-np.inf, np.inf)
    """A threshold outside this range would fall among scores that are given only as a bound."""


def as_scores(column: pd.Series) -> ReadScores:
    """Numbers, `Positive` or `Negative`, bounds such as `<0.01`, and NaN for the likes of `Not processed`."""
    try:
        return ReadScores(as_numbers(column), pd.Series(False, column.index))
    except InputError:
        pass
    text = as_text(column).str.lower().str.replace(r"[\s_]+", " ", regex=True)
    words = text[text.str.match(r"[a-z]")].drop_duplicates()
    text = text.mask(text.isin(words[words.str.fullmatch(_NO_RESULT) | words.map(is_no_answer).eq(True)]))
    call = text.map(LABEL_WORDS).astype(float)
    below, above = text.str.match("[<≤]"), text.str.match("[>≥]")
    numbers = as_numbers(text.mask(call.notna()).str.lstrip("<>≤≥= "))
    values = numbers.mask(below, np.nextafter(numbers, -np.inf)).mask(above, np.nextafter(numbers, np.inf))
    # Beyond every number, so that any threshold agrees with the word.
    values = values.mask(call == 1, np.fmax(numbers.max(), 1)).mask(call == 0, np.fmin(values.min(), 0))
    known = (np.fmax(numbers[below].max(), -np.inf), np.fmin(numbers[above].min(), np.inf))
    return ReadScores(values, below | above | (call.notna() & numbers.notna().any()), known)
