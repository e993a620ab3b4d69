"""Ages as people and scanners write them."""

import numpy as np
import pandas as pd

OLDEST = 125
_YEARS_PER_UNIT = {"y": 1.0, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
_WITH_UNIT = r"^([+-]?[\d.]+(?:e[+-]?\d+)?) ?(?:(y|m|w|d)(?:|rs?|ears?|onths?|eeks?|ays?))?$"
_AT_LEAST = r">=? ?\d+|\d+\+"


def in_years(cells: pd.Series, top_edge: float = 0) -> pd.Series:
    """Reads `58`, `58,5`, DICOM's `058Y` and de-identified `90+` or `>89`. Anything else is NaN.

    So is an "at least" below `top_edge`, since it could lie in either of two bands.
    """
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    text = pd.Series(distinct).astype("str").str.strip().str.lower()
    text = text.str.replace(",", ".").str.replace("−", "-")
    parts = text.str.extract(_WITH_UNIT)
    years = pd.to_numeric(parts[0], errors="coerce") * parts[1].map(_YEARS_PER_UNIT).astype(float).fillna(1)
    least = pd.to_numeric(text.where(text.str.fullmatch(_AT_LEAST)).str.strip(">=+ "))
    years = years.fillna(least.where(least >= top_edge))
    return pd.Series(years.to_numpy(np.float64)[codes], cells.index, name=cells.name)
