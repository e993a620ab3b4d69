"""Ordinary exports that could be misread: several splits or findings, coarse keys, and damaged ids."""

import numpy as np
import pandas as pd
import pytest
from scored_cohorts import audited, one, scored_table

from fairscale_ray import InputError


@pytest.fixture
def table():
    return scored_table(300, female_shift=1.5).assign(accession=lambda rows: "A" + rows.index.astype(str))


def same(first, second):
    pd.testing.assert_frame_equal(first.metrics.drop(columns="split"), second.metrics.drop(columns="split"))


@pytest.mark.parametrize(
    ("column", "names"),
    [("split", ["train", "validation", "test"]), ("Subset", ["Training", "val", "Test set"])],
)
@pytest.mark.parametrize("in_second_table", [False, True])
def test_only_the_test_split_is_audited(table, column, names, in_second_table):
    table[column] = np.repeat(names, 200)
    options = {"demographics": table.drop(columns="score")} if in_second_table else {}
    scores = table[["patient", "accession", "score"]] if in_second_table else table
    result = audited(scores, **options)
    same(result, audited(table[400:]))
    assert result.notes == ["Rows left out because their split is not test: 400."]
    same(audited(scores, split="valid", **options), audited(table[200:400]))


def test_one_file_gives_its_validation_rows_for_the_threshold(table):
    table["split"] = np.repeat(["validation", "test"], 300)
    same(
        audited(table, threshold=None, validation=table),
        audited(table[300:], threshold=None, validation=table[:300]),
    )


def test_splits_with_none_called_test_are_refused_unless_they_are_the_groups(table):
    table["split"] = np.repeat(["site-a", "site-b"], 300)
    with pytest.raises(InputError, match="--split"):
        audited(table)
    assert audited(table, split="Site-B").split == "site-b"
    assert one(audited(table, group="sex*split").counts, group="all").images == 600


@pytest.mark.parametrize("column", ["finding", "Befund", "class_id", "Model Name"])
@pytest.mark.parametrize("patient", ["patient", None])
def test_a_row_per_finding_is_refused_and_the_column_named(table, column, patient):
    values = [1, 2] if column == "class_id" else ["Effusion", "Nodule"]
    stacked = pd.concat([table.assign(**{column: value}) for value in values])
    stacked = stacked if patient else stacked.drop(columns="patient")
    with pytest.raises(InputError, match=f"a row for each '{column}'"):
        audited(stacked, patient=patient, one_row_per_patient=not patient)


def test_findings_of_different_patients_are_not_pooled_either(table):
    with pytest.raises(InputError, match="a row for each 'pathology'"):
        audited(table.assign(pathology=np.repeat(["Effusion", "Nodule"], 300)))


ORDINARY = {
    "View Position": lambda table: np.tile(["PA", "LATERAL"], 300),
    "Aufnahme": lambda table: np.tile(["L", "R"], 300),
    "taken": lambda table: np.tile(["2020-01-01", "2021-01-01"], 300),
    "timepoint": lambda table: np.tile(["before", "after"], 300),
    "scanner": lambda table: np.random.default_rng(0).choice(["Alpha", "Beta"], 600),
    "Finding Labels": lambda table: np.where(table["ill"], "Effusion", "No Finding"),
    "finding": lambda table: np.where(table["ill"], "Effusion", "none"),
    "model_version": lambda table: "v2",
}


@pytest.mark.parametrize("column", ORDINARY)
def test_columns_that_describe_images_are_no_cause_for_refusal(table, column):
    same(audited(table.assign(**{column: ORDINARY[column]})), audited(table))


@pytest.mark.parametrize("exam", ["AccessionNumber", "exam"])
def test_labels_are_joined_by_exam_where_both_tables_name_it(table, exam):
    table[exam] = table.pop("accession") if exam != "exam" else table.pop("accession").index % 2
    scores, truth = table.drop(columns="ill"), table[["patient", exam, "ill"]]
    same(audited(scores, demographics=truth[::-1]), audited(table))
    first_exams = audited(scores, demographics=truth[::2])
    assert one(first_exams.counts, group="all").unlabelled == 300


def test_a_key_that_would_blank_labels_is_refused_and_a_finer_one_offered(table):
    table = table.rename(columns={"accession": "Auftrag"})
    with pytest.raises(InputError, match=r"more than one 'ill'.*also have 'Auftrag'"):
        audited(table.drop(columns="ill"), demographics=table[["patient", "Auftrag", "ill"]])


@pytest.mark.parametrize(
    "spoil", ["{:.5E}".format, lambda number: f"{number:.3E}".replace(".", ","), np.float32]
)
def test_ids_that_lost_digits_are_refused(table, spoil):
    with pytest.raises(InputError, match="has rounded"):
        audited(table.assign(patient=[spoil(100_230_000_000 + row // 2) for row in table.index]))


@pytest.mark.parametrize("respell", [lambda ids: ids.str.lstrip("0"), lambda ids: ids + ".0"])
def test_validation_patients_are_recognised_under_another_spelling(table, respell):
    table["patient"] = [f"{1 + row // 2:08}" for row in table.index]
    with pytest.raises(InputError, match="300 patients are in both"):
        audited(table, threshold=None, validation=table.assign(patient=respell(table["patient"])))


@pytest.mark.parametrize(
    ("policy", "value"), [("negative", 0), ("positive", 1), ("missing", np.nan), ("drop", np.nan)]
)
def test_uncertain_labels_follow_the_policy_and_are_counted(table, policy, value):
    unsure = table.index < 40
    result = audited(table.assign(ill=table["ill"].mask(unsure, -1)), uncertain=policy)
    settled = audited(table.assign(ill=table["ill"].mask(unsure, value)))
    np.testing.assert_allclose(
        *(each.metrics.query("metric == 'tpr'")["estimate"] for each in (result, settled))
    )
    assert result.notes[0].endswith(": 40.")
