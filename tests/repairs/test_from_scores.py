"""The command `repair`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scored_cohorts import one, read_report, scored_table
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

from fairscale_ray import repair
from fairscale_ray.cli import app
from fairscale_ray.common.errors import InputError
from fairscale_ray.repairs.rule import Rule

USUAL = {
    "label": "ill",
    "score": "score",
    "group": "sex",
    "patient": "patient",
    "threshold": 0.5,
    "resamples": 200,
}
FITTING, HELD_OUT = scored_table(3000, 1, female_shift=0.8), scored_table(3000, 2, female_shift=0.8)


def repaired(table=HELD_OUT, **options):
    return repair(table, **USUAL | {"validation": FITTING} | options)


def rates(table, calls, ill):
    return calls[table["ill"] == ill].groupby(table["sex"]).mean()


@pytest.mark.parametrize("method", ["equalise", "group-threshold", "recalibrate"])
def test_the_saved_rule_does_what_the_report_says(method, tmp_path):
    result = repaired(method=method, out=tmp_path)
    calls = Rule.load(tmp_path / "rule.json").apply(HELD_OUT[["sex", "score"]])["call_ill"].astype(float)
    for metric, ill in (("tpr", 1), ("fpr", 0)):
        before, after = rates(HELD_OUT, HELD_OUT["score"] >= 0.5, ill), rates(HELD_OUT, calls, ill)
        for sex in before.index:
            change = one(result.changes, method=method, metric=metric, group=sex)
            assert (change.before, change.after) == pytest.approx((before[sex], after[sex]))
        assert np.ptp(after) < np.ptp(before) / 4
    words, figures = read_report(tmp_path)
    assert "It needs each patient's sex in use" in words
    assert "MRN" not in words + figures + (tmp_path / "rule.json").read_text()


def test_recalibration_is_each_groups_logistic_regression():
    risk = repaired(method="recalibrate").rule.apply(HELD_OUT)["risk_ill"]
    for sex, rows in FITTING.groupby("sex"):
        fitted = LogisticRegression(alpha=0).fit(rows[["signal"]], rows["ill"])
        own = HELD_OUT[HELD_OUT["sex"] == sex]
        assert risk[own.index].to_numpy() == pytest.approx(
            fitted.predict_proba(own[["signal"]])[:, 1], abs=0.005
        )


def test_held_out_labels_never_reach_the_rule():
    table = scored_table(3000, female_shift=0.8)
    first = repair(table, **USUAL | {"threshold": None})
    held_out = table["score"].isin(first.audit.models[0].scores[:, 0])
    assert 0.45 < held_out.mean() < 0.55 and held_out.groupby(table["patient"]).nunique().max() == 1
    table.loc[held_out, "ill"] = 1 - table["ill"]
    assert repair(table.sample(frac=1, random_state=0), **USUAL | {"threshold": None}).rule == first.rule


def test_a_fair_model_is_left_alone_and_needs_no_attribute(tmp_path):
    result = repair(scored_table(3000, seed=3), **USUAL, out=tmp_path)
    assert result.rule.needs == [] and (result.gaps.query("method == 'equalise'")["change"] == 0).all()
    assert "changes nothing, and needs no attribute" in read_report(tmp_path)[0]


def test_the_sweep_gives_the_gap_at_each_shared_threshold():
    sweep = repaired().sweep
    assert sweep["tpr"].min() < 0.2 and sweep["tpr"].max() > 0.9
    for row in sweep.itertuples():
        calls = HELD_OUT["score"] >= row.threshold
        assert row.tpr_gap == pytest.approx(np.ptp(rates(HELD_OUT, calls, 1)))
        assert row.fpr == pytest.approx(calls[HELD_OUT["ill"] == 0].mean())


def test_new_scores_as_they_come(tmp_path):
    thresholds = repaired(out=tmp_path).rule.findings["ill"].thresholds
    (tmp_path / "new.csv").write_text(
        "id;SEX;Score\n007;f;0,45\n008;M;0,45\n009;Unknown;0,55\n010;F;Not processed\n"
    )
    words = [
        "repair",
        str(tmp_path / "new.csv"),
        f"--rule={tmp_path / 'rule.json'}",
        f"--out={tmp_path / 'calls'}",
    ]
    run = CliRunner().invoke(app, words)
    assert run.exit_code == 0 and "Rows with no sex" in run.output
    calls = pd.read_csv(tmp_path / "calls" / "repaired.csv", dtype=str).fillna("")
    assert list(calls["id"]) == ["007", "008", "009", "010"]
    assert list(calls["call_ill"]) == ["1", "0", "1", ""]
    assert float(calls["threshold_ill"][0]) == pytest.approx(thresholds["Female"])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"score": HELD_OUT["score"] * 100}, "not the scale"), ({"sex": HELD_OUT.index % 2}, "sex")],
)
def test_new_rows_that_the_rule_would_misread_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        repaired().rule.apply(HELD_OUT.assign(**change))


def test_scores_on_any_scale_get_the_same_calls():
    fitting, held_out = (each.assign(score=10 * logit(each["score"])) for each in (FITTING, HELD_OUT))
    stretched = repaired(held_out, validation=fitting, threshold=0.0).rule.apply(held_out)["call_ill"]
    assert (stretched == repaired().rule.apply(HELD_OUT)["call_ill"]).mean() > 0.99


def test_a_gap_in_ranking_is_not_claimed_as_closed(tmp_path):
    table = scored_table(6000)
    table["score"] = expit(table["signal"] - table.eval("ill * (sex == 'Female')"))
    assert repair(table, **USUAL, margin=0.1, out=tmp_path).verdict == "fail"
    assert "ranking" in read_report(tmp_path)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": HELD_OUT.assign(score=HELD_OUT["score"].round())}, "no threshold can change"),
        ({"table": FITTING}, "are in both"),
        ({"method": "equalize"}, "Did you mean 'equalise'"),
        ({"by": "race"}, "--by names no --group"),
        ({"label": None}, "needs --label"),
    ],
)
def test_what_cannot_be_repaired_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        repaired(**change)
