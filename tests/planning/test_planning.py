"""What is decided before any training: arms, resources and selection rules."""

import local
import pandas as pd
import pytest

from fairscale_ray import InputError
from fairscale_ray.cluster.resources import HEAD_NODE, Layout, lay_out
from fairscale_ray.planning.arms import study_arms
from fairscale_ray.planning.selection import pick
from fairscale_ray.study.loading import load_study
from fairscale_ray.study.sections import SelectSettings
from fairscale_ray.training.settings import TrainSettings

LAPTOP = [{"CPU": 8, "memory": 2**34}]
CLUSTER = [{"memory": 2**36}, *[{"CPU": 96, "GPU": 8, "memory": 2**40}] * 4]


@pytest.mark.parametrize(
    ("nodes", "settings", "trials", "expected"),
    [
        (LAPTOP, {}, 1, Layout(1, 8, 0, 1)),
        (LAPTOP, {}, 4, Layout(1, 2, 0, 4)),
        (LAPTOP, {}, 50, Layout(1, 1, 0, 5)),  # bounded by memory
        (LAPTOP, {"workers": 2}, 1, Layout(2, 4, 0, 1)),
        (CLUSTER, {}, 100, Layout(1, 8, 1, 32)),
        (CLUSTER, {"gpus_per_worker": 0.25}, 500, Layout(1, 3, 0.25, 128)),
        (CLUSTER, {"workers": 16}, 9, Layout(16, 8, 1, 2)),
        (CLUSTER[:1], {"device": "gpu", "autoscale": True, "workers": 8}, 3, Layout(8, 8, 1, 3)),
        (
            [{HEAD_NODE: 1, "memory": 2**35}],
            {"device": "gpu", "autoscale": True, "workers": 8},
            90,
            Layout(8, 8, 1, 16),
        ),
    ],
)
def test_trials_pack_the_nodes(nodes, settings, trials, expected):
    assert lay_out(TrainSettings(**settings), nodes, trials) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 3, "cpus_per_worker": 4}, "3 × 4 = 12 CPU, but 1 node.* 8 CPU"),
        ({"device": "gpu"}, "0 GPU"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_arithmetic(settings, message):
    with pytest.raises(InputError, match=message):
        lay_out(TrainSettings(**settings), LAPTOP, 1)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ("augment+reweight", "Did you mean 'reweigh'"),
        ("mask+crop", "alternatives"),
        ({"method": "mmd", "settings": {"mmd.wieght": 1}}, "Did you mean 'weight'"),
        ({"method": "mmd", "settings": {"mmd.weight": -1}}, "greater than or equal to 0"),
        ({"method": "mmd", "settings": {"mmd.attributes": ["race"]}}, "needs the attribute 'race'"),
        ({"method": "mmd", "settings": {"weight": 1}}, "dotted key"),
        ({"method": "mmd", "search": {"train.workers": [1, 2]}}, "whole study"),
        ({"method": "mmd", "name": "../up"}, "pattern"),
    ],
)
def test_a_mistaken_arm_is_explained(arm, message):
    with pytest.raises(InputError, match=message):
        study_arms(load_study(local.TINY, overrides={"methods": [arm]}))


def test_a_search_crosses_its_grid_with_repeatable_draws():
    search = {"mmd.weight": [1, 3], "train.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    study = load_study(local.TINY, overrides={"methods": [{"method": "mmd", "search": search, "samples": 3}]})
    first, again = ([each.choice for each in study_arms(study)[0].candidates] for _ in range(2))
    assert first == again and [choice["mmd.weight"] for choice in first] == [1, 3] * 3
    assert len({choice["train.learning_rate"] for choice in first}) >= 3


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 1), ({"budget": 0.5}, 2), ({"rule": "auroc"}, 0), ({"rule": "worst-group-auroc"}, 3)],
)
def test_selection_rules(settings, expected):
    table = pd.DataFrame(
        [[0.95, 0.85, 0.80, 0.5], [0.86, 0.845, 0.81, 0.1], [0.7, 0.7, 0.7, 0.0], [0.85, 0.85, 0.84, None]],
        columns=["auroc", "within-group-auroc", "worst-group-auroc", "gap"],
    )
    assert pick(table.assign(noise=0.0), SelectSettings(**settings)) == expected
