"""Exclusive classes and colour, through planning, training and every method."""

import local
import numpy as np
import pandas as pd
import photographs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scored_cohorts import audited, one, read_report
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.common.task import against_the_rest
from fairscale_ray.methods import METHODS

NEED_MASKS = {"mask", "crop"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    photographs.write_photographs(folder := tmp_path_factory.mktemp("photographs"))
    return folder


def scored(model):
    return model.evaluation.targets["test"].rows, model.evaluation.read("test")


def macro_auroc(model):
    rows, scores = scored(model)
    return roc_auc_score(rows.labels, scores.values)


@given(st.integers(0, 999), st.integers(2, 7))
def test_a_classs_log_odds_give_its_share_of_the_softmax(seed, classes):
    logits = np.random.default_rng(seed).normal(0, 8, (5, classes))
    np.testing.assert_allclose(expit(against_the_rest(logits)), softmax(logits, 1), rtol=1e-9)


@pytest.mark.slow
def test_classes_that_lie_in_the_hue_are_learnt_in_colour_alone(root, tmp_path):
    plan, (model,) = local.train(tmp_path, study=photographs.study(root))
    assert plan.study.data.labels == tuple(photographs.HUES) and not model.trial.preprocessing.equalize
    assert macro_auroc(model) > 0.95
    np.testing.assert_allclose(scored(model)[1].values.sum(1), 1)
    _, (grey,) = local.train(tmp_path, {"data.colour": False}, photographs.study(root))
    assert macro_auroc(grey) < 0.7 and grey.trial.preprocessing.equalize


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "name",
    sorted(
        name
        for name, kind in METHODS.items()
        if kind.__module__.startswith("fairscale_ray.") and name not in NEED_MASKS
    ),
)
def test_every_method_learns_them(root, tmp_path_factory, name, frozen):
    settings = {
        "methods": [{"method": name, "curve": {}}],
        "model.frozen": frozen,
        "train.converge": name != "swad",
    }
    settings["train.epochs"] = 30 if frozen else 8
    _, (model,) = local.train(tmp_path_factory.getbasetemp() / "classes", settings, photographs.study(root))
    assert macro_auroc(model) > (0.6 if frozen and name == "swad" else 0.8)


def test_colour_jitter_is_refused_for_grey(root, tmp_path):
    with pytest.raises(InputError, match="these are grey"):
        local.plan(tmp_path, {"methods": ["colour-jitter"], "data.colour": False}, photographs.study(root))


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", ["equalise", "reweigh", "prior-offset"])
def test_a_shortcut_among_classes_is_removed(tmp_path, classes, name):
    """Class a is common in men, and the features show sex."""
    random, count = np.random.default_rng(0), 12_000
    male = random.random(count) < 0.5
    kind = np.where(random.random(count) < np.where(male, 0.7, 0.15), 0, random.integers(1, classes, count))
    features = np.column_stack([1.3 * np.eye(classes)[kind], 6 * male]) + random.normal(
        size=(count, classes + 1)
    )
    np.save(tmp_path / "features.npy", features.astype(np.float32))
    table = {"patient": range(count), "sex": np.where(male, "M", "F"), "dx": np.array(list("abcd"))[kind]}
    pd.DataFrame(table).to_csv(tmp_path / "manifest.csv", index=False)
    data = {
        "root": str(tmp_path),
        "features": "features.npy",
        "labels": ["dx"],
        "attributes": ["sex"],
        "split": {"test": 0.5},
    }
    study = {
        "data": data,
        "methods": ["baseline", {"method": name, "curve": {}}],
        "threshold": {"rule": "tpr", "value": 0.75},
    }

    def gap(model):
        rows, scores = scored(model)
        found = pd.Series(scores.values[:, 0] >= scores.thresholds[:, 0])[rows.labels[:, 0] == 1]
        return np.ptp(found.groupby(rows.groups["sex"][rows.labels[:, 0] == 1]).mean())

    before, after = map(gap, local.train(tmp_path / "out", study=study)[1])
    assert before > 0.35 and after < 0.1


def test_balanced_accuracy_by_group_is_scikit_learns():
    random = np.random.default_rng(0)
    kind = random.choice(3, 900, p=[0.6, 0.3, 0.1])
    scores = softmax(1.5 * np.eye(3)[kind] + random.normal(size=(900, 3)), 1)
    table = pd.DataFrame(scores, columns=["p_a", "p_b", "p_c"]).assign(
        patient=range(900), sex=random.choice(["Female", "Male"], 900)
    )
    table[["a", "b", "c"]] = np.eye(3)[kind]
    metrics = audited(table, label=["a", "b", "c"], score="p_*").metrics
    for sex, rows in table.groupby("sex"):
        found = one(metrics, label="macro", group=sex, metric="balanced_accuracy")
        assert found.low < found.estimate < found.high
        assert found.estimate == pytest.approx(
            balanced_accuracy_score(kind[rows.index], scores[rows.index].argmax(1))
        )
    assert "balanced_accuracy" not in set(
        audited(table, label=["a", "b"], score=["p_a", "p_b"]).metrics["metric"]
    )


def test_balanced_accuracy_says_when_it_rests_on_some_of_the_classes(tmp_path):
    random = np.random.default_rng(0)
    kind = np.repeat([0, 1, 2], [200, 200, 20])
    table = pd.DataFrame(
        softmax(np.eye(3)[kind] + random.normal(size=(420, 3)), 1), columns=["p_a", "p_b", "p_c"]
    )
    table[["a", "b", "c"]] = np.eye(3)[kind]
    table = table.assign(patient=range(420), sex=["Female", "Male"] * 200 + ["Female"] * 20)
    result = audited(table, label=["a", "b", "c"], score="p_*", out=tmp_path)
    assert read_report(tmp_path)[0].count("over 2 of 3 classes") == 2
    assert all(each._repr_png_().startswith(b"\x89PNG") for each in fairscale_ray.figures(result).values())
