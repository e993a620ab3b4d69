"""Methods and plugins that see features, follow the weights or train twice."""

from pathlib import Path

import local
import numpy as np
import pytest
import torch

from fairscale_ray.feed.features import PLAIN
from fairscale_ray.methods import METHODS, FirstStage
from fairscale_ray.models.model import unpack_weights

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SPY = """
import numpy as np
from fairscale_ray.methods import Method, method

@method("spy")
class Spy(Method):
    file: str = ""
    first_epochs: int = 2

    def second_stage(self, first):
        np.savez(self.file, logits=first.logits, features=first.features, keys=first.rows.keys)
"""


def test_coral_as_a_plugin_brings_the_groups_features_together(tmp_path):
    arms = ["baseline", {"method": "coral", "settings": {"coral.weight": 300}}]
    distances = []
    for model in local.train(
        tmp_path, {"plugins": [str(EXAMPLES / "coral.py")], "methods": arms, "train.epochs": 6}
    )[1]:
        test = model.evaluation.targets["test"]
        features, sex = model.trial.store(PLAIN).read(test.pixels), test.rows.groups["sex"]
        distances.append(
            np.linalg.norm(features[sex == 0].mean(0) - features[sex == 1].mean(0))
            / np.linalg.norm(features.std(0))
        )
    assert distances[1] < distances[0] / 2


@pytest.mark.parametrize("frozen", [False, True])
def test_a_second_stage_sees_the_network_trained_without_it(frozen, tmp_path):
    (plugin := tmp_path / "spy.py").write_text(SPY)
    spy = {"method": "spy+reweigh", "settings": {"spy.file": str(tmp_path / "seen.npz")}}
    first = {"method": "reweigh+dfr", "settings": {"train.epochs": 2}}  # dfr has the training rows embedded
    plain, _ = local.train(
        tmp_path, {"plugins": [str(plugin)], "methods": [first, spy], "model.frozen": frozen}
    )[1]
    seen, train = np.load(tmp_path / "seen.npz"), plain.trial.train
    features, weights = (
        plain.trial.store(PLAIN).read(train.pixels),
        unpack_weights(plain.trial.folder / "weights.safetensors"),
    )
    np.testing.assert_array_equal(seen["keys"], train.rows.keys)
    np.testing.assert_allclose(seen["features"], features, atol=0.02)
    logits = torch.from_numpy(features) @ weights["0.head.weight"].T + weights["0.head.bias"]
    np.testing.assert_allclose(seen["logits"], logits, atol=0.05)


def test_jtt_weighs_exactly_the_first_networks_errors(tmp_path):
    trial = local.plan(tmp_path)[1][0].trial
    rows, jtt = trial.train.rows, METHODS["jtt"](weight=5)
    wrong = np.random.default_rng(0).random(rows.labels.shape) < 0.2
    jtt.second_stage(FirstStage(rows, np.where((rows.labels == 1) != wrong, 2.0, -2.0), None))
    expected = np.where(wrong, 5, 1) / np.where(wrong, 5, 1).mean(0)
    np.testing.assert_allclose(jtt.weights(rows.take(np.arange(len(rows))[::-1])), expected[::-1])
    assert (jtt.weights(trial.validation.rows) == 1).all()


@pytest.mark.parametrize(
    ("losses", "averaged"),
    [
        ([3, 2, 1], [2]),
        ([3, 1, 1.1, 2, 1.2, 2], [1, 2, 3, 4]),  # a brief rise lies within the valley
        ([3, 1, 1.1, 1.1, 0.5], [1, 2, 3, 4]),  # the first minimum stands once it is confirmed
        ([1, 1.1, 0.9, 1.0], [2, 3]),
        ([1, 2, 2, 2, 1], [0]),
    ],
)
def test_swad_averages_every_step_of_the_valley(losses, averaged):
    swad, network = METHODS["swad"](start_patience=2, end_patience=3), torch.nn.Linear(1, 1)
    values = np.random.default_rng(0).normal(size=(len(losses), 4))
    for loss, steps in zip(losses, values, strict=True):
        for value in steps:
            network.bias.data.fill_(value)
            swad.after_step(network)
        swad.after_epoch({"loss": loss})
    swad.finish(network)
    assert network.bias.item() == pytest.approx(values[averaged].mean(), abs=1e-6)
