"""A model reads a new table's groups as its study read its own."""

import json
from pathlib import Path

import local
import pandas as pd
import pytest

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.cohort.recoding import Recoding
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.models.stated_groups import groups_in, keep_stated

RACES = ("White", "Black", "Hispanic")
CARD = ModelCard(
    labels=("x",),
    network=ModelSettings(),
    preprocessing=Preprocessing(shape=(8, 8)),
    mean=0,
    std=1,
    attributes={"race": "race", "sex": "sex", "group": "group"},
    groups={"race": RACES, "sex": ("Female", "Male"), "group": ("A", "B")},
)


@pytest.mark.parametrize(
    ("data", "table", "expected"),
    [
        ({}, {"Race": ["WHITE", " white.", None, "unknown"]}, ["White", "White", None, None]),
        (
            {"columns": {"race": "Origin"}, "recode": {"Race": {"1": "White", "9": None}}},
            {"Origin": [1, 9, "black"]},
            ["White", None, "Black"],
        ),
        (
            {"format": "mimic", "recode": {"race": {"Portuguese": "Hispanic"}}},
            {"race": ["WHITE - RUSSIAN", "PORTUGUESE", "UNABLE TO OBTAIN", "Black"]},
            ["White", "Hispanic", None, "Black"],
        ),
        (
            {"format": "chexpert"},
            {"race": ["White or Caucasian", "White"], "ETHNICITY": ["Not Hispanic", "Hispanic/Latino"]},
            ["White", "Hispanic"],
        ),
    ],
)
def test_the_card_recodes_as_the_study_did(data, table, expected):
    recoding = Recoding.of(DataSettings.parse({"labels": ["x"]} | data), ["race"])
    card = CARD.model_copy(update={"recoding": recoding})
    assert list(groups_in(pd.DataFrame(table), card, ["race"])) == expected


@pytest.mark.parametrize("format_1", [False, True])
def test_crossed_groups_are_matched_and_an_unknown_one_is_refused(format_1):
    card = CARD.model_copy(update={"groups": {}, "routes": ("White × Female",)}) if format_1 else CARD
    table = pd.DataFrame({"race": ["WHITE.", None, "Whyte"], "sex": "f"})
    assert list(groups_in(table[:2], card, ["race", "sex"])) == ["White × Female", None]
    with pytest.raises(InputError, match=r"does not know.*Whyte"):
        groups_in(table, card, ["race", "sex"])


def test_an_attribute_survives_a_working_column_of_its_name():
    table = keep_stated(pd.DataFrame({"group": ["a", "B"]})).assign(group="all")
    assert list(groups_in(table, CARD, ["group"])) == ["A", "B"]


@pytest.mark.slow
def test_any_spelling_gets_its_groups_network_and_threshold(tmp_path):
    root = Path(
        str(write_phantom(PhantomSettings(train=60, validation=60, test=20), 32, Location.of(tmp_path)))
    )
    table = pd.read_csv(root / "manifest.csv")
    table["Origin"] = table["sex"].map({"Male": "W", "Female": "Black"})
    table.to_csv(root / "manifest.csv", index=False)
    data = {"format": "table", "root": str(root), "attributes": ["race"], "columns": {"race": "Origin"}}
    data = local.TINY["data"] | data | {"recode": {"race": {"W": "White"}}}
    plan, (planned,) = local.publish(
        tmp_path, {"data": data, "methods": ["stratified"], "train.precision": "float32"}
    )
    model, own, rows = (
        tmp_path / "models/stratified/seed-0",
        planned.evaluation.read("test"),
        plan.table("test", None),
    )

    def check(**columns):
        found = fairscale_ray.predict(model, rows[["path"]].assign(**columns), decisions=True, quiet=True)
        assert list(found["Opacity"]) == pytest.approx(own.values[:, 0], abs=1e-4)
        assert list(found["Opacity decision"]) == list((own.values >= own.thresholds)[:, 0])

    check(Origin=rows["race"].replace("White", "w"))
    card = json.loads((model / "model.json").read_text()) | {"format_version": 1}
    del card["groups"], card["recoding"]
    (model / "model.json").write_text(json.dumps(card))
    check(race=rows["race"].str.upper())
