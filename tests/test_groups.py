import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray import InputError
from fairscale_ray.groups import assign_groups, group_order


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
    ("spec", "message"), [("age:60,40", "rising"), ("age:", "rising"), ("agee", "'age'")]
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        groups(spec, age=[1])
