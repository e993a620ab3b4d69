import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from scored_cohorts import audited, one, scored_table
from sklearn.metrics import roc_auc_score

from benchmarks.error_rates import FOUR_GROUPS, LARGE, fair_model_passes, gap_that_age_explains, simulate
from benchmarks.simulated import Setting


@pytest.mark.parametrize(
    ("patients", "shift", "margin", "verdict"),
    [(3000, 0, 0.1, "pass"), (3000, 1, 0.1, "fail"), (100, 0, 0.1, "inconclusive"), (100, 1, None, None)],
)
def test_the_verdict_follows_the_evidence(patients, shift, margin, verdict):
    result = audited(scored_table(patients, female_shift=shift), margin=margin)
    assert result.verdict == verdict
    assert one(result.gaps, metric="tpr").verdict == verdict


@pytest.mark.parametrize(("patients", "verdict"), [(20, "pass"), (40, "inconclusive")])
def test_groups_too_small_to_judge_prevent_a_pass_from_one_percent_of_patients(patients, verdict):
    table = scored_table(3000)
    rare = table.index < 2 * patients
    table["sex"] = table["sex"].mask(rare, "Rare " + (table.index // 8).astype(str)).mask(table.index < 4)
    result = audited(table, margin=0.1)
    gap = one(result.gaps, metric="tpr")
    assert gap.high < 0.1
    assert (gap.verdict, result.verdict) == (verdict, verdict)
    assert "too few positive patients: Rare 0" in gap.note


@pytest.mark.parametrize("seed", range(6))
def test_a_gaps_verdict_can_be_read_from_its_range(seed):
    gaps = audited(scored_table(1500, seed, female_shift=0.1 * seed), group=["sex", "race"], margin=0.1).gaps
    gaps = gaps.dropna(subset="verdict")
    assert ((gaps["verdict"] == "pass") == (gaps["high"] < 0.1)).all()
    assert ((gaps["verdict"] == "fail") == (gaps["low"] > 0.1)).all()


USELESS = {
    "flags nobody": lambda table: table["score"] / 10,
    "flags everybody": lambda table: 0.9 + table["score"] / 10,
    "guesses": lambda table: np.random.default_rng(5).random(len(table)),
    "is reversed": lambda table: 1 - table["score"],
    "gives no result for most": lambda table: table["score"].where(table.index % 5 == 0),
}


@pytest.mark.parametrize("metrics", [(), "auroc"])
@pytest.mark.parametrize("model", USELESS)
def test_a_useless_model_does_not_pass_however_equal(model, metrics):
    table = scored_table(3000)
    result = audited(table.assign(score=USELESS[model]), margin=0.2, verdict_metric=metrics)
    assert one(result.gaps, metric="auroc").high < 0.2
    assert (result.verdict, result.at_chance) == ("inconclusive", {"score": ["ill"]})
    assert "pass" not in set(result.gaps["verdict"])


def test_a_score_that_only_reads_the_group_does_not_beat_chance():
    table, random = scored_table(3000), np.random.default_rng(0)
    female = table["sex"] == "Female"
    table["ill"] = random.random(len(table)) < np.where(female, 0.7, 0.2)
    result = audited(table.assign(score=female + random.random(len(table))), threshold=None, margin=0.1)
    assert one(result.metrics, metric="auroc", group="all").low > 0.7
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize(("shift", "verdict"), [(0, "pass"), (1.5, "fail")])
def test_patients_with_no_recorded_group_are_compared_with_the_rest(shift, verdict):
    table = scored_table(4000)
    silent = table.index < 2000
    table = table.assign(
        sex=table["sex"].mask(silent, "Patient Declined"), score=table["signal"] - shift * silent
    )
    result = audited(table, threshold=0, margin=0.1)
    found = (table["score"] >= 0)[table["ill"] == 1].groupby(silent[table["ill"] == 1]).mean()
    assert one(result.gaps, metric="tpr", attribute="sex").verdict == "pass"
    assert one(result.gaps, metric="tpr", attribute="sex recorded or not").gap == pytest.approx(np.ptp(found))
    assert result.verdict == verdict


def test_a_narrow_fail_does_not_survive_the_number_of_checks():
    table = scored_table(female_shift=1)
    gaps = audited(table).gaps.set_index("metric")
    result = audited(table, margin=gaps.loc[["tpr", "fpr"], "low"].max() - 0.002)
    assert "fail" in result.gaps.set_index("metric").loc[["tpr", "fpr"], "verdict"].tolist()
    assert result.verdict == "inconclusive"


def test_the_patients_said_to_be_needed_do_settle_it():
    table = scored_table(200)
    needed = one(audited(table, margin=0.1, resamples=2000).gaps, metric="auroc").more_positive_patients
    growth = 1 + needed / table.loc[table["ill"] == 1, "patient"].nunique()

    def verdict(copies):
        larger = pd.concat(table.assign(patient=table["patient"] + f"-{copy}") for copy in range(copies))
        return one(audited(larger, margin=0.1, resamples=2000).gaps, metric="auroc").verdict

    assert verdict(int(growth * 0.8)) == "inconclusive"
    assert verdict(int(growth * 1.2) + 1) != "inconclusive"


def test_one_class_is_undefined_with_the_reason():
    table = scored_table()
    table = table[(table["sex"] == "Female") | (table["ill"] == 0)]
    result = audited(table, margin=0.1)
    for metric in ("tpr", "auroc", "auprc"):
        row = one(result.metrics, metric=metric, group="Male")
        assert np.isnan([row.estimate, row.low, row.high, one(result.gaps, metric=metric).gap]).all()
        assert row.note == "no positive patients"
    assert result.verdict == "inconclusive"


def test_a_missing_score_counts_as_the_wrong_call():
    table = scored_table(4000)
    table.loc[(table["sex"] == "Female") & (table.index % 3 == 0), "score"] = np.nan
    result, women = audited(table, margin=0.1), table[table["sex"] == "Female"]
    ill, well, scored = women[women["ill"] == 1], women[women["ill"] == 0], women.dropna()
    wanted = {
        "tpr": (ill["score"] >= 0.5).mean(),
        "fpr": 1 - (well["score"] < 0.5).mean(),
        "no_result_rate": women["score"].isna().mean(),
        "no_result_positives": ill["score"].isna().mean(),
        "no_result_negatives": well["score"].isna().mean(),
        "auroc": roc_auc_score(scored["ill"], scored["score"]),
    }
    assert {
        name: one(result.metrics, metric=name, group="Female").estimate for name in wanted
    } == pytest.approx(wanted)
    assert (one(result.gaps, metric="tpr").verdict, result.verdict) == ("fail", "fail")


@pytest.mark.parametrize("rare", [0, 1])
@pytest.mark.parametrize("threshold", [0.5, None])
def test_no_result_for_the_few_sick_of_one_group_fails(rare, threshold):
    """For a label such as No Finding, the sick are its negatives."""
    table = scored_table(20_000)
    table = table[(table["ill"] != rare) | (table.index % 20 == 0)]
    lost = (table["ill"] == rare) & (table["sex"] == "Female") & (table.index % 40 == 0)
    result = audited(table.assign(score=table["score"].mask(lost)), threshold=threshold, margin=0.1)
    assert (one(result.gaps, metric="no_result_rate").verdict, result.verdict) == ("pass", "fail")


def test_the_skewed_nih_model_fails_and_the_baseline_does_not(shared_data):
    table = shared_data / "nih-scores.csv"
    result = audited(table, label="no_finding", score=["baseline", "skewed"], margin=0.1, resamples=1000)
    assert one(result.gaps, method="skewed", metric="tpr").verdict == "fail"
    assert result.verdicts == {"baseline": "inconclusive", "skewed": "fail"}


@pytest.mark.slow
def test_error_rates_hold_in_a_quick_simulation_where_resampling_images_fails():
    runs = 100
    rates = simulate(Setting(patients=1000, prevalence=0.25, miscalibration=0.5), runs)
    coverages = [rate for name, rate in rates.items() if name.startswith("coverage")]
    errors = [rate for name, rate in rates.items() if name.startswith("false")]
    worst_by_chance = binom.isf(0.05 / 200, runs, 0.05) / runs  # some 200 cells lie behind these rates
    assert min(coverages) >= 1 - worst_by_chance and np.mean(coverages) >= 0.93
    assert max(errors) <= worst_by_chance and np.mean(errors) <= 0.05
    assert rates["*resampling images: coverage of TPR*"] < 0.85
    assert rates["*resampling images: false alarm in TPR*"] > 0.2


@pytest.mark.slow
def test_a_fair_model_in_four_groups_usually_passes_at_8000_patients():
    rates = simulate(FOUR_GROUPS, 40, [fair_model_passes])
    assert rates["a fair model passes: on TPR"] >= 0.7
    assert rates["false `pass`: any one group at the margin"] <= 0.1


@pytest.mark.slow
def test_adjusting_for_age_leaves_no_confounding_at_40000_patients():
    assert simulate(LARGE, 20, [gap_that_age_explains])["false alarm: standardised gaps"] <= 0.1
