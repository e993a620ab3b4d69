"""Each method against values worked out by hand or by plain loops."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from fairscale_ray.auditing.settings import Primary
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.methods import METHODS
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.recipe import make_spec

P = np.array([0.8, 0.6, 0.3, 0.5, 0.2, 0.1])
Y = np.array([1, 1, 0, 1, 0, 0])
SEX = np.array([0, 0, 0, 1, 1, 1])
BCE = -np.log([0.8, 0.6, 0.7, 0.5, 0.8, 0.9])
CELLS = [(g, y) for g in (0, 1) for y in (0, 1)]


def rows_of(labels, **groups):
    labels = np.array(labels, np.float32).reshape(len(labels), -1)
    names = {name: tuple("abcd"[: max(2, max(codes) + 1)]) for name, codes in groups.items()}
    count, codes = len(labels), {name: np.array(codes) for name, codes in groups.items()}
    return Rows(
        np.arange(count),
        np.arange(count, dtype=np.uint64),
        labels,
        tuple("xyz"[: labels.shape[1]]),
        codes,
        names,
    )


def build(name, rows, **settings):
    part = make_spec(
        name,
        settings,
        list(rows.groups),
        rows.label_names,
        Primary().among(rows.label_names, list(rows.groups)),
    ).build()
    part.setup(rows)
    return part


def loss(parts, rows, logits=None, **options):
    logits = torch.logit(torch.tensor(P[:, None], dtype=torch.float32)) if logits is None else logits
    return Objective(parts, rows, **options)(logits, torch.arange(len(rows)))


ROWS = rows_of(Y, sex=SEX)


def near(value):
    return pytest.approx(value, rel=1e-4)


def test_plain_smoothed_and_unknown_labels():
    assert loss([], ROWS).item() == near(BCE.mean())
    soft = 0.9 * Y + 0.05
    assert loss([], ROWS, smoothing=0.1).item() == near(
        -(soft * np.log(P) + (1 - soft) * np.log(1 - P)).mean()
    )
    assert loss([], rows_of([np.nan, *Y[1:]], sex=SEX)).item() == near(BCE[1:].sum() / 6)


def test_exclusive_classes_use_cross_entropy():
    logits = torch.randn(6, 2, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(SEX), label_smoothing=0.1)
    assert loss([], ROWS.reading("sex"), logits, task=Task.EXCLUSIVE, smoothing=0.1).item() == near(
        expected.item()
    )


def test_reweigh():
    assert loss([build("reweigh", ROWS)], ROWS).item() == near(
        (BCE * [0.75, 0.75, 1.5, 1.5, 0.75, 0.75]).mean()
    )


def test_class_weight_and_balanced_positives_raise_the_rare_class():
    rows, logits = rows_of([1] + [0] * 19, sex=[0] * 20), torch.zeros(20, 1)
    assert loss([build("class-weight", rows)], rows, logits).item() == near(
        math.log(2) * (math.log(10) + 19) / 20
    )
    assert loss([], rows, logits, balance_positives=True).item() == near(math.log(2) * (10 + 19) / 20)


def test_prior_offset():
    # With two imagined rows at 1/2, the groups' prevalences are 3/5 and 2/5.
    odds = P / (1 - P) * np.where(SEX, 2 / 3, 3 / 2)
    assert loss([build("prior-offset", ROWS)], ROWS).item() == near(np.log1p(odds ** (1 - 2 * Y)).mean())


def test_mean_match():
    penalty = sum((np.log(P[(g == SEX) & (y == Y)]).mean() - np.log(P[y == Y]).mean()) ** 2 for g, y in CELLS)
    assert loss([build("mean-match", ROWS, weight=2)], ROWS).item() == near(BCE.mean() + 2 * penalty)


def test_mmd():
    def kernel(left, right):
        return np.mean(
            [math.exp(-(10.0**k) * math.log(a / b) ** 2) for a in left for b in right for k in range(-3, 4)]
        )

    pairs = [(P[(g == SEX) & (y == Y)], P[y == Y]) for g, y in CELLS]
    penalty = sum(kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in pairs)
    assert loss([build("mmd", ROWS, weight=2)], ROWS).item() == near(BCE.mean() + 2 * penalty)


def test_fairalm_and_its_multipliers_over_two_steps():
    part, h = build("fairalm", ROWS, step=0.1), np.log2(1 + 2 * P)
    own, overall = np.array([(h[(g == SEX) & (y == Y)].mean(), h[y == Y].mean()) for g, y in CELLS]).T
    for multipliers in (0, 0.1 * (own - overall)):
        penalty = ((multipliers + 0.1) * own - (multipliers - 0.1) * overall).sum()
        assert loss([part], ROWS).item() == near(BCE.mean() + penalty)
    np.testing.assert_allclose(part.state_dict()["multipliers"].flatten(), 0.2 * (own - overall), atol=1e-6)


def test_groupdro_over_two_steps():
    part, means = (
        build("groupdro", ROWS, step=0.5),
        np.array([BCE[(g == SEX) & (y == Y)].mean() for g, y in CELLS]),
    )
    for step in (1, 2):
        assert loss([part], ROWS).item() == near(np.average(means, weights=np.exp(0.5 * step * means)))


def test_the_adversary_learns_while_the_classifier_gets_its_reversed_gradient():
    part = build("adversarial", ROWS, weight=3, hidden=1)
    first, _, second = part.adversaries[0]
    with torch.no_grad():  # it guesses the second group with logit 5 + the classifier's logit
        first.weight[:], first.bias[:] = torch.tensor([[1.0], [0.0]]), 5
        second.weight[:], second.bias[:] = torch.tensor([[[0.0]], [[1.0]]]), 0
    logits = torch.logit(torch.tensor(P[:, None], dtype=torch.float32)).requires_grad_()
    (total := loss([part], ROWS, logits)).backward()
    guess = expit(5 + np.log(P / (1 - P)))
    assert total.item() == near(BCE.mean() - np.log(np.where(SEX, guess, 1 - guess)).mean())
    np.testing.assert_allclose(logits.grad[:, 0], ((P - Y) - 3 * (guess - SEX)) / 6, atol=1e-5)
    assert second.bias.grad[1].item() == near((guess - SEX).mean())


@pytest.mark.parametrize(
    "name", [name for name, cls in METHODS.items() if "attributes" in cls.__dataclass_fields__]
)
@given(st.integers(0, 10**6), st.integers(1, 8))
def test_missing_labels_groups_and_cells_leave_every_loss_finite(name, seed, batch):
    random = np.random.default_rng(seed)
    labels = random.choice([0, 1, np.nan], (20, 3))
    rows = rows_of(labels, sex=random.integers(-1, 2, 20), race=random.integers(-1, 4, 20))
    part = build(name, rows, attributes=["sex", "race"])
    logits = torch.tensor(random.normal(0, 20, (batch, 3)), dtype=torch.float32, requires_grad=True)
    Objective([part], rows)(logits, torch.arange(batch)).backward()
    assert logits.grad.isfinite().all() and not logits.grad[np.isnan(labels[:batch])].any()
    assert set(part.sample(rows, random, random)) <= set(range(20))


def test_samplers_equalise_groups_and_keep_rows_without_one():
    rows = rows_of([0, 1] * 8, sex=[0] * 12 + [1] * 3 + [-1])

    def drawn(name, epoch, **settings):
        return build(name, rows, **settings).sample(
            rows, np.random.default_rng(0), np.random.default_rng(epoch)
        )

    assert list(np.bincount(rows.groups["sex"][drawn("balanced", 0)] + 1)) == [1, 3, 3]
    assert list(drawn("balanced", 0)) == list(drawn("balanced", 1))
    assert list(np.bincount(rows.groups["sex"][drawn("resample", 0)] + 1)) == [1, 8, 8]
    assert set(drawn("resample", 0)) != set(drawn("resample", 1))
    by_cell = drawn("resample", 0, by_label=True)[:-1]
    assert list(np.bincount(2 * rows.groups["sex"][by_cell] + by_cell % 2)) == [4, 4, 4, 4]
