"""Small tables, kept beside the checkout, on which an audit can go wrong."""

import numpy as np
import pytest
from scored_cohorts import one, read_report

import fairscale_ray

BY_SEX, VERSIONS = {"group": "sex", "patient": "id"}, {"score": ["v1", "v2"]}


@pytest.fixture
def audit(shared_data, tmp_path, monkeypatch):
    def run(case, **options):
        monkeypatch.chdir(shared_data.parent / "cases" / case)
        usual = {"label": "y", "score": "s", "group": "g", "patient": "mrn", "threshold": 0.5, "margin": 0.1}
        return fairscale_ray.audit("in.csv.gz", **usual | options, out=tmp_path), read_report(tmp_path)[0]

    return run


@pytest.mark.parametrize(
    ("case", "options", "verdict", "words"),
    [
        ("join-exam", {"demographics": "truth.csv.gz"}, "fail", "The gap in TPR is 0.47"),
        ("noresult-positives", {}, "fail", "finds 45% of true y cases in the F group and 90%"),
        ("useless-pass", {}, "inconclusive", "every image the same answer"),
        ("inverted-score", BY_SEX, "inconclusive", "Are they reversed?"),
        ("missing-pass", {}, "fail", "30% of true y cases in patients with no record and 90%"),
        ("one-patient-blocks", {"group": "sex"}, "pass", "does not cover the O group by sex"),
        ("minus-one", BY_SEX | {"group": "fitzpatrick:3,5"}, "inconclusive", "have no recorded fitzpatrick"),
        (
            "v2-sensitivity",
            VERSIONS | {"threshold": 50},
            "pass",
            "images). Worse overall With v2 in place of v1, "
            "over all patients, sensitivity (TPR) falls from 0.87 to 0.48",
        ),
        ("matched-ties", VERSIONS, "fail", "No threshold gives it the same overall TPR"),
        ("privacy-one", {}, "inconclusive", "All patients ≈300 ≈300 ≈70 ≈70"),
        ("twin-columns", BY_SEX, "inconclusive", "in <10 patients"),
        ("uncertain", BY_SEX, "pass", "counted as negative (see --uncertain): 100."),
    ],
)
def test_the_verdict_and_its_words(audit, case, options, verdict, words):
    result, page = audit(case, **options)
    assert result.verdict == verdict and words in page


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("long-pooled", {}, "a row for each 'finding'"),
        ("sci-mrn", {}, "has rounded"),
        ("validation-zeros", {"threshold": None, "validation": "val.csv.gz"}, "120 patients are in both"),
    ],
)
def test_the_refusal(audit, case, options, message):
    with pytest.raises(fairscale_ray.InputError, match=message):
        audit(case, **options)


def test_equally_good_models_do_not_differ_at_matched_tpr(audit):
    changes = audit("matched-fpr", **VERSIONS)[0].comparisons
    assert set(changes.loc[changes["metric"] == "fpr_matched", "finding"]) == {"not shown"}


def test_a_small_third_group_leaves_the_standardised_gap(audit):
    result, _ = audit("standardised-drops", adjust_for="view")
    assert one(result.gaps, metric="tpr_adjusted").gap == pytest.approx(0.3)


def test_one_patient_neither_fails_an_average_nor_follows_from_it(audit):
    result, _ = audit("privacy-macro", label=["y", "tb"], score=["s", "s2"])
    assert "fail" not in set(result.gaps["verdict"])
    for label in ("tb", "macro"):
        assert np.isnan(one(result.shared.metrics, label=label, group="all", metric="tpr").estimate)


def test_each_finding_of_a_long_table_is_judged_alone(audit):
    result, _ = audit("long-pooled", finding="finding")
    assert result.verdict == "fail"
    assert one(result.gaps, label="Pneumothorax", metric="tpr").gap == pytest.approx(0.5, abs=0.01)


def test_case_mix_is_named_as_the_cause(audit):
    result, page = audit("casemix", adjust_for="view")
    assert result.verdict == "fail"
    assert "The mix of view accounts for the gap: at an equal mix it goes from 0.28 to 0.01" in page


def test_the_hidden_subgroup_is_found(audit):
    result, _ = audit("hidden-subgroup", group=["sex", "site", "view"], patient="p")
    found = one(result.subgroups, confirmed=True)
    assert found.subgroup == "sex = Female, site = D, view = AP"
    assert (found.estimate, found.rest) == pytest.approx((0.56, 0.9), abs=0.05)
