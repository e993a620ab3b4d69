"""Converged heads, against scikit-learn, torch's own L-BFGS and the LEACE library."""

import embedded
import local
import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import StandardScaler

from fairscale_ray import InputError
from fairscale_ray.cohort.weights import reweighing
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.methods import METHODS
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.ridge import Basis
from fairscale_ray.models.model import read_card
from fairscale_ray.training.heads import Examples, HeadSolver
from fairscale_ray.training.settings import TrainSettings


def examples(seed=0, patients=400, width=12, scales=1.0):
    manifest, features = embedded.draw(patients, width, seed=seed)
    index, labels = np.arange(len(manifest)), manifest[["Opacity", "Nodule"]].to_numpy(np.float32, copy=True)
    groups = {"sex": (manifest["sex"] == "Male").to_numpy(int)}
    rows = Rows(
        index, index.astype(np.uint64), labels, ("Opacity", "Nodule"), groups, {"sex": ("Female", "Male")}
    )
    return Examples(rows, torch.from_numpy((features * scales).astype(np.float32))[None])


def solver(train, task=Task.MULTI_LABEL):
    return HeadSolver(Basis.of(train.features[0]), TrainSettings(), task)


def logits(head, of):
    return head(of.features[0]).detach().numpy()


def regression(features, labels, ridge, weights=None):
    standard = StandardScaler().fit_transform(features.astype(float))
    fitted = LogisticRegression(alpha=ridge, tol=1e-9, max_iter=5000).fit(standard, labels, weights)
    return fitted, standard


@given(st.integers(0, 1000), st.sampled_from([0.5, 30, 3000]), st.sampled_from([4, 40]), st.booleans())
def test_a_head_is_scikit_learns_whatever_the_features_units(seed, ridge, width, reweighed):
    scales = 10.0 ** np.random.default_rng(seed).integers(-6, 7, width)
    train = examples(seed, width=width, scales=scales)
    methods = [METHODS["reweigh"](("sex",))] * reweighed
    found = logits(solver(train).fit(methods, train, train, ridge).head, train)
    for column, labels in zip(found.T, train.rows.labels.T, strict=True):
        weights = reweighing(train.rows.groups["sex"], labels) if reweighed else None
        fitted, standard = regression(train.features[0].numpy(), labels, ridge, weights)
        np.testing.assert_allclose(column, fitted.decision_function(standard), atol=0.04)


def test_unknown_labels_constant_features_and_a_label_with_no_positives_do_no_harm():
    train = examples()
    train.features[0, :, 5], train.rows.labels[::2, 0], train.rows.labels[:, 1] = 7.0, np.nan, 0
    found = logits(solver(train).fit([], train, train, 10).head, train)
    standard = StandardScaler().fit_transform(train.features[0].numpy())
    fitted = LogisticRegression(alpha=10, tol=1e-8).fit(standard[1::2], train.rows.labels[1::2, 0])
    np.testing.assert_allclose(found[:, 0], fitted.decision_function(standard), atol=0.03)
    assert np.isfinite(found).all() and found[:, 1].max() < -5


@pytest.mark.parametrize("seed", range(4))
def test_more_features_than_rows_most_of_them_dead_or_copies(seed):
    train = examples(seed, patients=40, width=512)
    train.features[0, :, 100:400], train.features[0, :, 400:500] = 0, train.features[0, :, :100]
    train.features[0, :, 500:] *= 1e-42
    found = logits(solver(train).fit([], train, train, 50).head, train)
    fitted, standard = regression(train.features[0, :, :500].numpy(), train.rows.labels[:, 0], 50)
    np.testing.assert_allclose(found[:, 0], fitted.decision_function(standard), atol=0.04)


def test_a_softmax_head_is_scikit_learns():
    train = examples()
    classes = train.rows.labels.sum(1).astype(int)
    rows = Rows(train.rows.slots, train.rows.keys, np.eye(3, dtype=np.float32)[classes], tuple("abc"), {}, {})
    train = train._replace(rows=rows)
    head = solver(train, Task.EXCLUSIVE).fit([], train, train, 5).head
    fitted, standard = regression(train.features[0].numpy(), classes, 5)
    np.testing.assert_allclose(
        head(train.features[0]).softmax(1).detach(), fitted.predict_proba(standard), atol=0.005
    )


