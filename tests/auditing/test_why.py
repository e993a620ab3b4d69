"""The causes of a gap, and the search for subgroups."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from scored_cohorts import audited, one, read_report


def patients(count, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"patient": range(count), "ill": random.random(count) < 0.4})
    for name, values in {"sex": ["Female", "Male"], "site": list("ABCD"), "view": ["AP", "PA"]}.items():
        table[name] = random.choice(values, count)
    return table.assign(noise=random.normal(size=count))


def scored(table, separation=2.0, shift=0.0):
    """Binormal, so TPR = Φ(separation − 1 + shift) and FPR = Φ(shift − 1)."""
    return table.assign(score=expit(separation * table["ill"] - 1 + shift + table["noise"]))


@pytest.mark.parametrize(
    ("lost", "shift", "lies_in"),
    [
        (0.7, 0, "ranking"),
        (0, -0.6, "threshold, calibration"),
        (0.5, -0.4, "ranking, threshold, calibration"),
    ],
)
def test_a_gap_is_split_as_the_binormal_model_says(lost, shift, lies_in):
    table = patients(40_000)
    women = table["sex"] == "Female"
    cause = one(audited(scored(table, 2 - lost * women, shift * women)).causes, metric="tpr")
    assert cause.ranking == pytest.approx(norm.cdf(1) - norm.cdf(1 - lost), abs=0.025)
    assert cause.threshold == pytest.approx(norm.cdf(1 - lost) - norm.cdf(1 - lost + shift), abs=0.025)
    assert cause.ranking + cause.threshold == pytest.approx(cause.gap)
    assert cause.lies_in == lies_in


def test_calibrated_scores_that_follow_prevalence_are_not_blamed_on_calibration(tmp_path):
    table = patients(40_000)
    prior = np.where(table["sex"] == "Female", -1.5, 0)
    table["ill"] = np.random.default_rng(1).random(len(table)) < expit(prior)
    table["score"] = expit(prior + 2 * (2 * table["ill"] - 1 + table["noise"]))  # the true risk
    assert one(audited(table, out=tmp_path).causes, metric="tpr").lies_in == "threshold"
    assert "may just follow a difference in prevalence" in read_report(tmp_path)[0]


@pytest.mark.parametrize(("cause", "words"), [("view", "accounts for the gap"), ("sex", "does not account")])
def test_case_mix_is_credited_only_when_it_is_the_cause(cause, words, tmp_path):
    table = patients(10_000)
    bedside = np.random.default_rng(1).random(len(table)) < np.where(table["sex"] == "Female", 0.8, 0.2)
    table["view"] = np.where(bedside, "AP", "PA")
    audited(scored(table, 2 - table[cause].isin(["AP", "Female"])), adjust_for="view", out=tmp_path)
    assert f"The mix of view {words}" in read_report(tmp_path)[0]


def searched(table, worse, **options):
    return audited(scored(table, 2.3 - 1.1 * worse), search=["site", "view"], **options).subgroups


def test_a_planted_subgroup_is_named_and_measured_on_other_patients(tmp_path):
    table = patients(20_000)
    planted = table.eval("sex == 'Female' and site == 'D' and view == 'AP'")
    found = one(searched(table, planted, out=tmp_path), confirmed=True)
    assert (found.subgroup, found.metric) == ("sex = Female, site = D, view = AP", "tpr")
    assert (found.estimate, found.rest) == pytest.approx(norm.cdf([0.2, 1.3]), abs=0.07)
    assert found.patients_used == pytest.approx((planted & table["ill"]).sum() / 2, rel=0.15)
    assert "Where sex = Female, site = D, view = AP, the sensitivity for ill is" in read_report(tmp_path)[0]


def test_neither_noise_nor_a_named_groups_gap_makes_a_subgroup():
    tables = [patients(3000, seed) for seed in range(20)]
    assert sum(searched(table, 0)["confirmed"].any() for table in tables) <= 1
    assert sum(searched(table, table["sex"] == "Female")["confirmed"].any() for table in tables) <= 1


def test_one_patients_many_misses_make_no_subgroup():
    table = patients(3000).assign(worse=0)
    frequent = table.query("ill and sex == 'Female' and site == 'D'").head(4).assign(worse=5)
    table = pd.concat([table, *[frequent] * 200], ignore_index=True).rename_axis("image").reset_index()
    assert not searched(table, table["worse"])["confirmed"].any()


def test_the_order_of_rows_does_not_choose_the_halves():
    table = patients(10_000).eval("worse = (site == 'D') & (view == 'AP')")
    shuffled = table.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(searched(table, table["worse"]), searched(shuffled, shuffled["worse"]))
