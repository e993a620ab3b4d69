import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray import InputError
from fairscale_ray.common.groups import assign_groups, group_order


def groups(spec, **columns):
    return assign_groups(pd.DataFrame(columns), spec).fillna("∅").tolist()


def test_spellings_of_one_group_are_merged():
    assert groups("sex", Sex=["F", "f ", "Female", "MALE", "", "Unknown"]) == [
        *["Female"] * 3,
        "Male",
        "∅",
        "∅",
    ]
    assert groups("site", site=["f", "North  End", "north end", "north end"]) == ["f", *["north end"] * 3]
    assert groups("site", site=["Zürich", "Zu\u0308rich", "Zürich."]) == ["Zürich"] * 3


@pytest.mark.parametrize(
    "value",
    ["Patient Declined", "UNABLE TO OBTAIN", "Patient declined to answer", "Race and Ethnicity Unknown", "Pt Refused",
     "Prefer not to say", "Unknown/Not Reported", "not_specified", "Choose not to disclose", "Don't know",
     "None", "-99"],
)  # fmt: skip
def test_a_value_that_says_there_is_no_answer_is_missing(value):
    assert groups("race", race=["White", value]) == ["White", "∅"]


@pytest.mark.parametrize(
    "value", ["Not Hispanic", "Other", "Unknown primary", "Unable to walk", "None", "No", "Self"]
)
def test_a_value_that_says_something_is_a_group(value):
    assert groups("status", status=[value]) == [value]


def test_minus_one_is_missing_only_among_codes_that_are_not_negative():
    assert groups("skin:3,5", skin=[1, -1, 6]) == ["<3", "∅", "5+"]
    assert groups("skin", skin=[1.0, -1.0, 6.0]) == ["1", "∅", "6"]
    assert groups("arm", arm=[-1, 1]) == ["-1", "1"]
    assert groups("z:0", z=[-1, 2]) == ["<0", "0+"]
    assert groups("z", z=[-1, 2, -3]) == ["-1", "2", "-3"]


def test_ages_are_read_as_records_hold_them():
    ages = ["39.9", "40", "058Y", "11M", "90+", ">89", "412", None]
    assert groups("age", age=ages) == ["<40", "40-59", "40-59", "<40", "80+", "80+", "∅", "∅"]


def test_a_name_that_merely_contains_age_is_not_banded():
    assert groups("stage", stage=[1, 2]) == ["1", "2"]


@given(st.lists(st.floats(0, 110), min_size=1))
def test_bands_equal_pandas_and_banding_twice_changes_nothing(ages):
    expected = pd.cut(ages, [0, 18, 65, np.inf], right=False, labels=["<18", "18-64", "65+"]).tolist()
    assert groups("age:18,65", age=ages) == expected
    assert groups("age:18,65", age=expected) == expected


def test_an_intersection_is_missing_where_either_part_is():
    crossed = assign_groups(pd.DataFrame({"sex": ["f", "m", None], "age": [70, None, 20]}), "sex*age:50")
    assert crossed.name == "sex*age"
    assert crossed.fillna("∅").tolist() == ["Female × 50+", "∅", "∅"]


def test_groups_are_ordered_by_their_numbers():
    expected = ["<9", "9-39", "40-99", "100+", "asian", "Black"]
    assert group_order(pd.Series([*expected[::-1], None])) == expected


@pytest.mark.parametrize(
    ("spec", "message"), [("age:60,40", "rising"), ("age:40,40", "rising"), ("agee", "'age'")]
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        groups(spec, age=[1])
