"""What a study's cohorts must be, and what is refused before any training."""

import subprocess
import sys
from pathlib import Path

import cv2
import layouts
import local
import numpy as np
import pandas as pd
import pytest

from fairscale_ray import InputError
from fairscale_ray.auditing.population import Population
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.common.storage import Location
from fairscale_ray.models.model import read_card
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.preparing import refuse_copies
from fairscale_ray.study.loading import load_study

STUDY = local.TINY | {"data": {"labels": ["sick"], "attributes": ["sex", "age"], "image_size": 16}}


def people(seed, ids=range(1, 101)):
    random, count = np.random.default_rng(seed), len(ids)
    columns = {"sick": random.integers(0, 2, count), "sex": random.choice(["F", "M"], count)}
    table = pd.DataFrame({"patient": ids, **columns, "age": random.integers(20, 90, count)})
    return table.assign(path=[f"{seed}-{row}.png" for row in range(count)])


def write(folder, own, external=None, images=False):
    """The overrides that name these tables."""
    random, overrides = np.random.default_rng(0), {}
    for key, table in {"data": own, "external.other": external}.items():
        if table is not None:
            (root := folder / key).mkdir()
            table.to_csv(root / "manifest.csv", index=False)
            for name in table["path"] if images else ():
                cv2.imwrite(str(root / name), random.integers(0, 256, (16, 16), np.uint8))
            overrides[f"{key}.root"] = str(root)
    return overrides


def read(folder, overrides):
    return local.cohorts(load_study(STUDY, overrides=overrides), folder)


LONG = [f"MRN{7_000_000 + 1237 * number}" for number in range(100)]


@pytest.mark.parametrize(
    ("own", "external", "message"),
    [
        (people(0).assign(sick=0), None, "never varies: sick"),
        (people(0).assign(split=["train", "test"] * 50, sick=[0, 1] * 50), None, "among the training images"),
        (people(0).assign(sex=range(100)), None, "'sex' has 100 different values"),
        (people(0), people(1).assign(sex=range(100)), "external.other: 'sex' has 100 different values"),
        (people(0), people(0)[:30].assign(path=people(1)["path"]), "30 of its patients"),
        (
            pd.concat([people(0), people(2, LONG)]),
            pd.concat([people(1), people(2, LONG)[:1]]),
            "1 of its patients",
        ),
        (people(0), people(1).replace("1-5.png", "../data/0-7.png"), "1 of its images"),
    ],
)
def test_a_cohort_that_cannot_give_a_right_answer_is_refused(tmp_path, own, external, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, write(tmp_path, own, external))


@pytest.mark.parametrize("seed", range(1, 6))
@pytest.mark.parametrize("ids", [range(1, 101), LONG])
def test_strangers_may_share_their_numbers(tmp_path, ids, seed):
    assert len(read(tmp_path, write(tmp_path, people(0, ids), people(seed, ids)))["other"].rows) == 100


def test_a_public_datasets_ids_always_mean_the_same_patients(tmp_path):
    for name, patients in (("all", 30), ("part", 2)):
        layouts.write_nih(tmp_path / name, patients, size=16, seed=patients)
    data = {"format": "nih", "root": str(tmp_path / "all"), "labels": ["Pneumothorax"]}
    with pytest.raises(InputError, match="2 of its patients"):
        read(tmp_path, {"data": data, "external.other": data | {"root": str(tmp_path / "part")}})


def test_a_copied_image_is_found_under_another_name_and_compression(tmp_path):
    overrides = write(tmp_path, people(0), people(1), images=True)
    for blank in ("data/0-0.png", "external.other/1-0.png"):
        cv2.imwrite(str(tmp_path / blank), np.zeros((16, 16), np.uint8))
    plan = local.plan(tmp_path, overrides, STUDY)[0]
    refuse_copies(plan.sharded)
    picture = cv2.imread(str(tmp_path / "data/0-7.png"), cv2.IMREAD_GRAYSCALE)
    cv2.imwrite(str(tmp_path / "external.other/1-3.png"), picture, [cv2.IMWRITE_PNG_COMPRESSION, 0])
    with pytest.raises(InputError, match=r"external\.other: 1 of its images.*1-3\.png"):
        refuse_copies(local.plan(tmp_path, overrides, STUDY)[0].sharded)


