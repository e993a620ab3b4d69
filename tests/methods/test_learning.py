"""Every registered method, trained for real on the phantom."""

import local
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fairscale_ray.methods import METHODS
from fairscale_ray.models.model import read_card

pytestmark = pytest.mark.slow
BUILT_IN = [name for name, cls in METHODS.items() if cls.__module__.startswith("fairscale_ray.")]
LONGER = {"train.epochs": 12, "data.phantom.train": 500, "train.patience": None}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("methods")


def by_sex(planned, measure, split="test"):
    rows, arrays = planned.evaluation.targets[split].rows, planned.evaluation.read(split)
    columns = (rows.labels[:, 0], arrays.values[:, 0], arrays.thresholds[:, 0])
    return [measure(*(column[rows.groups["sex"] == sex] for column in columns)) for sex in (0, 1)]


def auroc(labels, scores, _):
    return roc_auc_score(labels, scores)


def tpr(labels, scores, thresholds):
    return (scores >= thresholds)[labels == 1].mean()


@pytest.mark.parametrize(
    "name",
    [
        "baseline",
        "recommended",
        "crop+augment+reweigh+tta",
        *(name for name in BUILT_IN if name != "colour-jitter"),
    ],
)
def test_it_learns_the_finding_and_not_only_the_cue(name, folder):
    arm = {
        "method": name,
        "curve": {},
        "settings": {"clahe.grid": 2} if name == "clahe" else {},
    }  # 8 tiles of 4 px are noise
    (planned,) = local.train(folder, LONGER | {"methods": [arm], "data.phantom.strength": 0.3})[1]
    assert np.mean(by_sex(planned, auroc)) > 0.65


def test_recommended_removes_most_of_the_planted_gap(folder):
    phantom = {"train": 1000, "validation": 300, "test": 1000, "strength": 0.8}
    arms = ["baseline", {"method": "recommended", "curve": {}}]
    models = local.train(folder, LONGER | {"methods": arms, "data.phantom": phantom})[1]
    before, after = (np.diff(by_sex(planned, tpr)).item() for planned in models)
    assert before > 0.3 and abs(after) < before / 3


def test_group_thresholds_equalise_validation_tpr_and_share_the_trained_model(folder):
    plain, split = local.train(
        folder, LONGER | {"methods": ["baseline", "group-threshold"], "data.phantom.validation": 200}
    )[1]
    assert plain.trial.folder == split.trial.folder
    assert abs(np.diff(by_sex(split, tpr, "validation")).item()) < 0.08
    assert set(read_card(plain.evaluation.folder).thresholds) == {""}
    assert set(read_card(split.evaluation.folder).thresholds) == {"", "Female", "Male"}


@pytest.mark.parametrize("name", ["augment+tta", "adversarial+resample+dfr", "stratified+jitter"])
def test_methods_learn_from_volumes_too(name, folder):
    volumes = {
        "data.phantom": {"volumes": True, "train": 300, "validation": 60, "test": 100, "strength": 0.2}
    }
    (planned,) = local.train(folder, LONGER | volumes | {"methods": [name], "data.image_size": 20})[1]
    assert np.mean(by_sex(planned, auroc)) > 0.62
