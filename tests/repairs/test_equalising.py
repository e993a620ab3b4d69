"""The shift, on signals whose true rates are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from benchmarks.equalise_error_rates import WORLDS, simulate
from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.repairs import equalising
from fairscale_ray.repairs.borrowing import on_validation_scale
from fairscale_ray.repairs.equalising import Equaliser

RULE = ThresholdRule(rule="tpr", value=0.7)


class People:
    """Two attributes that go together. `sick` and `well` move the logits of each group of the first."""

    def __init__(self, sick, well=None, second=0.0, count=20_000, readability=5.0, seed=0):
        random, groups = np.random.default_rng(seed), len(sick)
        first = random.integers(groups, size=count)
        self.groups = [first, (random.random(count) < 0.3 + 0.4 * (first == 0)).astype(int)]
        self.labels = (random.random(count) < 0.3).astype(float)
        moves = np.where(self.labels, np.array(sick)[first], np.array(well or sick)[first])
        self.logits = 1.5 * self.labels + random.normal(size=count) + moves + second * self.groups[1]
        self.guesses = []
        for codes in self.groups:
            members = np.eye(codes.max() + 1)[codes]
            self.guesses.append(
                softmax(readability * (readability * members + random.normal(size=members.shape)), 1)
            )

    def fit(self, attributes=1, aim="tpr"):
        equaliser = Equaliser(
            self.groups[:attributes], self.guesses[:attributes], np.arange(len(self.labels)), RULE, aim, 0.02
        )
        return equaliser.fit(self.labels, self.logits)

    def shifted(self, repairs):
        return self.logits + sum(
            guesses @ each.shifts for guesses, each in zip(self.guesses, repairs, strict=False)
        )

    def gaps(self, repairs=(), attribute=0):
        logits, codes = self.shifted(repairs), self.groups[attribute]
        called = logits >= np.quantile(logits[self.labels == 1], 0.3)
        return [
            np.ptp(np.bincount(codes[rows], called[rows]) / np.bincount(codes[rows]))
            for rows in (self.labels == 1, self.labels == 0)
        ]


@given(st.lists(st.sampled_from([-2, -1, 0.5, 1.5]), min_size=1, max_size=4), st.integers(0, 1000))
def test_it_finds_the_planted_shifts_and_keeps_the_mean_logit(planted, seed):
    people = People([0, *planted], seed=seed)
    (repair,) = people.fit()
    np.testing.assert_allclose(repair.shifts[0] - repair.shifts[1:], planted, atol=0.2)
    assert people.shifted([repair]).mean() == pytest.approx(people.logits.mean())


def test_it_closes_two_related_attributes_at_once_for_new_patients():
    repairs, others = (
        People([0, 1, -0.5], second=0.8).fit(2),
        People([0, 1, -0.5], second=0.8, count=200_000, seed=1),
    )
    for attribute in (0, 1):
        assert min(others.gaps((), attribute)) > 0.1 and max(others.gaps(repairs, attribute)) < 0.04


def test_a_group_that_is_only_half_readable_gets_a_larger_shift():
    people, others = (People([0, 0.5], readability=1.3, count=50_000, seed=seed) for seed in (0, 1))
    (repair,) = people.fit()
    assert np.ptp(repair.shifts) > 0.7 and max(others.gaps([repair])) < 0.03


def test_an_unreadable_group_is_not_bought_with_auroc():
    people = People([0, 1], readability=0.3)
    (repair,) = people.fit()
    aurocs = [
        roc_auc_score(people.labels, each - people.groups[0])
        for each in (people.logits, people.shifted([repair]))
    ]
    assert repair.reason == equalising.COSTS and aurocs[0] - aurocs[1] < 0.022


@pytest.mark.parametrize(
    ("aim", "sick", "well"),
    [("tpr", [0, -0.6], [0, 0]), ("tpr", [0, 0], [0, 0.6]), ("fpr", [0, 0], [0, 0.6])],
)
def test_where_groups_differ_in_ranking_it_says_so_and_opens_neither_gap(aim, sick, well):
    people = People(sick, well, count=60_000)
    (repair,) = people.fit(aim=aim)
    assert repair.ranking_differs
    assert all(
        after < before + 0.02 for before, after in zip(people.gaps(), people.gaps([repair]), strict=True)
    )


@pytest.mark.parametrize(("aim", "closed"), [("tpr", 0), ("fpr", 1)])
def test_it_closes_the_gap_that_it_aims_at(aim, closed):
    people = People([0, 1.0], [0, 1.4], count=60_000)
    after = people.gaps(people.fit(aim=aim))
    assert after[closed] < 0.03 and after[closed] < after[1 - closed] < people.gaps()[1 - closed]


def test_it_acts_less_the_weaker_the_evidence():
    applied = [
        np.mean([People([0, gap], count=1000, seed=seed).fit()[0].applied for seed in range(40)])
        for gap in (0, 0.2, 0.5)
    ]
    assert applied[0] < 0.06 and 0.2 < applied[1] < 0.8 and applied[2] == 1


def test_many_images_of_few_patients_are_not_taken_for_evidence():
    few = People([0, 0], count=200, seed=3)
    repeat = np.repeat(np.arange(200), 50)
    equaliser = Equaliser([few.groups[0][repeat]], [few.guesses[0][repeat]], repeat, RULE, "tpr", 0.02)
    assert equaliser.fit(few.labels[repeat], few.logits[repeat])[0].reason == equalising.NO_GAP


@pytest.mark.parametrize("spoil", ["tiny group", "no positives", "no labels", "constant logits", "no groups"])
def test_without_enough_to_go_on_it_does_nothing(spoil):
    people = People([0, 2], count=500)
    if spoil == "tiny group":
        people.groups[0] = (np.arange(500) < 9).astype(int)
    elif spoil == "no groups":
        people.groups[0][:] = -1
    elif spoil == "constant logits":
        people.logits[:] = 0
    else:
        people.labels[:] = 0 if spoil == "no positives" else np.nan
    (repair,) = people.fit()
    assert repair.reason == equalising.TOO_FEW and not repair.shifts.any()


@pytest.mark.parametrize("folded", [False, True])
def test_the_audit_keeps_its_error_rates_after_it(folded):
    rates = simulate(WORLDS[2], folded, runs=40, reference_patients=20_000)
    assert all(rate <= 0.15 for name, rate in rates.items() if name.startswith("False"))
    assert rates["The TPR gap is reported as `fell`"] > 0.6


def test_memorised_training_rows_on_validations_scale_give_the_planted_shift():
    train, validation = People([0, 0.8], count=4000), People([0, 0.8], count=400, seed=1)
    memorised = 3 * train.logits + 20 * train.labels
    columns = (train.labels, memorised, validation.labels, validation.logits)
    labels, logits = on_validation_scale(*(each[:, None] for each in columns))
    train.labels, train.logits = labels[:, 0], logits[:, 0]
    assert np.ptp(train.fit()[0].shifts) == pytest.approx(0.8, abs=0.12)


def test_a_class_that_validation_lacks_is_not_borrowed():
    labels, _ = on_validation_scale(
        np.array([[0.0], [1], [np.nan]]), np.zeros((3, 1)), np.zeros((4, 1)), np.eye(4, 1)
    )
    np.testing.assert_array_equal(labels[:, 0], [0, np.nan, np.nan])
