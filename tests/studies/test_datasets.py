"""Each reader's layout and each recipe, run to a report on a small invented cohort."""

from pathlib import Path

import layouts
import pandas as pd
import pytest

import fairscale_ray
from fairscale_ray.study.loading import recipe_path

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ray")]
SMALL = {
    "data.image_size": 32,
    "model.name": "small",
    "train.epochs": 1,
    "train.batch_size": 32,
    "seeds": [0],
    "audit.resamples": 100,
    "inspect.shuffles": 99,
    "shortcuts.saliency_images": 10,
    "tracking.models": False,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    layouts.write_mimic(folder / "mimic", 240, chexmask=True)
    layouts.write_chexpert(folder / "chexpert", 100, chexmask=True)
    layouts.write_chexpert_plus(folder / "plus")
    layouts.write_nih(folder / "nih", 400)
    layouts.write_adni(folder / "adni", 60, tissue_maps=True)
    return folder


def run(recipe, root, out, settings=None):
    result = fairscale_ray.run(recipe_path(recipe), out, root, SMALL | (settings or {}))
    assert not result.failures and result.metrics.query("metric == 'bce'")["estimate"].notna().any()
    return result, Path(result.report).read_text()


@pytest.mark.parametrize("name", ["chexpert", "plus"])
def test_init_then_run(data, tmp_path, name):
    study = fairscale_ray.init(data / name, out=tmp_path / "study.yaml").study
    result = fairscale_ray.run(study, tmp_path / "out", overrides=SMALL | {"methods": ["baseline"]})
    assert {"White", "Black", "Female"} <= set(result.metrics["group"])


def test_wang_on_x_rays_from_mimic_to_chexpert(data, tmp_path):
    settings = {
        "external.chexpert.root": str(data / "chexpert"),
        "model.pooling": "native",
        "data.labels": ["No Finding", "Pneumothorax"],
    }
    result, page = run("paper1-xray", data / "mimic", tmp_path, settings)
    assert set(result.metrics["split"]) == {"test", "chexpert"} and result.metrics["method"].nunique() == 26
    assert set(result.tables["attribute_networks"]["split"]) == {"test", "distorted", "chexpert"}
    assert (
        "before fine-tuning" in set(result.tables["probes"]["method"]) and "Where the networks look" in page
    )
    assert "Reading the groups from the images" in page and "What the features encode" in page
    scores = pd.read_parquet(tmp_path / "predictions" / "baseline" / "seed-0.parquet")
    assert scores["threshold_No Finding"].nunique() == 1 and scores["split"].nunique() == 3  # frozen


def test_wang_on_mri(data, tmp_path):
    result, page = run("paper1-mri", data / "adni", tmp_path, {"data.image_size": 16, "train.batch_size": 16})
    assert result.metrics["method"].nunique() == 11
    networks = result.tables["attribute_networks"]
    assert set(networks["attribute"]) == {"age", "sex"} and networks["estimate"].notna().any()
    assert "Reading the groups from the images" not in page  # no group has 10 test patients


def test_a_3d_resnet_trains_and_predicts(data, tmp_path):
    settings = {"data.image_size": 16, "model.name": "resnet18", "methods": ["augment"], "shortcuts": {}}
    run("paper1-mri", data / "adni", tmp_path, settings)
    with pytest.raises(fairscale_ray.InputError, match="`path` and `mask`"):
        fairscale_ray.predict(tmp_path / "models" / "augment" / "seed-0", data / "adni")


@pytest.mark.parametrize(
    ("recipe", "settings", "methods"),
    [
        ("paper2", {"model.name": "shallow-wide", **{f"data.thin.{i}.keep": 0.5 for i in range(4)}}, 3),
        ("paper2-networks", {"model.name": "shallow", "model.pretrained": False}, 4),
        ("paper2-cohort", {"data.labels": ["No Finding", "Effusion", "Pneumothorax"]}, 1),
    ],
)
def test_kwasniewska_and_szankin(data, tmp_path, recipe, settings, methods):
    assert run(recipe, data / "nih", tmp_path, settings)[0].metrics["method"].nunique() == methods


def test_the_preprocessing_paper(data, tmp_path):
    settings = {"external.chexpert.root": str(data / "chexpert"), "data.split.positives_per_group": 2}
    settings |= {f"{cohort}.masks.chexmask": ["chexmask.csv"] for cohort in ("data", "external.chexpert")}
    result, _ = run("paper3", data / "mimic", tmp_path, settings)
    whole = result.metrics.query("group == 'all'")
    assert (whole.groupby("split")["images"].nunique() == 1).all()  # every arm has the same rows
    assert set(result.tables["probes"]["split"]) == {"test", "chexpert"}
