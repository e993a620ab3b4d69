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

PLANTED = {
    "train": {"epochs": 8, "learning_rate": 0.01, "patience": None, "precision": "float32"},
    "data.phantom": {"train": 500, "validation": 300, "test": 700, "strength": 0.6},
    "data.attributes": ["sex"],
}
SETTINGS = {
    "clahe": {"clahe.grid": 2},  # 8 tiles of 4 px are noise
    "mmd": {"mmd.weight": 0.25},
    "balanced": {"balanced.by_label": True},
    "resample": {"resample.by_label": True},
}
LEFT_OF_THE_GAP = {
    **dict.fromkeys(
        ["recommended", "equalise", "group-threshold", "reweigh", "prior-offset", "leace"], 1 / 3
    ),
    **dict.fromkeys(["balanced", "resample", "stratified", "fairalm", "groupdro", "mean-match"], 1 / 2),
    **dict.fromkeys(["crop+augment+reweigh+tta", "adversarial", "mmd", "dfr"], 3 / 4),
}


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


def trained(folder, name, **more):
    arm = {"method": name, "curve": {}, "settings": SETTINGS.get(name, {})}
    (planned,) = local.train(folder, PLANTED | more | {"methods": [arm]})[1]
    assert np.mean(by_sex(planned, auroc)) > 0.75  # it learns the finding, and not only the cue
    return planned


def gap(planned):
    return abs(np.diff(by_sex(planned, tpr)).item())


@pytest.mark.parametrize("name", LEFT_OF_THE_GAP)
def test_it_closes_the_planted_gap(name, folder):
    before, after = (gap(trained(folder, each)) for each in ("baseline", name))
    assert before > 0.45 and after < LEFT_OF_THE_GAP[name] * before


@pytest.mark.parametrize(
    "name", [name for name in BUILT_IN if name not in (*LEFT_OF_THE_GAP, "colour-jitter")]
)
def test_it_changes_the_scores(name, folder):
    """These are not aimed at this cue. Class weights act only on a rare class."""
    thin = [{"attribute": "sex", "group": sex, "label": "Nodule", "keep": 0.3} for sex in ("Male", "Female")]
    more = {"data.thin": thin} if name == "class-weight" else {}
    before, after = (
        trained(folder, each, **more).evaluation.read("test").values for each in ("baseline", name)
    )
    assert abs(after - before).max() > 0.02


def test_group_thresholds_equalise_validation_tpr_and_share_the_trained_model(folder):
    plain, split = (trained(folder, name) for name in ("baseline", "group-threshold"))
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
