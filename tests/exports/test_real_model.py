"""A published DenseNet's scores beside the NIH table, both as they were downloaded."""

import pytest
from scored_cohorts import one, read_report

import fairscale_ray


@pytest.fixture
def options(shared_data):
    return {
        "table": shared_data / "nih-chexnet-scores.csv.gz",
        "demographics": shared_data / "nih-originals" / "full_Data_Entry_2017_v2020.csv.gz",
        "label": "*",
        "score": "prob_*",
        "patient": "Patient ID",
        "group": "Patient Age:40,60",
        "threshold_rule": "tpr",
        "target": 0.8,
        "resamples": 200,
    }


def test_the_published_aurocs_and_the_gap_by_age(options):
    result = fairscale_ray.audit(**options, margin=0.1)
    assert len(result.population.labels) == 14 and result.population.patients == 6187
    for label, auroc in {"Effusion": 0.8827, "Atelectasis": 0.8180, "Hernia": 0.9175}.items():
        found = one(result.metrics, label=label, group="all", metric="auroc")
        assert found.estimate == pytest.approx(auroc, abs=5e-5)
    gap = one(result.gaps, label="Atelectasis", metric="fpr")
    assert (gap.best_group, gap.worst_group, gap.verdict) == ("<40", "60+", "fail")
    assert (gap.best, gap.worst) == pytest.approx((0.22, 0.43), abs=0.005)


def test_a_repair_halves_that_gap_and_says_what_it_does_to_tpr(options, tmp_path):
    result = fairscale_ray.repair(**options, findings="Atelectasis", out=tmp_path)
    gap = one(result.gaps, method="equalise", metric="fpr")
    assert gap.after < gap.before / 2 and gap.finding == "fell"
    oldest = one(result.changes, method="equalise", metric="tpr", group="60+")
    assert (
        f"for 60+, TPR goes from {oldest.before:.2f} to {oldest.after:.2f} (worse)"
        in read_report(tmp_path)[0]
    )