def test_an_external_cohorts_groups_take_the_studys_spelling(tmp_path):
    tables = people(0).assign(race=["White", "Black"] * 50), people(1).assign(race=["WHITE", "Asian"] * 50)
    cohort = read(tmp_path, write(tmp_path, *tables) | {"data.attributes": ["race", "sex*race"]})["other"]
    assert set(cohort.rows["race"]) == {"White", "Asian"} and "Female × White" in set(cohort.rows["sex*race"])
    assert "WHITE" not in " ".join(cohort.flow["group"])


@pytest.mark.slow
def test_attributes_named_like_our_own_columns_keep_their_values(tmp_path):
    table = people(0).assign(fold=["skin", "none"] * 50, age_years=[30, 70] * 50)
    overrides = write(tmp_path, table, images=True) | {
        "data.attributes": ["fold", "age_years"],
        "train.epochs": 0,
    }
    local.publish(tmp_path, overrides, STUDY)
    found = pd.read_parquet(tmp_path / "predictions/baseline/seed-0.parquet")
    assert set(zip(found["fold"], found["age_years"], strict=True)) == {("skin", "<40"), ("none", "60-79")}


@pytest.mark.parametrize("name", ["fold", "slot", "key", "score_sick", "threshold_sick", "sick decision"])
def test_a_name_that_we_must_write_is_refused(name):
    with pytest.raises(InputError, match=f"'{name}' is listed twice or reserved"):
        load_study(STUDY, overrides={"data.attributes": [name], "data.split.folds": 2})


def test_a_column_named_after_a_label_wins_over_nihs_list(tmp_path):
    facts = layouts.write_nih(tmp_path, 30, size=16)
    file = next(tmp_path.glob("Data_Entry*"))
    pd.read_csv(file).assign(Mass=1 - facts["Mass"]).to_csv(file, index=False)
    rows = read(tmp_path, {"data": {"format": "nih", "root": str(tmp_path), "labels": ["Mass", "Edema"]}})[
        OWN
    ].rows
    assert list(rows["Mass"]) == list(1 - facts["Mass"]) and list(rows["Edema"]) == list(facts["Edema"])


def test_a_refusal_never_waits_for_torch_or_ray(tmp_path):
    study = STUDY | {"data": STUDY["data"] | {"root": write(tmp_path, people(0).assign(sick=1))["data.root"]}}
    program = f"""
import sys, fairscale_ray
try:
    fairscale_ray.run({study!r}, {str(tmp_path / "out")!r})
except fairscale_ray.InputError as error:
    print(error, sorted({{"torch", "ray", "mlflow"}} & set(sys.modules)))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "never varies" in printed and printed.endswith("[]\n")


def test_bands_to_adjust_for_are_kept_apart_from_the_attribute(tmp_path):
    plan, _ = local.plan(tmp_path, {"audit.adjust_for": ["age:50"]})
    rows = plan.table("test", None)
    population = Population.of(rows, ["Opacity"], ["sex", "age"], ["age:50"])
    assert set(rows["age"]) == {"<40", "40-59", "60-79", "80+"}
    assert pd.crosstab(population.groupings[1].case_mix.stratum, rows["age_years"] >= 50).gt(
        0
    ).sum().tolist() == [1, 1]


def test_a_group_of_a_few_patients_gets_no_threshold_of_its_own(tmp_path):
    arm = {"method": "group-threshold", "settings": {"group-threshold.attributes": ["age"]}}
    plan, (planned,) = local.train(
        tmp_path, {"methods": [arm], "train.epochs": 1, "data.phantom.validation": 100}
    )
    rows, card = plan.table("validation", None), read_card(planned.evaluation.folder)
    scarcer = rows.groupby(["age", "Opacity"])["patient"].nunique().unstack(fill_value=0).min(axis=1)
    assert {group: card.thresholds[group][0] is not None for group in scarcer.index} == (
        scarcer >= 10
    ).to_dict()
    assert 0 < (scarcer >= 10).sum() < len(scarcer)


def test_a_manifest_in_another_encoding_is_named_and_then_read(tmp_path):
    root = write_phantom(PhantomSettings(train=20, validation=10, test=10), 32, Location.of(tmp_path))
    manifest = Path(str(root), "manifest.csv")
    pd.read_csv(manifest).assign(site="Zürich").to_csv(manifest, index=False, encoding="cp1252")
    settings = {"data.format": "table", "data.root": str(root), "data.attributes": ["site"]}
    with pytest.raises(InputError, match="--encoding"):
        local.plan(tmp_path, settings)
    plan, _ = local.plan(tmp_path, settings | {"data.encoding": "cp1252"})
    assert set(plan.table("test", None)["site"]) == {"Zürich"}
