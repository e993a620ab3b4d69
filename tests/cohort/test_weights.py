import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference, demographic_parity_ratio
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray.cohort.weights import class_weights, disparate_impact, parity_difference, reweighing

MALE, FEMALE = 0, 1
CELLS = [581, 100, 46, 119]  # Kwasniewska and Szankin's Table 3; the label is No Finding
GROUPS, LABELS = np.repeat([MALE, MALE, FEMALE, FEMALE], CELLS), np.repeat([1.0, 0, 1, 0], CELLS)


def test_the_published_weights_and_measures():
    weights = reweighing(GROUPS, LABELS)
    assert weights == pytest.approx(np.repeat([0.868697, 1.762872, 2.658418, 0.358931], CELLS), abs=1e-6)
    assert parity_difference(GROUPS, LABELS, FEMALE, MALE) == pytest.approx(-0.57436924309171)
    assert disparate_impact(GROUPS, LABELS, FEMALE, MALE) == pytest.approx(0.32677202315756537)


@given(st.lists(st.integers(1, 40), min_size=6, max_size=6))
def test_reweighing_makes_group_and_label_independent(cells):
    groups, labels = np.repeat([0, 0, 1, 1, 3, 3], cells), np.repeat([1.0, 0] * 3, cells)
    weights = reweighing(groups, labels)
    given = {"sensitive_features": groups, "sample_weight": weights}
    assert weights.sum() == pytest.approx(len(labels))
    assert demographic_parity_difference(labels, labels, **given) == pytest.approx(0, abs=1e-9)
    assert demographic_parity_ratio(labels, labels, **given) == pytest.approx(1)
    assert parity_difference(groups, labels, 3, 0, weights) == pytest.approx(0, abs=1e-9)


def test_rows_with_no_group_or_label_weigh_one_and_change_nothing():
    weights = reweighing(np.append(GROUPS, [-1, MALE]), np.append(LABELS, [1, np.nan]))
    assert list(weights) == [*reweighing(GROUPS, LABELS), 1, 1]
    assert list(reweighing(np.array([-1]), np.array([1.0]))) == [1]


def test_class_weights_act_only_on_a_rare_class():
    assert set(class_weights(np.repeat([1.0, 0], [439, 153]))) == {1}
    rare = class_weights(np.repeat([1.0, 0, np.nan], [5, 95, 7]))
    assert rare == pytest.approx(np.repeat([np.log(10), 1], [5, 102]))
