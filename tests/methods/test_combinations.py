"""Every pair of corrections, judged by the logits that the best network would learn if it saw only groups."""

from itertools import combinations, product

import local
import numpy as np
import pytest
import torch

from fairscale_ray import InputError
from fairscale_ray.auditing.settings import Primary
from fairscale_ray.common.rows import Rows
from fairscale_ray.methods import GroupMethod
from fairscale_ray.methods.conflicts import refuse_conflicts
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.recipe import make_spec
from fairscale_ray.planning.arms import study_arms
from fairscale_ray.results.format_1.faults import interact
from fairscale_ray.study.loading import load_study

SEX, AGE, BOTH = ("sex",), ("age",), ("sex", "age")
UNTYING = ["reweigh", "prior-offset", "groupdro", "balanced by label", "resample by label"]
GROUPED = [*UNTYING, "balanced", "resample"]
SMALL = {"data.phantom": {"train": 200, "validation": 40, "test": 10}}


def cohort(count=20_000):
    """Sex and age go together, and each raises the prevalence."""
    random = np.random.default_rng(99)
    sex = (random.random(count) < 0.3).astype(int)
    age = (random.random(count) < 0.25 + 0.4 * sex).astype(int)
    labels = (random.random(count) < 0.04 + 0.2 * sex + 0.08 * age).astype(np.float32)[:, None]
    names = dict.fromkeys(BOTH, ("a", "b"))
    return Rows(np.arange(count), np.arange(count), labels, ("x",), {"sex": sex, "age": age}, names)


ROWS = cohort()


def build(*specs):
    """By name, in the order that an arm has them."""
    methods = {}
    for title, attributes in sorted(specs):
        name, _, by_label = title.partition(" ")
        settings = {"attributes": attributes} if attributes else {}
        settings |= {"by_label": True} if by_label else {"step": 1e-9} if name == "groupdro" else {}
        methods[name] = make_spec(name, settings, BOTH, ["x"], Primary().among(["x"], BOTH)).build()
        methods[name].setup(ROWS)
    return methods


def best_logits(methods, attributes, **options):
    """One free logit per group, fitted by Newton's method to the real objective over real epochs."""
    epochs = []
    for epoch in range(4):
        index, random = np.arange(len(ROWS)), np.random.default_rng(epoch)
        for part in methods:
            index = index[part.sample(ROWS.take(index), random, random)]
        epochs.append(index)
    index = torch.from_numpy(np.concatenate(epochs))
    cells, objective = torch.from_numpy(ROWS.cells(attributes))[index], Objective(methods, ROWS, **options)
    logits = torch.zeros(2 ** len(attributes), requires_grad=True)
    for _ in range(6):
        (slope,) = torch.autograd.grad(objective(logits[cells, None], index), logits, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), logits)
        logits.data -= (slope.detach() / curvature).clamp(-1, 1)
    return logits.detach().numpy()


def test_without_a_correction_the_groups_differ():
    assert np.ptp(best_logits([], SEX)) > 1.5 and np.ptp(best_logits([], AGE)) > 1


@pytest.mark.parametrize(
    ("first", "second"),
    [(a, b) for a, b in combinations(GROUPED, 2) if a.split()[0] != b.split()[0] and a in UNTYING],
)
def test_a_pair_is_refused_or_leaves_no_group_anything_to_gain(first, second):
    for own, others in [(SEX, SEX), (SEX, AGE), (SEX, BOTH), (BOTH, SEX)]:
        methods = build((first, own), (second, others))
        try:
            refuse_conflicts(methods)
        except InputError:
            assert own != others
            continue
        for title, attributes in ((first, own), (second, others)):
            # On several attributes groupdro adds up their cells' losses, and never sees their combinations.
            if title in UNTYING and (title, attributes) != ("groupdro", BOTH):
                assert np.ptp(best_logits(list(methods.values()), attributes)) < 0.1, (own, others)


@pytest.mark.parametrize(("title", "positives"), list(product(UNTYING, [False, True])))
def test_class_corrections_raise_only_what_is_still_rare(title, positives):
    methods = list(build((title, SEX), ("class-weight", ())).values())
    share = ROWS.labels.mean() if title in ("reweigh", "prior-offset") else 0.5
    odds = share * max(1, np.log(0.5 / share)) / (1 - share)
    expected = np.log((1 + odds) / 2 if positives else odds)
    np.testing.assert_allclose(best_logits(methods, SEX, balance_positives=positives), expected, atol=0.05)


class OwnOffsets(GroupMethod):
    def offsets(self, rows):
        return 1.0 * rows.groups["sex"][:, None]


class OwnSampler(GroupMethod):
    def sample(self, rows, once, each_epoch):
        dropped = (rows.groups["sex"] == 1) & (rows.labels[:, 0] == 1) & (each_epoch.random(len(rows)) < 0.5)
        return np.flatnonzero(~dropped)


@pytest.mark.parametrize(("plugin", "name"), list(product([OwnOffsets, OwnSampler], UNTYING[:2])))
def test_a_built_in_method_corrects_what_a_plugin_leaves(plugin, name):
    assert np.ptp(best_logits([*build((name, SEX)).values(), plugin(SEX)], SEX)) < 0.05


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("reweigh+prior-offset", {"reweigh.attributes": ["age"]}, r"undo part.*\[sex, age\]"),
        ("dfr+reweigh", {"reweigh.attributes": ["sex", "age"]}, "dfr would undo"),
        ("balanced+resample", {"resample.attributes": ["age"]}, "undo part"),
        (
            "balanced+resample",
            {"balanced.by_label": True, "resample.by_label": True, "resample.label": "Nodule"},
            "same `label`",
        ),
        ("stratified+group-threshold", {"group-threshold.attributes": ["age"]}, "undo part"),
        ("stratified+prior-offset", {}, "nothing to act on"),
    ],
)
def test_what_cannot_be_right_is_refused(method, settings, message):
    with pytest.raises(InputError, match=message):
        study_arms(load_study(local.TINY, overrides={"methods": [{"method": method, "settings": settings}]}))


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ([("reweigh", SEX), ("prior-offset", SEX)], True),
        ([("reweigh", SEX), ("resample by label", SEX)], True),
        ([("reweigh", SEX), ("resample", AGE)], True),
        ([("prior-offset", SEX), ("groupdro", SEX)], True),
        ([("reweigh", SEX), ("resample", SEX)], False),
        ([("prior-offset", SEX), ("balanced", SEX)], False),
        ([("reweigh", SEX), ("class-weight", ())], False),
        ([("prior-offset", SEX), ("class-weight", ())], False),
    ],
)
def test_only_corrections_that_overlap_change_each_other(specs, expected):
    assert interact(list(build(*specs).values()), ROWS, False) == expected


def test_methods_follow_the_primary_claim():
    methods = ["prior-offset", {"method": "resample", "settings": {"resample.by_label": True}}, "balanced"]
    claim = {"label": "Nodule", "attribute": "age"}
    arms = study_arms(load_study(local.TINY, overrides={"methods": methods, "audit.primary": claim}))
    parts = [arm.candidates[0].methods[0] for arm in arms]
    assert [part.settings["attributes"] for part in parts] == [("age",)] * 3
    assert [part.label for part in parts] == [None, "Nodule", None]
