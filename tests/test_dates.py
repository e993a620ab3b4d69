import datetime

import pandas as pd
import pytest
from dateutil.relativedelta import relativedelta
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray import InputError
from fairscale_ray.common.dates import as_dates, completed_years

DAYS = st.dates(datetime.date(1930, 1, 1), datetime.date(2026, 12, 31))
FORMS = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y%m%d%H%M%S", "%Y-%m-%dT23:59:00+09:00", "%Y-%m-%d 00:30:00", "%d/%m/%Y",
    "%m/%d/%Y 11:05 PM", "%d.%m.%Y", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y:08:15:00",
]  # fmt: skip


def read(cells, **options):
    return [
        None if pd.isna(day) else day.date() for day in as_dates(pd.Series(cells, name="seen"), **options)
    ]


@given(st.lists(DAYS, max_size=8), st.sampled_from(FORMS))
def test_a_day_reads_back_however_it_was_written(days, form):
    days = [*days, datetime.date(2020, 3, 25)]  # which settles the order
    assert read([day.strftime(form) for day in days]) == days


@pytest.mark.parametrize("form", FORMS)
def test_every_form(form):
    days = [datetime.date(2021, 2, 1), datetime.date(1999, 12, 31)]
    assert read([day.strftime(form) for day in days]) == days


def test_spreadsheet_days_typed_columns_and_placeholders():
    day = datetime.date(2024, 1, 31)
    assert read([45322, 45322.75, None]) == [day, day, None]
    assert read([20240131.0, None]) == [day, None]
    assert read(pd.to_datetime(["2024-01-31 23:30"]).tz_localize("America/Chicago")) == [day]
    assert read(["2024-01-31", "", "Unknown", "1900-01-01", "9999-12-31", "00000000"]) == [day, *[None] * 5]


def test_day_and_month_are_never_guessed():
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(InputError, match=r"01 February 2024 or 02 January 2024.*--date-order dmy or mdy"):
        read(cells)
    assert read(cells, order="mdy") == [datetime.date(2024, 1, 2), datetime.date(2024, 3, 4)]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["25/01/2024", "01/25/2024"], {}, "is not a date"),
        (["25/01/2024"], {"order": "mdy"}, "is not a date"),
        (["2024-02-30"], {}, "is not a date"),
        (["25/01/45"], {"births": True}, "two digits"),
        (["2024-01-02", "2024-03-04", "2024-11-12", "25/01/2024"], {}, "swapped day and month"),
    ],
)
def test_refusals(cells, options, message):
    with pytest.raises(InputError, match=message):
        read(cells, **options)


@given(DAYS, st.integers(0, 40_000))
def test_age_is_in_completed_years(born, days):
    on = born + datetime.timedelta(days)
    if (born.month, born.day) != (2, 29):  # whose birthday in other years is a matter of law
        found = completed_years(*(pd.Series(pd.to_datetime([day])) for day in (born, on)))
        assert found.item() == relativedelta(on, born).years