def test_the_penalty_is_the_one_with_the_lowest_validation_loss():
    train, validation = examples(0, 200, 60), examples(1, 400, 60)
    fitted, scaler = solver(train).fit([], train, validation), StandardScaler().fit(train.features[0])

    def loss(ridge):
        heads = [regression(train.features[0].numpy(), labels, ridge)[0] for labels in train.rows.labels.T]
        scores = [head.predict_proba(scaler.transform(validation.features[0]))[:, 1] for head in heads]
        return np.mean(list(map(log_loss, validation.rows.labels.T, scores)))

    assert loss(fitted.ridge) < min(loss(fitted.ridge * factor) for factor in (1 / 8, 1 / 2, 2, 8))


@pytest.mark.parametrize("weight", [0, 1, 5])
def test_steps_on_batches_reach_the_minimum_of_a_smooth_penalty(weight):
    train, ridge = examples(patients=1000, width=40), 20.0
    method, index = METHODS["mean-match"](("sex",), weight), torch.arange(len(train.rows))
    objective, features = Objective([method], train.rows), train.features[0]

    def total(head):
        slopes = head.weight * features.std(0, correction=0)
        return objective(head(features), index) + ridge * slopes.square().sum() / (2 * 2 * len(index))

    exact = solver(train).fit([], train, train, ridge).head
    without = total(exact).item()
    optimizer = torch.optim.LBFGS(exact.parameters(), max_iter=300, line_search_fn="strong_wolfe")
    optimizer.step(lambda: (optimizer.zero_grad(), (loss := total(exact)).backward(), loss)[-1])
    found = total(solver(train).fit([method], train, train, ridge).head).item()
    assert found - total(exact).item() < 1e-4 + 0.02 * (without - total(exact).item())


def test_leace_is_erasure_followed_by_a_head(tmp_path):
    study = embedded.study(tmp_path) | {"methods": ["leace"], "train": {"ridge": 1e-3}}
    (model,) = local.train(tmp_path, study=study)[1]
    train, test = (
        torch.from_numpy(model.trial.store(None).read(each.pixels)).double()
        for each in (model.trial.train, model.evaluation.targets["test"])
    )
    erase = LeaceEraser.fit(
        train, torch.from_numpy(model.trial.train.rows.groups["sex"]).double(), shrinkage=False
    )
    fitted = LogisticRegression(alpha=1e-3, tol=1e-9, max_iter=5000).fit(
        erase(train), model.trial.train.rows.labels[:, 0]
    )
    expected = fitted.predict_proba(erase(test))[:, 1]
    np.testing.assert_allclose(model.evaluation.read("test").values[:, 0], expected, atol=0.005)


def tpr_gap(model, attribute="sex"):
    rows, scores = model.evaluation.targets["test"].rows, model.evaluation.read("test")
    called, positive = (scores.values >= scores.thresholds)[:, 0], rows.labels[:, 0] == 1
    return np.ptp([called[positive & (rows.groups[attribute] == group)].mean() for group in (0, 1)])


CLOSING = [
    "equalise",
    "reweigh",
    "prior-offset",
    "dfr",
    "domain-independent",
    "groupdro",
    "fairalm",
    "stratified",
]
NO_PIXELS = [
    name for name, kind in METHODS.items()
    if kind.__module__.startswith("fairscale_ray.") and not kind.overrides("preprocess", "distort", "views", "finish")
]  # fmt: skip


@pytest.mark.parametrize("name", [*NO_PIXELS, "recommended", "jtt+equalise", "leace+equalise"])
def test_every_method_that_needs_no_pixels_works_on_features(name, tmp_path):
    study = embedded.study(tmp_path, patients=2500) | {"methods": ["baseline", {"method": name, "curve": {}}]}
    baseline, model = local.train(tmp_path, study=study | {"threshold": {"rule": "tpr", "value": 0.7}})[1]
    rows, scores = model.evaluation.targets["test"].rows, model.evaluation.read("test").values
    for members in rows.by_cell(["sex"]).values():
        assert roc_auc_score(rows.labels[members], scores[members]) > 0.78
    assert tpr_gap(baseline) > 0.4
    if name in CLOSING or "equalise" in name or name == "recommended":
        assert tpr_gap(model) < 0.15


