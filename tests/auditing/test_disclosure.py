"""An attacker with an integer solver, and every exact count, tries to work out a few patients' results."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from scored_cohorts import audited, one, scored_table

from fairscale_ray.common.groups import assign_groups


def with_a_few(seed, patients=900):
    """Three ill patients, with one image each, are of a rare race."""
    table = scored_table(patients, seed)[::2].reset_index(drop=True)
    table.loc[table.index[table["ill"] == 1][:3], "race"] = "Rare"
    return table


def candidates(table, shown, specs):
    """How many values the rare patients' true positives could take, given the TPRs shown."""
    ill = table[table["ill"] == 1]
    groups = pd.DataFrame(
        {"all": "all", **{spec: assign_groups(ill, spec).fillna("missing") for spec in specs}}
    )
    for spec in specs:
        groups[f"{spec} recorded or not"] = np.where(groups[spec] == "missing", "not recorded", "recorded")
    cells = groups.assign(rare=ill["race"] == "Rare").value_counts().reset_index()
    constraints = []
    for row in shown[shown["metric"] == "tpr"].dropna(subset="estimate").itertuples():
        inside = (cells[row.attribute] == row.group).to_numpy(float)
        size, slack = inside @ cells["count"], row.step / 2 + 1e-9
        constraints.append(
            LinearConstraint(inside, (row.estimate - slack) * size, (row.estimate + slack) * size)
        )
    least, most = (
        milp(
            sign * cells["rare"].to_numpy(float),
            constraints=constraints,
            integrality=1,
            bounds=Bounds(0, cells["count"]),
        ).fun
        for sign in (1, -1)
    )
    return round(1 - most - least)


@pytest.mark.parametrize(
    "specs", [["race"], ["sex", "race"], ["race", "sex", "sex*race"], ["sex", "age", "race"]]
)
@pytest.mark.parametrize("unrecorded", [0, 120])
def test_a_small_groups_result_cannot_be_worked_out(specs, unrecorded):
    ours, merely_hidden = [], []
    for seed in range(6):
        table = with_a_few(seed)
        table.loc[table.index >= len(table) - unrecorded, "race"] = None
        result = audited(table, group=specs, resamples=100)
        ours.append(candidates(table, result.shared.metrics, specs))
        merely_hidden.append(
            candidates(table, result.metrics.query("patients_used >= 10").assign(step=0), specs)
        )
    assert merely_hidden == [1] * 6
    assert ours.count(1) <= 1 and np.mean(ours) >= 3  # a value at the very edge of its rounding still tells


def test_two_attributes_that_differ_by_a_few_patients_do_not_give_them_away():
    table = scored_table(900)[::2].reset_index(drop=True)
    few = table.index[(table["ill"] == 1) & (table["sex"] == "Male")][:3]
    table = table.assign(gender=table["sex"], race="Common")
    table.loc[few, ["gender", "race"]] = ["Female", "Rare"]
    shown = audited(table, group=["sex", "gender"], resamples=100).shared.metrics
    assert candidates(table, shown, ["sex", "gender"]) > 1


def test_nothing_is_rounded_where_no_cell_is_small():
    result = audited(
        scored_table(1500), group=["sex", "race", "sex*race"], score=["score", "signal"], threshold=[0.5, 0]
    )
    for name in ("metrics", "gaps", "comparisons"):
        exact, shared = getattr(result, name), getattr(result.shared, name)
        numbers = exact.select_dtypes("number").columns
        np.testing.assert_array_equal(shared[numbers].to_numpy(float), exact[numbers].to_numpy(float))


def test_with_one_attribute_the_gap_stays_exact_and_the_counts_are_rounded():
    result = audited(with_a_few(0), group="race", margin=0.1)
    assert one(result.shared.gaps, metric="tpr").gap == one(result.gaps, metric="tpr").gap
    counts = result.shared.metrics[["images", "patients", "positives", "patients_used"]].stack().dropna()
    assert (counts % 10 == 0).all() and (counts >= 10).all()


def test_measures_of_both_classes_are_withheld_where_one_class_is_small():
    table = with_a_few(0)
    table.loc[table.index[table["ill"] == 0][:50], "race"] = "Rare"
    shown = audited(table, group="race").shared.metrics.query("group == 'Rare'").dropna(subset="estimate")
    assert list(shown["metric"]) == ["fpr"]


@pytest.mark.parametrize("seed", range(4))
def test_a_rounded_range_holds_the_exact_one_and_agrees_with_the_verdict(seed):
    table = with_a_few(seed, 6000)
    table["score"] = table["signal"] - 0.2 * seed * (table["race"] == "Black")
    result = audited(table, group=["sex", "race"], threshold=0, margin=0.15)
    exact, shared = (one(gaps, metric="tpr", attribute="race") for gaps in (result.gaps, result.shared.gaps))
    assert shared.step > 0 and shared.low <= exact.low and exact.high <= shared.high
    assert abs(shared.gap - exact.gap) <= shared.step
    assert shared.verdict == exact.verdict and (shared.high <= 0.15) == (exact.verdict == "pass")
