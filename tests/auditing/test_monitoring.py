import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri
from scored_cohorts import audited, one, read_report
from typer.testing import CliRunner

from fairscale_ray.cli import app
from fairscale_ray.common.errors import InputError


def months(count=24, monthly=600, seed=0, fall_from=99, shift_from=99, bedside_from=99):
    """Women's TPR falls from 0.85 to 0.65, every score rises, or AP films grow, from the months given."""
    random, month = np.random.default_rng(seed), np.repeat(np.arange(count), monthly)
    table = pd.DataFrame({"patient": [f"MRN{at}" for at in range(len(month))], "month": month})
    table["date"] = pd.to_datetime({"year": 2024 + month // 12, "month": month % 12 + 1, "day": 20})
    table["sex"] = random.choice(["Female", "Male"], len(table))
    table["view"] = np.where(random.random(len(table)) < 0.3 + 0.2 * (month >= bedside_from), "AP", "PA")
    table["ill"] = random.random(len(table)) < 1 / 3
    tpr = 0.85 - 0.2 * ((table["sex"] == "Female") & (month >= fall_from))
    logit = ndtri(np.where(table["ill"], tpr, 0.2)) + 0.4 * (month >= shift_from)
    return table.assign(score=expit(logit + random.normal(size=len(table))))


def watched(table, **options):
    return audited(table, **{"date": "date", "every": "month", "resamples": 100} | options)


@pytest.mark.parametrize("every", ["month", "quarter"])
def test_the_series_is_each_periods_own_rate(every):
    table = months(9)
    cases = table.query("ill and sex == 'Female'")
    expected = (cases["score"] >= 0.5).groupby(cases["date"].dt.to_period(every[0].upper())).mean()
    series = watched(table, every=every).series.query("measure == 'tpr' and group == 'Female'")
    assert list(series["period"].str.replace("-Q", "Q")) == list(expected.index.astype(str))
    assert list(series["estimate"]) == pytest.approx(list(expected))


def test_a_fall_is_caught_and_dated_and_bars_a_pass(tmp_path):
    result = watched(months(21, fall_from=18), margin=0.2, floor="tpr=0.6", out=tmp_path)
    alarm = one(result.alarms, measure="tpr", group="Female")
    assert alarm.since == "2025-07" and alarm.raised <= "2025-09"
    assert (alarm.before, alarm.after) == pytest.approx((0.85, 0.65), abs=0.08)
    assert result.alarms.query("kind == 'performance' and group == 'Male'").empty
    assert result.verdicts == result.floor_verdicts == {"score": "inconclusive"}
    words, figures = read_report(tmp_path)
    assert "Since 2025-07, the sensitivity for ill in the Female group by sex fell from" in words
    assert "MRN" not in words + figures


def test_later_data_and_the_order_of_rows_never_change_an_earlier_alarm():
    table = months(fall_from=8, shift_from=14, bedside_from=20)
    whole = watched(table.sample(frac=1, random_state=0), search="view").alarms
    for last in (9, 15, 21):
        period = f"{table.loc[table['month'] == last, 'date'].iloc[0]:%Y-%m}"
        so_far = watched(table[table["month"] <= last], search="view").alarms
        assert len(so_far)
        pd.testing.assert_frame_equal(so_far, whole[whole["raised"] <= period])


def test_a_steady_model_is_left_alone_for_three_years():
    assert sum(len(watched(months(36, 150, seed)).alarms) > 0 for seed in range(20)) <= 1


def test_one_patients_run_of_misses_is_no_alarm():
    table = months(12)
    missed = table.query("month == 10 and ill and score < 0.5").head(1)
    table = pd.concat([table, *[missed] * 300], ignore_index=True).rename_axis("image").reset_index()
    assert watched(table).alarms.empty


def test_an_improvement_is_no_alarm():
    table = months(fall_from=12)
    table["date"] = table["date"].to_numpy()[::-1]
    assert watched(table).alarms.query("kind == 'performance'").empty


def test_drift_is_seen_before_any_label(tmp_path):
    table = months(shift_from=12, bedside_from=18).drop(columns="ill")
    result = watched(table, label=None, search="view", out=tmp_path)
    assert set(result.alarms["kind"]) == {"drift"}
    assert one(result.alarms, measure="selection_rate", group="all").since == "2025-01"
    assert one(result.alarms, measure="share", group="AP").since == "2025-07"
    assert result.verdict is None and "No labels" in read_report(tmp_path)[0]


def test_a_period_with_few_patients_is_not_drawn(tmp_path):
    table = months(6)
    few = table.query("month == 3 and ill and sex == 'Female'").index
    for name, score in (("found", 0.9), ("missed", 0.1)):
        rows = table.drop(few[3:]).assign(
            score=lambda rows, score=score: rows["score"].mask(rows.index.isin(few), score)
        )
        watched(rows, out=tmp_path / name)
    first_panels = (
        (tmp_path / name / "figures/over-time.svg").read_text().partition('id="axes_2"')[0]
        for name in ("found", "missed")
    )
    assert len(set(first_panels)) == 1


def test_rows_with_no_date_are_counted():
    table = months(6)
    table.loc[:24, "date"] = None
    assert any("no date" in note and "25" in note for note in watched(table).notes)


def test_dates_shifted_for_privacy_are_refused():
    table = months(6)
    table["date"] += pd.to_timedelta(365 * (table.index % 50), "D")
    with pytest.raises(InputError, match="shifted for privacy"):
        watched(table)


@pytest.mark.parametrize(("fall_from", "code"), [(99, 0), (6, 3)])
def test_an_alarm_can_stop_a_pipeline(fall_from, code, tmp_path):
    months(12, fall_from=fall_from).to_csv(tmp_path / "in.csv", index=False)
    options = (
        "--label ill --score score --group sex --patient patient --threshold 0.5 --date date --every month"
    )
    words = [
        "audit",
        str(tmp_path / "in.csv"),
        *options.split(),
        "--fail-on=alarm",
        f"--out={tmp_path / 'out'}",
    ]
    assert CliRunner().invoke(app, words).exit_code == code
