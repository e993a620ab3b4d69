"""One's own table: its columns, the cohort rules and the splits."""

import tempfile
from pathlib import Path

import local
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location


def manifest(patients=100, seed=0):
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), random.integers(1, 4, patients))
    return pd.DataFrame(
        {
            "path": [f"scans/{row:04d}.png" for row in range(len(patient))],
            "patient": [f"p{number}" for number in patient],
            "sick": random.integers(0, 2, len(patient)),
            "worse": random.integers(0, 2, len(patient)),
            "sex": np.where(patient % 4, "M", "F"),
            "age": random.integers(20, 90, patients)[patient],
        }
    )


def build(table, root=None, **changes):
    """The cohort and its splits."""
    with tempfile.TemporaryDirectory() as scratch:
        root = root or Path(scratch)
        table.to_csv(root / "manifest.csv", index=False)
        data = DataSettings.parse({"root": str(root), "labels": ["sick", "worse"]} | changes)
        cohort = local.cohort(data, Location.of(scratch))
    return cohort, cohort.folds


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"pixels")


@settings(max_examples=10)
@given(st.integers(12, 80), st.integers(0, 99), st.sampled_from([None, 2, 5]))
def test_splits_are_by_patient_and_ignore_row_order(patients, seed, folds):
    table, split = manifest(patients, seed), {"seed": seed, "folds": folds}
    cohort, splits = build(table, split=split)
    assert np.array_equal(splits, build(table.sample(frac=1, random_state=seed), split=split)[1])
    assert list(splits[0]) == list(cohort.rows["split"])
    for fold in splits:
        assert set(fold) == {"train", "validation", "test"}
        assert pd.Series(fold).groupby(cohort.rows["patient"]).nunique().max() == 1
    assert not folds or ((np.array(splits) == "test").sum(axis=0) == 1).all()


def test_the_split_is_stratified_and_follows_its_seed():
    first, second = (build(manifest(400), split={"seed": seed})[0].rows for seed in (0, 1))
    people = first.drop_duplicates("patient")
    assert people["split"].value_counts().to_dict() == {"train": 280, "test": 80, "validation": 40}
    assert (people.query("split == 'test'")["sex"] == "Female").sum() == pytest.approx(20, abs=2)
    assert 0.1 < (second["split"][first["split"] == "test"] == "test").mean() < 0.35


def test_a_given_split_is_used_and_checked():
    table = manifest(30)
    table["split"] = table["patient"].str[-1].map({"0": "Test", "1": "val"}).fillna("train")
    assert list(build(table)[1][0]) == list(table["split"].str.lower().replace("val", "validation"))
    without_validation = build(table.replace("val", "train"))[1][0]
    assert list(without_validation == "test") == list(table["split"] == "Test")
    assert "validation" in without_validation
    table.loc[table["patient"].duplicated().idxmax(), "split"] = "val"
    with pytest.raises(InputError, match=r"1 patient.* in more than one split"):
        build(table)
    assert len(build(table, split={"official": False})[0].rows) == len(table)


def test_equal_positives_per_group_and_label():
    cohort, (split,) = build(manifest(300), one_image_per_patient=True, split={"positives_per_group": 12})
    tested = cohort.rows[split == "test"]
    assert tested.groupby("sex")[["sick", "worse"]].sum().min().min() >= 12
    assert tested["sex"].value_counts().max() <= 24
    with pytest.raises(InputError, match=r"sex Female has .* not 500"):
        build(manifest(), split={"positives_per_group": 500})


def test_thinning_marks_its_share_of_one_training_cell_and_leaves_the_rows():
    cell = {"attribute": "sex", "group": "Male", "label": "sick", "keep": 0.25}
    (whole, (before,)), (cohort, (after,)) = build(manifest()), build(manifest(), thin=[cell])
    members = (cohort.rows["sex"] == "Male") & (cohort.rows["sick"] == 1) & (before == "train")
    assert cohort.rows.drop(columns="path").equals(whole.rows.drop(columns="path"))
    assert list(after[~members]) == list(before[~members])
    assert (after[members] == "train").sum() == round(0.25 * members.sum())
    both = build(manifest(), thin=[cell | {"splits": ["train", "validation"]}])[1][0]
    assert set(before[both == "thinned"]) == {"train", "validation"}


def test_every_exclusion_is_counted_by_group():
    table = manifest()
    table.loc[:2, "age"], table.loc[10:14, "sex"], table.loc[20:25, "sick"] = 411, "unknown", -1
    rules = {"keep_groups": {"sex": ["Female", "Male"]}, "uncertain": "drop", "single_label": True}
    cohort, _ = build(
        table, **rules, only_findings=["sick", "worse"], cap={"worse": 20}, one_image_per_patient=True
    )
    flow = cohort.flow.set_index(["attribute", "group"]).sort_index()
    assert list(cohort.flow.query("attribute == 'all'")["images"][:4]) == [len(table), 3, 5, 6]
    assert cohort.flow["reason"].nunique() == 8
    for key, left in {
        ("all", "all"): len(cohort.rows),
        ("sex", "Female"): (cohort.rows["sex"] == "Female").sum(),
    }.items():
        listed = flow.loc[key, "reason"] == "listed in the dataset"
        assert flow.loc[key, "images"].where(listed, -flow.loc[key, "images"]).sum() == left
    assert (cohort.rows["sick"] + cohort.rows["worse"] == 1).all()
    assert cohort.rows["patient"].is_unique


