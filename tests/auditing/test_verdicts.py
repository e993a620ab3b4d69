import numpy as np
import pandas as pd
import pytest
from scored_cohorts import audited, one, scored_table

from benchmarks.error_rates import Setting, simulate


@pytest.mark.parametrize(
    ("patients", "shift", "margin", "verdict"),
    [(3000, 0, 0.1, "pass"), (3000, 1, 0.1, "fail"), (100, 0, 0.1, "inconclusive"), (100, 1, None, None)],
)
def test_the_verdict_follows_the_evidence(patients, shift, margin, verdict):
    result = audited(scored_table(patients, female_shift=shift), margin=margin)
    assert result.verdict == verdict
    assert one(result.gaps, metric="tpr").verdict == verdict


def test_a_group_too_small_to_judge_prevents_a_pass():
    table = scored_table(3000)
    table.loc[:5, "sex"] = "Intersex"
    gap = one(audited(table, margin=0.1).gaps, metric="tpr")
    assert gap.high < 0.1
    assert (gap.verdict, gap.note) == ("inconclusive", "too few positive patients: Intersex")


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


def test_a_model_cannot_pass_by_giving_no_result_for_one_group():
    table = scored_table(4000)
    table.loc[(table["sex"] == "Female") & (table.index % 3 == 0), "score"] = np.nan
    result = audited(table, margin=0.1)
    rate = table.loc[table["sex"] == "Female", "score"].isna().mean()
    assert one(result.metrics, metric="no_result_rate", group="Female").estimate == pytest.approx(rate)
    assert (one(result.gaps, metric="tpr").verdict, result.verdict) == ("pass", "fail")


def test_the_skewed_nih_model_fails_and_the_baseline_does_not(shared_data):
    table = shared_data / "nih-scores.csv"
    result = audited(table, label="no_finding", score=["baseline", "skewed"], margin=0.1, resamples=1000)
    assert one(result.gaps, method="skewed", metric="tpr").verdict == "fail"
    assert result.verdicts == {"baseline": "inconclusive", "skewed": "fail"}


def test_error_rates_hold_in_a_quick_simulation_where_resampling_images_fails():
    runs = 150
    rates = simulate(Setting(patients=1000, prevalence=0.25, miscalibration=0.5), runs)
    allowance = 2.5 * np.sqrt(0.05 * 0.95 / runs)
    assert min(rate for name, rate in rates.items() if name.startswith("coverage")) >= 0.95 - allowance
    assert max(rate for name, rate in rates.items() if name.startswith("false")) <= 0.05 + allowance
    assert rates["image-level coverage"] < 0.8
    assert rates["image-level false alarm"] > 0.2
