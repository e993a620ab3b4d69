"""Dates as people and systems write them. Day and month are never guessed."""

import calendar
import datetime
from typing import Literal

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import is_no_answer
from fairscale_ray.common.tables import MISSING_WORDS, as_text, refuse_cells

Order = Literal["dmy", "mdy", "ymd"]

_MONTHS = {
    name.lower(): at
    for names in (calendar.month_name, calendar.month_abbr)
    for at, name in enumerate(names)
    if at
}
_MONTHS["sept"] = 9
_TIME = r"(?:[ ,]+|t|(?<=\d{4}):)\d{1,2}:\d\d.*$"  # SAS writes 01FEB2021:08:15:00
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_SPREADSHEET_DAY_0 = pd.Timestamp("1899-12-30")
_LAST_PLACEHOLDER = pd.Timestamp("1900-01-01")  # systems write this, or something earlier, for "not known"
_PLACEHOLDERS = r"0000\D?00\D?00|0001\D?01\D?01|9999\D?\d\d\D?\d\d"
# Each has one reading. A month alone stands for its first day.
_PLAIN = (
    r"(?P<y>\d{4})[-/. ]+(?P<m>\d\d?|[a-z]+)(?:[-/. ]+(?P<d>\d\d?))?\.?",
    r"(?P<y>(?:18|19|2\d)\d\d)(?P<m>\d\d)(?P<d>\d\d)(?:t?\d{4,6}(?:\.\d+)?z?)?",
    r"(?P<d>\d\d?)(?:st|nd|rd|th)?[-/. ]*(?P<m>[a-z]+)[-/., ]*(?P<y>\d{4}|\d\d)",
    r"(?P<m>[a-z]+)[-/. ]+(?P<d>\d\d?)(?:st|nd|rd|th)?[-/., ]+(?P<y>\d{4}|\d\d)",
    r"(?P<m>[a-z]+|\d\d?)[-/., ]+(?P<y>\d{4})",
)
_THREE_NUMBERS = r"^(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)\.?$"


def as_dates(column: pd.Series, order: Order | None = None, births: bool = False) -> pd.Series:
    """Each day as it was written, whatever its time and zone; NaT where blank or a placeholder."""
    codes, distinct = pd.factorize(
        as_text(column).str.lower().str.replace(_TIME, "", regex=True), use_na_sentinel=False
    )
    text = pd.Series(distinct, dtype="str").str.replace(_WEEKDAY, "", regex=True)
    unstated = text.isin(MISSING_WORDS | {"nat"}) | text.str.fullmatch(_PLACEHOLDERS)
    text = text.mask(unstated | text.map(is_no_answer, na_action="ignore").eq(True))
    if births:  # born in 25: an infant, or a centenarian
        short = text.str.fullmatch(r"(\d\d?[-/. ]*[a-z]+|(\d\d?|[a-z]+)[-/. ]+\d\d?)[-/., ]*(?:\D)\d\d")
        refuse_cells(column, short.to_numpy()[codes], "has a year of two digits. Export it with four")
    serial = pd.to_numeric(text.where(text.str.fullmatch(r"\d{5}(\.\d+)?")))
    dates = _SPREADSHEET_DAY_0 + pd.to_timedelta(np.floor(serial), "D")
    for pattern in _PLAIN:
        dates = dates.fillna(_assembled(text.str.extract(f"^{pattern}$")))
    numbers = text.str.extract(_THREE_NUMBERS).dropna()
    if len(numbers):
        _refuse_if_partly_converted(column, dates.dropna(), numbers)
        dates = dates.fillna(_in_one_order(column, text, numbers, order))
    unreadable = dates.isna() & text.notna()
    refuse_cells(
        column, unreadable.to_numpy()[codes], "is not a date. Write it as 2024-01-31, or leave it empty"
    )
    return dates.where(dates > _LAST_PLACEHOLDER).take(codes).set_axis(column.index).rename(column.name)


def completed_years(born: pd.Series, on: pd.Series) -> pd.Series:
    """Negative if `on` comes first, which makes it a missing age."""
    before_birthday = on.dt.month * 32 + on.dt.day < born.dt.month * 32 + born.dt.day
    return on.dt.year - born.dt.year - before_birthday


def _assembled(parts: pd.DataFrame) -> pd.Series:
    """From the columns y, m and perhaps d, as text. NaT where there is no such day."""
    parts = parts.dropna(subset="y")
    year, this_year = parts["y"].astype(float), datetime.date.today().year
    year = year.where(year >= 100, this_year - (this_year - year) % 100)
    month = pd.to_numeric(parts["m"], errors="coerce").fillna(parts["m"].map(_MONTHS).astype(float))
    day = parts["d"].astype(float).fillna(1) if "d" in parts else 1
    return pd.to_datetime(pd.DataFrame({"year": year, "month": month, "day": day}), errors="coerce")


def _in_one_order(
    column: pd.Series, text: pd.Series, numbers: pd.DataFrame, order: Order | None
) -> pd.Series:
    """The one order in which the whole column reads as dates."""
    orders = [order] if order else ["dmy", "mdy", "ymd"]
    readings = {each: _assembled(numbers.set_axis(list(each), axis=1)) for each in orders}
    whole = {each: dates for each, dates in readings.items() if dates.notna().all()}
    if not whole:  # the caller names the first cell that the likeliest order cannot read
        return max(readings.values(), key=pd.Series.count)
    first, *others = whole.values()
    for other in others:
        if (differ := first != other).any():
            row = differ.idxmax()
            raise InputError(
                f"Column {column.name!r}: {text[row]!r} could be {first[row]:%d %B %Y} or {other[row]:%d %B %Y}, "
                f"and no other row settles it. Say which with --date-order {' or '.join(whole)}."
            )
    return first


def _refuse_if_partly_converted(column: pd.Series, dates: pd.Series, numbers: pd.DataFrame) -> None:
    """A spreadsheet set to the other order swaps day and month where it can, and leaves the rest as text."""
    could_not = (numbers[[0, 1]].astype(int) > 12).any(axis=1).all()
    if could_not and len(dates) > 2 and (dates.dt.day <= 12).all():
        raise InputError(
            f"Column {column.name!r} holds dates up to the 12th in one form and later ones in another. A spreadsheet "
            "has probably swapped day and month in the first. Export it again, as 2024-01-31."
        )