def test_one_image_per_patient_has_the_most_positives_and_is_the_first_on_ties():
    table = manifest()
    best = (table["sick"] + table["worse"]).groupby(table["patient"]).idxmax()
    assert list(build(table, one_image_per_patient=True)[0].rows["image"]) == sorted(table["path"][best])


@pytest.mark.parametrize(("policy", "value"), [("negative", 0), ("positive", 1), ("missing", np.nan)])
def test_uncertain_and_blank_labels(policy, value):
    table = manifest(20).astype({"sick": object})
    table.loc[:2, "sick"] = [-1, "", "yes"]
    np.testing.assert_array_equal(build(table, uncertain=policy)[0].rows["sick"][:3], [value, np.nan, 1])


def test_columns_and_values_can_be_mapped():
    table = manifest(20)
    theirs = table.rename(columns={"path": "File", "patient": "MRN", "sex": "S", "sick": "dx"})
    theirs["S"] = theirs["S"].map({"F": 2, "M": 1})
    columns, recode = (
        {"path": "File", "patient": "MRN", "sex": "S", "sick": "dx"},
        {"sex": {1: "Male", 2: "Female"}},
    )
    mapped = build(theirs, columns=columns, recode=recode)[0].rows
    assert mapped.drop(columns="path").equals(build(table)[0].rows.drop(columns="path"))


def test_paths_as_people_write_them(tmp_path):
    root, table = tmp_path / "data", manifest(12)
    touch(
        tmp_path,
        "data/scans/0000.png",
        "data/scans/0001.jpg",
        "data/scans/0002.png",
        "data/a b/é.png",
        "beside.png",
    )
    written = [
        "./scans/0000.png",
        "scans\\0001.png",
        str(root / "scans/0002.png"),
        "a b/é.png",
        "../beside.png",
    ]
    table.loc[:4, "path"] = written
    rows = build(table, root)[0].rows.query("stamp.notna()")
    assert set(rows["image"]) == {
        "scans/0000.png",
        "scans/0001.jpg",
        "scans/0002.png",
        "a b/é.png",
        str(tmp_path / "beside.png"),
    }
    assert all(Path(path).exists() for path in rows["path"])


@pytest.mark.parametrize("blank", [None, "lungs/gone.png"])
def test_masks_from_a_column_or_a_folder_and_their_stamps(blank, tmp_path):
    table = manifest(12)
    table["mask"] = table["path"].str.replace("scans/", "lungs/").str.replace(".png", "_mask.png")
    touch(tmp_path, *table["path"], *table["mask"][1:])
    table.loc[0, "mask"] = blank
    by_column = build(table, tmp_path)[0]
    by_folder = build(
        table.drop(columns="mask"), tmp_path, masks={"folder": "lungs", "names": "{name}_mask"}
    )[0]
    assert list(by_column.rows["mask"]) == [str(tmp_path / name) for name in table["mask"][1:]]
    assert by_folder.rows.equals(by_column.rows)
    assert by_folder.flow.query("reason == 'no mask' and attribute == 'all'")["images"].item() == 1
    (tmp_path / table["mask"][1]).write_bytes(b"redrawn")
    assert list(np.flatnonzero(build(table, tmp_path)[0].rows["stamp"] != by_column.rows["stamp"])) == [0]


@pytest.mark.parametrize(
    ("change", "data", "message"),
    [
        (
            lambda table: pd.concat([table, table[:1].assign(path="./scans/0000.png", patient="other")]),
            {},
            "listed twice",
        ),
        (lambda table: table.replace("p3", None), {}, "no patient in row"),
        (lambda table: table.drop(columns="patient"), {}, "data.columns.patient"),
        (lambda table: table.replace({"p3": "007", "p4": "7.0"}), {}, "differ only in spelling"),
        (lambda table: table.assign(sick="maybe"), {}, "'maybe' is not a label"),
        (lambda table: table.assign(split="later"), {}, "not later"),
        (lambda table: table.assign(split="train"), {}, "left for test"),
        (lambda table: table.assign(patient="one"), {}, "needs all three splits"),
        (lambda table: table[:0], {}, "lists no images"),
        (lambda table: table, {"keep_groups": {"sex": ["Femal"]}}, "Did you mean 'Female'"),
        (lambda table: table, {"age_range": [0, 1]}, "No image is left"),
        (lambda table: table, {"tables": {"manifests": "x"}}, "Did you mean 'manifest'"),
        (lambda table: table, {"labels": ["split"]}, "reserved"),
        (lambda table: table, {"split": {"folds": 3, "official": True}}, "each choose the test patients"),
    ],
)
def test_bad_input_names_its_cause(change, data, message):
    with pytest.raises(InputError, match=message):
        build(change(manifest(12)), **data)
