"""Point estimates and intervals against scikit-learn, Fairlearn and statsmodels."""

import fairlearn.metrics as fair
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scored_cohorts import audited, one, scored_table
from sklearn import metrics as sk
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from fairscale_ray.auditing import bootstrap
from fairscale_ray.auditing.auroc import class_aurocs
from fairscale_ray.auditing.estimates import quantile
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.standardise import standard_weights


def expected(label, score):
    called = score >= 0.5
    bins = pd.qcut(score, 10, duplicates="drop").astype(str).fillna("one")
    return {
        "auroc": sk.roc_auc_score(label, score),
        "auprc": sk.average_precision_score(label, score),
        "bce": sk.log_loss(label, score),
        "brier": sk.brier_score_loss(label, score),
        "ece": (score - label).groupby(bins).sum().abs().sum() / len(label),
        "calibration_in_the_large": score.mean() - label.mean(),
        "error_rate": sk.zero_one_loss(label, called),
        "precision": sk.precision_score(label, called, zero_division=np.nan),
        "tpr": fair.true_positive_rate(label, called),
        "fpr": fair.false_positive_rate(label, called),
        "selection_rate": fair.selection_rate(label, called),
    }


def estimates(result, **wanted):
    rows = result.metrics[(result.metrics[list(wanted)] == pd.Series(wanted)).all(axis=1)]
    return rows.set_index("metric")["estimate"]


@pytest.mark.parametrize("digits", [0, 1, 2, 12])
def test_estimates_equal_scikit_learn_with_and_without_ties(digits):
    table = scored_table().round({"score": digits})
    result = audited(table, group="race")
    for group, rows in [("all", table), *table.groupby("race")]:
        wanted = expected(rows["ill"], rows["score"])
        assert estimates(result, group=group)[list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-9)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 8)), max_size=30))
def test_estimates_equal_scikit_learn_on_any_small_table(rows):
    table = pd.DataFrame([(0, 3), (1, 3), *rows], columns=["ill", "score"]).assign(sex="F")
    table["score"] /= 8
    found = estimates(audited(table, patient=None, one_row_per_patient=True), group="Female")
    wanted = expected(table["ill"], table["score"])
    assert found[list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-9, nan_ok=True)


def test_gaps_equal_fairlearn_and_the_papers_measures():
    table = scored_table(female_shift=0.8)
    result = audited(table, group="sex*race")
    arguments = {"y_true": table["ill"], "y_pred": table["score"] >= 0.5}
    arguments["sensitive_features"] = table[["sex", "race"]]
    for metric, theirs in {
        "parity_difference": fair.demographic_parity_difference,
        "disparate_impact": fair.demographic_parity_ratio,
        "equalised_odds": fair.equalized_odds_difference,
    }.items():
        assert one(result.gaps, metric=metric).gap == pytest.approx(theirs(**arguments))
    by_group = fair.MetricFrame(metrics=fair.false_positive_rate, **arguments).by_group
    gap = one(result.gaps, metric="fpr")
    assert gap.worst_group == " × ".join(by_group.idxmax())
    assert gap.median_distance == pytest.approx((by_group - by_group.median()).abs().sum())
    assert gap.mean_pairwise == pytest.approx(
        np.abs(np.subtract.outer(*[by_group.to_numpy()] * 2)).sum() / 30
    )


def test_macro_rows_average_the_labels_and_no_finding_has_an_underdiagnosis_rate():
    table = scored_table()
    table["No Finding"], table["clear"] = 1 - table["ill"], 1 - table["score"] ** 2
    result = audited(table, label=["ill", "No Finding"], score=["score", "clear"])
    men = table[table["sex"] == "Male"]
    macro = sk.average_precision_score(men[["ill", "No Finding"]], men[["score", "clear"]], average="macro")
    assert estimates(result, label="macro", group="Male")["auprc"] == pytest.approx(macro)
    missed = one(result.metrics, metric="underdiagnosis", group="Male")
    assert (missed.method, missed.label) == ("clear", "No Finding")
    assert missed.estimate == pytest.approx((men.loc[men["ill"] == 1, "clear"] >= 0.5).mean())


