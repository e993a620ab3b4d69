import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_curve

from fairscale_ray import InputError
from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5)), max_size=30), st.floats(0.01, 0.99))
def test_each_rule_picks_its_point_on_scikit_learns_curve(rows, target):
    labels, scores = np.array([(0, 2), (1, 3), *rows], float).T
    fpr, tpr, thresholds = roc_curve(labels, scores, drop_intermediate=False)

    def called(**rule):
        return scores >= fit_threshold(np.append(labels, np.nan), np.append(scores, 9), ThresholdRule(**rule))

    youden = called()[labels == 1].mean() - called()[labels == 0].mean()
    assert youden == pytest.approx((tpr - fpr).max())
    best_f1 = max(f1_score(labels, scores >= each) for each in thresholds[1:])
    assert f1_score(labels, called(rule="f1")) == pytest.approx(best_f1)
    assert (called(rule="tpr", value=target) == (scores >= thresholds[tpr >= target][0])).all()
    assert (called(rule="fpr", value=target) == (scores >= thresholds[fpr <= target][-1])).all()


def test_one_class_has_no_threshold():
    assert np.isnan(fit_threshold(np.ones(3), np.arange(3), ThresholdRule()))


@pytest.mark.parametrize("rule", [{"rule": "tpr"}, {"rule": "fpr", "value": 5}, {"value": 0.5}])
def test_a_value_must_suit_its_rule(rule):
    with pytest.raises(InputError, match=r"value|between 0 and 1"):
        ThresholdRule.parse(rule)
