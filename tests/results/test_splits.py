"""A patient keeps their split: for good in one output folder, and nearly always in a new one."""

import local
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.cohort.build import list_cohort
from fairscale_ray.cohort.draws import stratified_ranks
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.storage import Location
from fairscale_ray.results.splits import hold_splits

LABELS = {"common": 0.3, "rare": 0.02, "middling": 0.1}


def manifest(images, seed=0, prefix="p"):
    random = np.random.default_rng(seed)
    patient = np.sort(random.integers(0, images // 3 + 1, images))
    people = patient.max() + 1
    table = pd.DataFrame(
        {name: (random.random(images) < share).astype(int) for name, share in LABELS.items()}
    )
    return table.assign(
        path=[f"{prefix}{row}.png" for row in range(images)],
        patient=[f"{prefix}{number}" for number in patient],
        sex=random.choice(["F", "M"], people)[patient],
        age=random.integers(20, 90, people)[patient],
        race=random.choice(list("ABCD"), people, p=[0.6, 0.25, 0.12, 0.03])[patient],
    )


def held(folder, table, out="out", **changes):
    table.to_csv(folder / "manifest.csv", index=False)
    given = {"root": str(folder), "labels": list(LABELS), "attributes": ["sex", "age", "race"]} | changes
    data, out = DataSettings.parse(given), Location.of(folder / out)
    splits = hold_splits(list_cohort(data, out / "work"), data, out)
    splits.save(out)
    return splits.cohort.splits.set_axis(splits.cohort.rows["patient"]).groupby("patient").first()


EDITS = {
    "20 images of new patients": lambda table: (pd.concat([table, manifest(20, 1, "new")]), {}),
    "20 images of old patients": lambda table: (
        pd.concat([table, manifest(20, 1, "x").assign(patient="p7")]),
        {},
    ),
    "labels reordered": lambda table: (table, {"labels": list(LABELS)[::-1]}),
    "attributes reordered": lambda table: (table, {"attributes": ["race", "sex", "age"]}),
    "a patient lost": lambda table: (table[table["patient"] != "p0"], {}),
    "a label corrected": lambda table: (table.assign(rare=table["rare"].mask(table.index < 20, 1)), {}),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("split", [{}, {"folds": 5}], ids=str)
def test_an_edit_moves_nobody_in_the_folder_and_few_in_a_new_one(tmp_path, edit, split):
    table = manifest(20_000)
    before = held(tmp_path, table, split=split)
    edited, changes = EDITS[edit](table)
    same, new = (held(tmp_path, edited, out, split=split, **changes) for out in ("out", "new"))
    both = before.index.intersection(new.index)
    assert same.loc[both].equals(before.loc[both]) and same.index.equals(new.index)
    for name in ("test", "validation"):
        assert ((new.loc[both] == name) & (before.loc[both] == name)).sum().sum() > 0.98 * (
            before == name
        ).sum().sum()
    assert not split or (same == "test").sum(axis=1).eq(1).all()


def test_every_group_and_label_gets_its_share(tmp_path):
    table = manifest(20_000).assign(age=lambda table: table["age"] // 20)
    tested = (
        held(tmp_path, table, columns={"band": "age"}, attributes=["sex", "band", "race"])["split"] == "test"
    )
    people = table.groupby("patient").max()
    for column in ("sex", "age", "race", *LABELS):
        for _, members in tested.groupby(people[column]):
            by_chance = np.sqrt(len(members) * 0.2 * 0.8)
            assert abs(members.sum() - 0.2 * len(members)) < max(3, by_chance / 2), column


@settings(max_examples=10)
@given(st.integers(1, 300), st.integers(1, 6), st.integers(0, 99))
def test_ranks_are_a_permutation_that_ignores_row_order(count, columns, seed):
    codes = np.random.default_rng(seed).integers(-1, 3, (count, columns))
    strata = pd.DataFrame(codes, [f"p{row}" for row in range(count)])
    ranks = stratified_ranks(strata, seed)
    assert sorted(ranks) == list(range(count)) and list(stratified_ranks(strata[::-1], seed)) == list(
        ranks[::-1]
    )


def test_a_patient_alone_in_their_stratum_has_the_usual_chance():
    strata = pd.DataFrame({"group": [0] * 47 + [1, 1, 2]}, [f"p{row}" for row in range(50)])
    chances = np.mean([stratified_ranks(strata, seed) < 10 for seed in range(400)], axis=0)
    assert chances[-3:] == pytest.approx(0.2, abs=0.06)


def test_a_patient_who_leaves_and_returns_under_another_spelling_keeps_their_split(tmp_path):
    table = manifest(600, prefix="00")
    before = held(tmp_path, table)
    held(tmp_path, table[300:])
    after = held(tmp_path, table.assign(patient=table["patient"].astype(int), sex="F"))
    assert list(after["split"][before.index.astype(int).astype(str)]) == list(before["split"])


@pytest.mark.parametrize("folds", [None, 3])
def test_another_study_can_name_the_file(tmp_path, folds):
    table = manifest(600)
    first = held(tmp_path, table, split={"folds": folds})
    named = {"file": str(tmp_path / "out/splits.csv"), "seed": 5, "folds": folds}
    second = held(tmp_path, pd.concat([table, manifest(90, 1, "new")]), "other", labels=["rare"], split=named)
    assert second.loc[first.index].equals(first) and second.drop(first.index).iloc[:, 0].nunique() == 3
    with pytest.raises(InputError, match=f"Set data.split.folds to {folds or 'null'}"):
        held(tmp_path, table, "third", split=named | {"folds": 2})
    with pytest.raises(InputError, match=r"No patient in .* is in the dataset"):
        held(tmp_path, manifest(90, 1, "new"), "third", split=named)


def test_until_there_are_results_a_new_seed_draws_afresh(tmp_path):
    table = manifest(600)
    held(tmp_path, table)
    assert held(tmp_path, table, split={"seed": 1}).equals(held(tmp_path, table, "new", split={"seed": 1}))


def test_equal_positives_are_drawn_again_for_a_new_label(tmp_path):
    table, settings = manifest(3000), {"attributes": ["sex"], "split": {"positives_per_group": 10}}
    held(tmp_path, table, labels=["common"], **settings)
    tested = held(tmp_path, table, **settings).query("split == 'test'").index
    assert table[table["patient"].isin(tested)].groupby("sex")["rare"].sum().min() >= 10


@pytest.mark.slow
def test_inspect_and_run_agree_and_finished_results_hold_the_splits(tmp_path):
    def splits(**changes):
        return (
            local.plan(tmp_path, drawn | changes)[0].cohorts["(own)"].rows.groupby("patient")["split"].first()
        )

    drawn = {"data.split.official": False, "data.phantom": {"train": 90, "validation": 1, "test": 1}}
    quick = {"inspect": {"shuffles": 99, "gallery": 0, "images_per_class": 0}}
    found = fairscale_ray.inspect(local.TINY, tmp_path, overrides=drawn | quick)
    listed = pd.read_csv(tmp_path / "splits.csv", index_col="patient")["split"]
    assert splits().to_dict() == listed.to_dict()
    assert dict(found.cohort.query("attribute == 'all'")[["split", "patients"]].values) == dict(
        listed.value_counts()
    )
    local.publish(tmp_path, drawn | {"train.epochs": 0})
    reseeded = drawn | quick | {"data.split.seed": 1}
    with pytest.raises(InputError, match=r"would change split, because of data.split.seed \(default → 1\)"):
        fairscale_ray.run(local.TINY, tmp_path, overrides=reseeded)
    assert "keeps the old" in fairscale_ray.inspect(local.TINY, tmp_path, overrides=reseeded).cautions[0]
    assert splits().to_dict() == listed.to_dict()
    (tmp_path / "splits.csv").unlink()  # then the predictions tell who was held out
    grown = splits(**{"data.phantom.train": 120})
    assert grown[listed.index].to_dict() == listed.to_dict()