def test_each_resample_equals_scikit_learn_with_its_patients_weights():
    table = scored_table(60).round({"score": 1}).sort_values("score", ascending=False)
    patient, label, score = (
        pd.factorize(table["patient"])[0],
        table["ill"].to_numpy(),
        table["score"].to_numpy(),
    )
    resamples = bootstrap.Resamples.draw(60, 300, seed=0)
    sums = resamples.sums(np.array([0, 120]), patient, (2 * label).astype(np.uint8), score, np.ones(120))
    for resample in (0, 255, 256, 299):
        found, weight = sums[:, 0, 1 + resample], resamples.pool[resamples.start[patient] + resample]
        auroc = 1 - found[bootstrap.DISCORDANT] / found[bootstrap.POSITIVES] / found[bootstrap.NEGATIVES]
        assert auroc == pytest.approx(sk.roc_auc_score(label, score, sample_weight=weight))


def test_patients_who_share_the_pool_still_give_the_variance_of_a_sum():
    resamples = bootstrap.Resamples.draw(5_000_000, 1000, seed=0)
    draws = resamples.pool[resamples.start[:5000, None] + np.arange(1000)]
    assert draws.sum(0).var() == pytest.approx(5000, rel=0.15)


def test_independent_rows_get_wilson_and_newcombe_intervals():
    table = scored_table(female_shift=1.5)
    result = audited(table, patient=None, one_row_per_patient=True, resamples=5000)
    found = (table["score"] >= 0.5)[table["ill"] == 1].groupby(table["sex"]).agg(["sum", "size"])
    men, gap = one(result.metrics, metric="tpr", group="Male"), one(result.gaps, metric="tpr")
    assert (men.low, men.high) == pytest.approx(
        proportion_confint(*found.loc["Male"], method="wilson"), abs=3e-3
    )
    counts = (*found.loc["Male"], *found.loc["Female"])
    two_sided, one_sided = (
        confint_proportions_2indep(*counts, method="newcomb", alpha=alpha) for alpha in (0.05, 0.1)
    )
    assert (gap.low, gap.high) == pytest.approx((two_sided[0], one_sided[1]), abs=3e-3)


def test_repeating_each_patients_rows_narrows_no_interval():
    table = scored_table()
    once, repeated = audited(table), audited(pd.concat([table] * 5))
    for before, after in ((once.metrics, repeated.metrics), (once.gaps, repeated.gaps)):
        ratio = (after["high"] - after["low"]) / (before["high"] - before["low"])
        binned = before["metric"].str.startswith("ece")  # its quantile edges shift by a row
        np.testing.assert_allclose(ratio[~binned], 1, rtol=1e-5)
        np.testing.assert_allclose(ratio[binned], 1, rtol=0.1)


def test_the_order_of_rows_does_not_matter():
    table = scored_table()
    pd.testing.assert_frame_equal(audited(table).gaps, audited(table.sample(frac=1, random_state=0)).gaps)


def test_debiasing_removes_much_of_a_calibrated_models_ece():
    table = scored_table(2000)
    table["ill"] = np.random.default_rng(1).random(len(table)) < table["score"]
    means = audited(table, group=["age", "race"]).metrics.groupby("metric")["estimate"].mean()
    assert means["ece_debiased"] < 0.6 * means["ece"]


def test_standardising_removes_a_gap_that_age_explains():
    table = scored_table(4000)
    old = np.random.default_rng(1).random(len(table)) < np.where(table["sex"] == "Female", 0.8, 0.2)
    table = table.assign(age=np.where(old, 70, 30), score=table["signal"] - 1.2 * old)
    result = audited(table, threshold=0, adjust_for="age")
    ill = table[table["ill"] == 1]
    by_age = (ill["score"] >= 0)[ill["sex"] == "Female"].groupby(ill["age"]).mean()
    direct = (by_age * ill["age"].value_counts(normalize=True)).sum()
    assert estimates(result, group="Female")["tpr_adjusted"] == pytest.approx(direct)
    assert one(result.gaps, metric="tpr").low > 0.15
    assert one(result.gaps, metric="tpr_adjusted").low == 0


