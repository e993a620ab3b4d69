"""Floors and non-inferiority."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scored_cohorts import audited, one, read_report, scored_table
from statsmodels.stats.proportion import proportion_confint
from typer.testing import CliRunner

import fairscale_ray
from fairscale_ray.cli import app
from fairscale_ray.common.errors import InputError


def counted(**groups):
    """Per group, its true positives among its positives. It has as many negatives, of which a tenth are called."""
    parts = [
        pd.DataFrame(
            {
                "sex": name,
                "ill": np.repeat([1, 0], cases),
                "score": np.concatenate([np.arange(cases) < found, np.arange(cases) < cases // 10]) * 0.8
                + 0.1,
            }
        )
        for name, (found, cases) in groups.items()
    ]
    return pd.concat(parts, ignore_index=True).rename_axis("patient").reset_index()


def test_equal_is_not_good(tmp_path):
    result = audited(
        counted(Female=(1400, 2000), Male=(1400, 2000)), margin=0.1, floor="tpr=0.85", out=tmp_path
    )
    assert (result.verdicts, result.floor_verdicts) == ({"score": "pass"}, {"score": "fail"})
    assert result.verdict == "fail"
    assert "the floor (sensitivity at least 0.85) is missed" in read_report(tmp_path)[0]
    assert set(pd.read_csv(tmp_path / "floors.csv")["verdict"]) == {"fail"}


@pytest.mark.parametrize(("found", "verdict"), [(450, "pass"), (430, "inconclusive"), (390, "fail")])
def test_a_floor_is_judged_by_wilsons_interval(found, verdict):
    result = audited(
        counted(Female=(found, 500), Male=(1900, 2000)), floor={"sensitivity": 0.85}, resamples=2000
    )
    women = one(result.floors, group="Female")
    assert (women.low, women.high) == pytest.approx(
        proportion_confint(found, 500, method="wilson"), abs=0.004
    )
    assert women.verdict == result.verdict == verdict


def test_a_floor_on_specificity_is_a_ceiling_on_fpr():
    table = counted(Female=(900, 1000), Male=(900, 1000))
    assert audited(table, floor="specificity=0.85").verdict == "pass"
    assert audited(table, floor="specificity=0.95").verdict == "fail"
    assert audited(table, floor="fpr=0.05").verdict == "fail"


def test_calling_everyone_positive_does_not_pass_a_floor():
    table = scored_table()
    assert audited(table.assign(score=0.6 + table["score"] / 3), floor="tpr=0.85").verdict == "inconclusive"


def test_patients_with_no_recorded_group_must_meet_the_floor_too():
    result = audited(counted(Female=(950, 1000), Male=(950, 1000), Declined=(100, 200)), floor="tpr=0.85")
    assert one(result.floors, group="missing").verdict == result.verdict == "fail"


def test_the_terminals_last_word_and_the_exit_code_cover_the_floor(tmp_path):
    counted(Female=(1400, 2000), Male=(1400, 2000)).to_csv(tmp_path / "in.csv", index=False)
    options = "--label ill --score score --group sex --patient patient --threshold 0.5 --margin 0.1 --floor tpr=0.85"
    words = [
        "audit",
        str(tmp_path / "in.csv"),
        *options.split(),
        "--fail-on=fail",
        f"--out={tmp_path / 'out'}",
    ]
    run = CliRunner().invoke(app, words)
    assert run.exit_code == 3
    assert "Verdict for score at margin 0.1 and the floor: fail" in run.output


def versions(loss, patients=4000):
    """Three findings under two models. The second lowers the logits of women with the last by `loss`."""
    table, random = scored_table(patients), np.random.default_rng(1)
    for name in "abc":
        ill = table[f"y_{name}"] = random.random(len(table)) < 0.4
        logit = 2 * ill - 1 + random.normal(size=len(table))
        table[f"old_{name}"] = expit(logit)
        lost = loss * (name == "c") * (ill & (table["sex"] == "Female"))
        table[f"new_{name}"] = expit(logit - lost + 0.2 * random.normal(size=len(table)))
    return table


def compared(table, **options):
    return audited(table, label="y_*", score=["old_*", "new_*"], **{"non_inferiority": 0.05} | options)


def test_a_version_that_is_worse_for_one_group_on_one_finding(tmp_path):
    table = versions(0.4)
    result = compared(table, out=tmp_path)
    failed = result.non_inferiority.query("verdict == 'fail'")
    assert set(zip(failed["label"], failed["group"], strict=True)) == {("c", "Female")}
    cases = table.query("y_c and sex == 'Female'")
    expected = (cases["new_c"] >= 0.5).mean() - (cases["old_c"] >= 0.5).mean()
    assert one(failed, metric="tpr").change == pytest.approx(expected)
    assert result.verdict == "fail"
    assert "sensitivity for c in the Female group by sex goes from" in read_report(tmp_path)[0]


def test_an_equally_good_version_passes_only_on_enough_patients():
    assert compared(versions(0)).verdict == "pass"
    assert compared(versions(0, patients=100)).verdict == "inconclusive"


def test_findings_share_one_correction():
    table = versions(0.4)
    alone = audited(table, label="y_c", score=["old_c", "new_c"]).comparisons
    together = compared(table).comparisons.query("label == 'c'")
    narrow, wide = (one(each, group="Female", metric="tpr") for each in (alone, together))
    assert wide.change == pytest.approx(narrow.change)
    assert (wide.high - wide.low) / (narrow.high - narrow.low) == pytest.approx(2.394 / 1.96, rel=0.02)


def test_non_inferiority_needs_two_models():
    with pytest.raises(InputError, match="compares models"):
        fairscale_ray.audit(
            scored_table(), label="ill", score="score", group="sex", patient="patient", non_inferiority=0.05
        )
