import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fairscale_ray.analysis.dependence import chi_square, dependence_tests, fitted_scores, permutation_test
from fairscale_ray.analysis.shuffles import shuffled_statistics
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.phantom import PhantomSettings, phantom_table
from fairscale_ray.study.inspecting import InspectSettings


def correlated(random, patients, shift=0.0, labels=1):
    """Groups of 70/22/8%, about four images a patient, and labels that mostly repeat within a patient."""
    patient = np.repeat(np.arange(patients), np.ceil(random.lognormal(0.9, 0.8, patients)).astype(int))
    groups = random.choice(3, patients, p=[0.7, 0.22, 0.08])[patient]
    risk = 0.9 * random.normal(size=(patients, labels))[patient] + 0.44 * random.normal(
        size=(len(patient), labels)
    )
    return groups, (risk + shift * groups[:, None] > 0.6).astype(float), patient


def test_the_statistic_is_the_auroc_of_logistic_regression():
    random = np.random.default_rng(0)
    (groups, labels, _), (tested, outcomes, patients) = (correlated(random, 300, 0.3, 2) for _ in range(2))
    outcomes[::7, 1] = np.nan
    scores = fitted_scores(groups, labels, 3)
    auroc, _ = permutation_test(scores, tested, outcomes, patients, 99, 0)
    for label in range(2):
        model = LogisticRegression(alpha=0, tol=1e-8).fit(np.eye(3)[groups], labels[:, label])
        predicted, known = model.predict_proba(np.eye(3))[:, 1], ~np.isnan(outcomes[:, label])
        assert scores[:, label] == pytest.approx(predicted, abs=1e-4)
        assert auroc[label] == pytest.approx(roc_auc_score(outcomes[known, label], predicted[tested][known]))


def test_the_p_value_matches_scipys_exact_enumeration():
    patients = np.repeat(np.arange(6), [1, 3, 2, 1, 4, 2])
    labels = np.array([0, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0, 0, 0], float)
    group, scores = np.array([0, 2, 1, 0, 1, 0]), np.array([0.2, 0.5, 0.4])

    def auroc(dealt):
        scored = scores[dealt.astype(int)][patients]
        return (np.sign(scored[labels == 1, None] - scored[labels == 0]).mean() + 1) / 2

    exact = stats.permutation_test((group,), auroc, permutation_type="pairings", alternative="greater").pvalue
    _, p = permutation_test(scores[:, None], group[patients], labels[:, None], patients, 50_000, 0)
    assert p[0] == pytest.approx(exact, abs=4 * np.sqrt(exact / 50_000))


@given(st.lists(st.integers(0, 9), min_size=2, max_size=5).filter(any), st.integers(1, 2**40))
def test_packed_sums_lose_nothing(sizes, largest):
    counts = np.random.default_rng(0).integers(0, largest, (sum(sizes), 7), endpoint=True)
    counts[:, 3] = 1
    totals = shuffled_statistics(counts, np.array(sizes), lambda totals: totals, 20, 0)
    assert (totals.sum(axis=1) == counts.sum(axis=0)).all()
    assert (totals[:, :, 3] == sizes).all()


def test_chi_square_as_published_and_with_every_image_copied():
    groups, labels = np.repeat([0, 0, 1, 1], [60, 40, 45, 55]), np.repeat([1.0, 0, 1, 0], [60, 40, 45, 55])
    expected = stats.chi2_contingency([[60, 40], [45, 55]])
    once = chi_square(groups, labels, np.arange(200))
    assert once == pytest.approx((expected.statistic, expected.pvalue, expected.pvalue))
    _, by_image, by_patient = chi_square(groups.repeat(5), labels.repeat(5), np.arange(200).repeat(5))
    assert by_image < 1e-5
    assert by_patient == pytest.approx(expected.pvalue)


def test_false_alarms_stay_at_their_level_when_images_are_correlated():
    random, alarms = np.random.default_rng(1), []
    for seed in range(20):
        groups, labels, patients = correlated(random, 1500, labels=20)
        _, shuffled = permutation_test(random.random((3, 20)), groups, labels, patients, 399, seed)
        squared = np.array([chi_square(groups, label, patients)[1:] for label in labels.T])
        alarms.append(np.column_stack([shuffled, squared]) <= 0.05)
    permutation, by_image, by_patient = np.concatenate(alarms).mean(axis=0)
    assert 0.02 < permutation < 0.08
    assert 0.02 < by_patient < 0.08
    assert by_image > 0.3


@pytest.mark.parametrize(
    ("phantom", "in_test", "in_training"),
    [
        ({"strength": 0, "cue": False}, False, False),
        ({}, False, True),
        ({"true_difference": True}, True, True),
    ],
)
def test_only_the_phantoms_planted_tie_is_found(phantom, in_test, in_training):
    rows = phantom_table(PhantomSettings(**phantom))
    rows["age"] = (rows["age"] // 20).astype(str)
    cohort = Cohort(rows, ("Opacity", "Nodule"), ("sex", "age"), pd.DataFrame())
    table = dependence_tests(cohort, rows["split"].to_numpy(), InspectSettings(shuffles=9_999))
    assert list(table["dependent"]) == [in_test, False, False, False]
    assert list(table["dependent_in_training"]) == [in_training, False, False, False]


def test_untestable_pairs_are_left_undefined():
    rows = phantom_table(PhantomSettings(train=50, validation=5, test=50)).assign(
        Nodule=0, site="one", race=None
    )
    cohort = Cohort(rows, ("Nodule",), ("sex", "site", "race"), pd.DataFrame())
    table = dependence_tests(cohort, rows["split"].to_numpy(), InspectSettings(shuffles=99))
    assert table.drop(columns=["label", "attribute"]).isna().all().all()