def test_bands_given_for_adjusting_are_used_though_age_is_also_an_attribute():
    table = scored_table(4000)
    table["age"] += 10 * (table["sex"] == "Female")
    table["score"] = table["signal"] - (table["age"] >= 50)
    result = audited(table, threshold=0, group=["sex", "age"], adjust_for="age:50")
    ill = table[table["ill"] == 1]
    by_age = (ill["score"] >= 0)[ill["sex"] == "Female"].groupby(ill["age"] >= 50).mean()
    direct = (by_age * (ill["age"] >= 50).value_counts(normalize=True)).sum()
    assert estimates(result, group="Female")["tpr_adjusted"] == pytest.approx(direct)


def test_standardising_gives_every_group_the_same_mean_of_each_measurement():
    table, random = scored_table(4000), np.random.default_rng(0)
    female = table["sex"] == "Female"
    table["age"], table["bmi"] = (
        random.normal(mean + 0.8 * spread * female, spread) for mean, spread in ((50, 12), (25, 4))
    )
    population = Population.of(table, ["ill"], ["sex"], ["age", "bmi"])
    weight = standard_weights(population.groupings[1], population.truth[:, 0])
    for column in ("age", "bmi"):
        women, men = (np.average(table[column][rows], weights=weight[rows]) for rows in (female, ~female))
        assert women == pytest.approx(men, abs=0.01 * table[column].std())


def test_a_small_group_that_lacks_a_stratum_does_not_remove_it_for_the_others():
    table = scored_table(3000)
    table["view"] = np.where(table.index % 5 < 3, "AP", "PA")
    table["score"] = table["signal"] - 1.5 * ((table["sex"] == "Female") & (table["view"] == "AP"))
    table.loc[:79, ["sex", "view"]] = ["Other", "PA"]
    result = audited(table, threshold=0, adjust_for="view")
    without = audited(table[80:], threshold=0, adjust_for="view")
    assert one(result.gaps, metric="tpr_adjusted").gap == pytest.approx(
        one(without.gaps, metric="tpr_adjusted").gap
    )
    assert "case mix" in one(result.metrics, metric="tpr_adjusted", group="Other").note


def test_a_macro_average_uses_only_labels_that_every_group_can_be_judged_on():
    table = scored_table()
    table["rare"] = np.where(
        table["sex"] == "Male", table["ill"], table.index == (table["sex"] == "Female").idxmax()
    )
    result = audited(table.assign(other=table["score"] ** 2), label=["ill", "rare"], score=["score", "other"])
    for sex in ("Female", "Male"):
        macro = one(result.metrics, label="macro", group=sex, metric="tpr")
        assert (macro.estimate, macro.note) == (
            estimates(result, label="ill", group=sex)["tpr"],
            "over 1 of 2 labels",
        )


@pytest.mark.parametrize("freedom", [1, 2.7, 30])
def test_tabulated_quantiles_equal_scipy(freedom):
    assert quantile(0.001, np.array(1 / freedom)) == pytest.approx(stats.t.isf(0.001, freedom), rel=1e-4)


def test_class_aurocs_pair_two_sets_of_scores():
    table = scored_table()
    truth, sharp = np.eye(2)[table["ill"]], np.column_stack([-table["signal"], table["signal"]])
    blurred = sharp + np.random.default_rng(1).normal(size=sharp.shape)
    found = class_aurocs(truth, {"sharp": sharp, "blurred": blurred}, table["patient"], ["well", "ill"])
    row = one(found, method="blurred", label="macro")
    assert row.estimate == pytest.approx(sk.roc_auc_score(truth, blurred))
    assert row.change == pytest.approx(row.estimate - sk.roc_auc_score(truth, sharp))
    assert row.change_low < row.change < row.change_high < 0