def test_recalibration_gives_each_group_its_own_prevalence_on_validation(tmp_path):
    study = embedded.study(tmp_path) | {"methods": ["recalibrate"], "train": {"ridge": 5000}}
    (model,) = local.train(tmp_path, study=study)[1]
    rows, scores = model.trial.validation.rows, model.evaluation.read("validation").values
    for members in rows.by_cell(["sex"]).values():
        np.testing.assert_allclose(scores[members].mean(0), rows.labels[members].mean(0), atol=0.01)
    assert model.candidate.needed_attributes == ["sex"]


def test_seeds_share_a_head_unless_something_in_it_is_drawn(tmp_path):
    study = embedded.study(tmp_path, patients=200) | {
        "methods": ["reweigh", "balanced", "adversarial"],
        "seeds": [0, 1],
    }
    models = local.plan(tmp_path, study=study)[1]
    assert [
        one.trial.folder == other.trial.folder for one, other in zip(models[::2], models[1::2], strict=True)
    ] == [True, False, False]
    unused = {"train.epochs": 3, "train.learning_rate": 0.5, "train.views": 2}
    assert local.plan(tmp_path, unused, study)[1][0].trial.folder == models[0].trial.folder


def test_nothing_is_fitted_on_test_rows(tmp_path):
    study = embedded.study(tmp_path, patients=600) | {"methods": [{"method": "jtt+equalise", "curve": {}}]}
    plan, (first,) = local.train(tmp_path / "first", study=study)
    file, tested = (
        tmp_path / "data" / "features.npy",
        plan.table("test")["image"].str.extract(r"(\d+)")[0].astype(int),
    )
    features = np.load(file)
    features[tested] = 50 - 3 * features[tested]
    np.save(file, features)
    (second,) = local.train(tmp_path / "second", study=study)[1]
    assert first.evaluation.weights() == second.evaluation.weights()
    assert read_card(first.evaluation.folder).thresholds == read_card(second.evaluation.folder).thresholds


def test_hidden_layers_are_trained_by_epochs_on_the_same_features(tmp_path):
    study = embedded.study(tmp_path) | {
        "model": {"hidden": [16]},
        "train": {"epochs": 6, "learning_rate": 0.02},
    }
    baseline, repaired = local.train(
        tmp_path,
        {"methods": ["baseline", {"method": "equalise", "curve": {}}], "data.split.validation": 0.4},
        study,
    )[1]
    assert [epoch["epoch"] for epoch in baseline.trial.history()] == [1, 2, 3, 4, 5, 6]
    assert tpr_gap(repaired) < 0.12 < 0.24 < tpr_gap(baseline)


@pytest.mark.parametrize(
    ("method", "named"),
    [("augment", "changes pixels"), ("clahe", "changes pixels"), ("tta", "changes pixels"), ("swad", "train.converge"),
     ("stratified+equalise", "within one network"), ("dfr+leace", "each replace"),
     ("recalibrate+equalise", "put back")],
)  # fmt: skip
def test_what_cannot_work_on_features_is_refused_by_name(method, named, tmp_path):
    with pytest.raises(InputError, match=named):
        local.plan(tmp_path, {"methods": [method]}, embedded.study(tmp_path, patients=100))


@pytest.mark.parametrize("regularisation", [0.001, 0.3])
def test_dfr_is_scikit_learns_on_rows_that_make_group_and_label_independent(regularisation):
    train, head = examples(), torch.nn.Linear(12, 2)
    features, sex = train.features[0].numpy(), train.rows.groups["sex"]
    METHODS["dfr"](("sex",), regularisation=regularisation).refit(
        head, lambda rows: features[rows.slots], train.rows
    )
    for column, labels in zip(logits(head, train).T, train.rows.labels.T, strict=True):
        shares = [np.mean(sex == sex[:, None], 1), np.mean(labels == labels[:, None], 1)]
        weights = shares[0] * shares[1] / np.mean((sex == sex[:, None]) & (labels == labels[:, None]), 1)
        fitted, standard = regression(features, labels, regularisation * len(labels), weights)
        np.testing.assert_allclose(column, fitted.decision_function(standard), atol=0.04)
