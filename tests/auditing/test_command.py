"""The audit as a user meets it: tables in, files and exit codes out."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scored_cohorts import audited, one, scored_table
from sklearn.metrics import roc_curve

from fairscale_ray import InputError


@pytest.fixture
def table():
    return scored_table(300, female_shift=1.5)


def test_a_vendors_spreadsheet_and_a_second_file_give_the_clean_result(table, tmp_path):
    vendor = (
        table[["patient", "ill", "score"]].replace({"ill": {0: "No", 1: "yes"}}).rename(columns=str.upper)
    )
    (tmp_path / "vendor.csv").write_text(
        "Results, May\n\n" + vendor.to_csv(sep=";", decimal=",", index=False)
    )
    people = table.assign(
        MRN=table["patient"], Sex=table["sex"].mask(table.index % 2 == 0, table["sex"].str[0])
    )
    people[["MRN", "Sex"]].to_excel(tmp_path / "people.xlsx", index=False)
    result = audited(tmp_path / "vendor.csv", demographics=tmp_path / "people.xlsx", on="patient=MRN")
    pd.testing.assert_frame_equal(result.metrics, audited(table).metrics)
    assert result.notes == ["Rows of the second table that repeat an id, merged with its first row: 300."]


def test_unmatched_and_conflicting_rows_are_counted_and_stay_outside_the_gap(table):
    people = table[["patient", "sex"]].drop_duplicates().iloc[20:]
    contrary = people.head(3).assign(sex="Other")
    stranger = pd.DataFrame({"patient": ["nobody"], "sex": ["F"]})
    result = audited(table.drop(columns="sex"), demographics=pd.concat([people, contrary, stranger]))
    assert [note.rpartition(" ")[2] for note in result.notes] == ["40.", "6.", "1.", "3."]
    assert one(result.metrics, group="missing", metric="tpr").patients == 23
    assert one(result.gaps, metric="tpr", attribute="sex").gap == pytest.approx(
        one(audited(table[46:]).gaps, metric="tpr").gap
    )


def test_the_output_of_predict_goes_straight_in(table):
    manifest = table.assign(path=[f"{row}.png" for row in table.index])
    predicted = manifest[["path"]].assign(ill=table["score"])[::-1]
    result = audited(predicted, score=(), demographics=manifest)
    pd.testing.assert_frame_equal(
        result.gaps.drop(columns="method"), audited(table).gaps.drop(columns="method")
    )


def test_logits_get_ranking_and_threshold_metrics_but_no_calibration(table):
    logits, probabilities = audited(table, score="signal", threshold=0).metrics, audited(table).metrics
    lacking = logits["note"] == "scores are not probabilities"
    assert set(logits.loc[lacking, "metric"]) == {
        "bce",
        "brier",
        "ece",
        "ece_debiased",
        "calibration_in_the_large",
    }
    assert logits.loc[lacking, "estimate"].isna().all()
    np.testing.assert_allclose(logits.loc[~lacking, "estimate"], probabilities.loc[~lacking, "estimate"])


def test_without_a_threshold_none_is_invented(table):
    result = audited(table, threshold=None, margin=0.1)
    assert one(result.metrics, metric="tpr", group="all").note == "no threshold"
    assert result.settings.verdict_metrics == ("auroc",)


def test_a_threshold_is_fitted_on_the_validation_table(table):
    validation = scored_table(200, seed=1)
    fpr, tpr, thresholds = roc_curve(validation["ill"], validation["score"])
    fitted = audited(table, threshold=None, validation=validation)
    pd.testing.assert_frame_equal(
        fitted.metrics, audited(table, threshold=thresholds[np.argmax(tpr - fpr)]).metrics
    )


def test_unknown_labels_are_left_out_and_counted(table):
    result = audited(table.assign(ill=table["ill"].mask(table.index < 30)))
    assert one(result.counts, group="all").unlabelled == 30
    assert one(result.metrics, group="all", metric="auroc").images == 570


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patient": None}, "--one-row-per-patient"),
        ({"label": "il"}, "Did you mean 'ill'"),
        ({"score": ()}, "both score and label"),
        ({"label": ["ill", "sex"]}, "do not pair up"),
        ({"group": "signal"}, "give bands"),
        ({"group": ["age", "age:50"]}, "two sets of bands"),
        ({"threshold": 50}, "another scale"),
        ({"uncertain": "negativ"}, "Did you mean 'negative'"),
        ({"split": "test"}, "--split needs a column"),
        ({name: [f"{name} {at}" for at in range(10_000)] for name in ("label", "score")}, "the most is 200"),
        ({"threshold": None, "validation": scored_table(5, seed=1)}, "at least 10 validation patients"),
        ({"margin": 10}, "margin"),
        ({"threshold": None, "validation": scored_table(5)}, "5 patients are in both"),
        (
            {"group": "site", "demographics": pd.DataFrame({"patient": [1], "site": ["a"]})},
            "No 'patient' is in both",
        ),
        (
            {"group": "site", "demographics": pd.DataFrame({"age": ["030"], "site": ["a"]}), "on": "age"},
            "leading zeros",
        ),
    ],
)
def test_bad_input_is_refused_with_its_mend(table, options, message):
    with pytest.raises(InputError, match=message):
        audited(table, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "code"), [("--margin 0.1", 0), ("--margin 0.1 --fail-on fail", 3), ("--fail-on fail", 2)]
)
def test_exit_codes_and_that_neither_torch_nor_ray_is_imported(table, tmp_path, options, code):
    table.to_csv(tmp_path / "scores.csv")
    line = (
        f"audit scores.csv --label ill --score score --group sex --patient patient --threshold 0.5 {options}"
    )
    command = [sys.executable, "-X", "importtime", "-m", "fairscale_ray", *line.split(), "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == code
    assert ("at margin 0.1: fail" in done.stdout) == (tmp_path / "out/report.html").exists() == (code != 2)
    assert not {"torch", "ray", "mlflow", "Traceback"} & set(done.stderr.split())
