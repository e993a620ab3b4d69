from pathlib import Path

import local
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from fairscale_ray.auditing.validation import auroc
from fairscale_ray.common.errors import RunError
from fairscale_ray.training.schedule import rate_factor
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.worker import run_trial

SMALL = {"data.phantom": {"train": 60, "validation": 30, "test": 20}}
STATEFUL = "augment+adversarial+fairalm+groupdro+mmd+mean-match+reweigh+resample+prior-offset+jtt+swad"


def test_a_resumed_trial_equals_an_uninterrupted_one(tmp_path):
    settings = SMALL | {"methods": [STATEFUL], "model": {"name": "small", "hidden": [8], "dropout": 0.3}}
    (whole,) = local.train(tmp_path / "whole", settings)[1]
    (resumed,) = local.plan(tmp_path / "resumed", settings)[1]

    for epoch in (1, 2):
        run_trial([resumed.evaluation], local.CPU, until_epoch=epoch)
        assert resumed.trial.history() == whole.trial.history()[:epoch] and not resumed.trial.is_trained()
    run_trial([resumed.evaluation], local.CPU)
    np.testing.assert_array_equal(
        resumed.evaluation.read("test").values, whole.evaluation.read("test").values
    )
    assert not (resumed.trial.folder / "checkpoints").exists()


def test_a_large_network_saves_only_where_it_pauses_among_short_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr("fairscale_ray.training.loop.SECONDS_BETWEEN_LARGE_CHECKPOINTS", 3600)
    settings = {
        "data.phantom": {"train": 20, "validation": 12, "test": 12},
        "model": {"name": "small", "hidden": [1024, 1024]},
        "train": {"epochs": 4, "patience": 4},
    }
    saved, save = [], torch.save
    monkeypatch.setattr(
        torch, "save", lambda state, file: saved.append(len(state["history"])) or save(state, file)
    )
    (whole,) = local.train(tmp_path / "whole", settings)[1]
    (resumed,) = local.plan(tmp_path / "resumed", settings)[1]
    for epoch in (2, None):
        run_trial([resumed.evaluation], local.CPU, until_epoch=epoch)
    assert saved == [2] and resumed.trial.history() == whole.trial.history()


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    train = {"epochs": 60, "patience": 3, "schedule": "constant", "learning_rate": 0.02, "batch_size": 16}
    (planned,) = local.train(tmp_path, SMALL | {"train": train})[1]
    losses = [epoch["loss"] for epoch in planned.trial.history()]
    assert len(losses) == np.argmin(losses) + 4 < 60
    scores, labels = planned.evaluation.read("validation").values, planned.trial.validation.rows.labels
    assert -np.log(np.where(labels, scores, 1 - scores)).mean() == pytest.approx(min(losses), rel=1e-4)


def test_a_diverging_trial_says_so(tmp_path):
    with pytest.raises(RunError, match="NaN in epoch 1"):
        local.train(tmp_path, SMALL | {"train.learning_rate": 1e30, "train.batch_size": 8})


def test_nothing_is_fitted_on_test_rows(tmp_path):
    settings = SMALL | {"methods": ["reweigh+dfr+group-threshold"]}
    few, many = (local.train(tmp_path / str(n), settings | {"data.phantom.test": n})[1][0] for n in (5, 40))
    for key in ("values", "thresholds"):
        np.testing.assert_array_equal(
            *(getattr(each.evaluation.read("validation"), key) for each in (few, many))
        )


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [16, 7])
def test_two_workers_learn_what_one_does(tmp_path, monkeypatch, batch_size):
    """Plain SGD moves by the gradient itself, so a wrong scale would show. This network has no batch norm."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    train = {
        "epochs": 1,
        "optimizer": "sgd",
        "learning_rate": 0.03,
        "precision": "float32",
        "batch_size": batch_size,
    }
    settings = SMALL | {"methods": [STATEFUL], "model": {"name": "shallow", "l2": 0.01}, "train": train}
    if batch_size == 7:  # a method that asks for the features
        settings |= {
            "plugins": [str(Path(__file__).parents[2] / "docs/examples/coral.py")],
            "methods": [f"{STATEFUL}+coral"],
        }
    (one,), two = local.train(tmp_path / "one", settings)[1], local.train_on_two(tmp_path / "two", settings)
    (start,) = local.train(tmp_path / "one", settings | {"train.epochs": 0})[1]
    expected = one.evaluation.read("test").values
    assert abs(expected - start.evaluation.read("test").values).max() > 5e-3
    np.testing.assert_allclose(two.evaluation.read("test").values, expected, atol=2e-5)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=40))
def test_validation_auroc_equals_scikit_learns(pairs):
    labels, scores = np.array([(True, 2), (False, 3), *pairs], float).T
    assert auroc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))


def test_schedules_follow_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1e-3)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10, 1e-5)
    for epoch in range(10):
        ours = rate_factor(TrainSettings(schedule="cosine", final_learning_rate=1e-5), epoch) * 1e-3
        assert ours == pytest.approx(cosine.get_last_lr()[0])
        optimizer.step()
        cosine.step()
    assert [rate_factor(TrainSettings(), epoch) for epoch in (0, 3, 10)] == pytest.approx([0.04, 1, 0])
    assert [rate_factor(TrainSettings(schedule="step"), epoch) for epoch in (1.9, 2, 4)] == pytest.approx(
        [1, 0.1, 0.01]
    )


@pytest.mark.parametrize(
    "model",
    [{"name": "small"}, {"name": "test_vit", "input_size": [48, 48]}, {"name": "torchvision/resnet18"}],
    ids=str,
)
def test_networks_train_on_bf16_batches(tmp_path, model):
    settings = {"model": model | {"pretrained": False}, "train.precision": "bf16", "train.epochs": 1}
    settings["data.phantom"] = {"train": 16, "validation": 4, "test": 4}
    (planned,) = local.train(tmp_path, settings)[1]
    scores = planned.evaluation.read("test").values
    assert ((scores > 0) & (scores < 1)).all()
