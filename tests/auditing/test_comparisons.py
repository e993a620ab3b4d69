import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from scored_cohorts import audited, one, scored_table
from sklearn.metrics import roc_curve

from fairscale_ray import InputError
from fairscale_ray.auditing.bootstrap import Resamples
from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.matching import Match
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.settings import AuditSettings


@pytest.fixture(scope="module")
def table():
    table = scored_table(3000, female_shift=1)
    signal, female = table["signal"], table["sex"] == "Female"
    shifts = {"lifted": 1.0 * female, "lowered": -1.0 * ~female, "eager": 2.5, "same": 0}
    return table.assign(**{name: expit(signal + shift) for name, shift in shifts.items()})


@pytest.fixture(scope="module")
def changes(table):
    return audited(table, score=["score", "lifted", "lowered", "eager", "same"]).comparisons


def test_levelling_down_is_told_from_levelling_up(changes):
    lifted, lowered = (one(changes, method=name, metric="tpr", group="gap") for name in ("lifted", "lowered"))
    assert (lifted.finding, lifted.levelling_down) == ("fell", False)
    assert (lowered.finding, lowered.levelling_down) == ("fell", True)


def test_a_gap_closed_by_the_threshold_alone_is_not_shown_at_matched_tpr(changes):
    assert one(changes, method="eager", metric="tpr", group="gap").finding == "fell"
    assert one(changes, method="eager", metric="tpr_matched", group="gap").finding == "not shown"
    assert one(changes, method="eager", metric="tpr_matched", group="all").change == pytest.approx(0)
    assert one(changes, method="lifted", metric="tpr_matched", group="gap").finding == "fell"


def test_a_matched_rate_is_that_of_the_threshold_with_the_references_tpr(table, changes):
    ill = table["ill"] == 1
    threshold = np.sort(table["lifted"][ill])[-(table["score"][ill] >= 0.5).sum()]
    for sex, rows in table[~ill].groupby("sex"):
        matched = one(changes, method="lifted", metric="fpr_matched", group=sex)
        assert matched.after == pytest.approx((rows["lifted"] >= threshold).mean())


def test_a_matched_threshold_is_fitted_again_in_every_resample():
    table = scored_table(80).round({"signal": 1})
    truth, excess, patient = table["ill"].to_numpy(float), table["signal"].to_numpy(), table.index // 2
    population, resamples = Population.of(table, ["ill"], ["sex"]), Resamples.draw(80, 100, seed=0)
    tpr = np.append((excess >= 0)[truth == 1].mean(), np.random.default_rng(0).uniform(0.3, 0.9, 100))
    match = Match.fit(truth, excess, tpr, patient, resamples)
    false, true = match.called(population.groupings[0], patient, resamples)[:, 0, 1:]
    for resample in range(100):
        weight = resamples.pool[resamples.start[patient] + resample]
        fprs, tprs, _ = roc_curve(truth, excess, sample_weight=weight, drop_intermediate=False)
        assert true[resample] / (weight @ truth) == pytest.approx(tpr[1 + resample])
        assert false[resample] / (weight @ (1 - truth)) == pytest.approx(
            np.interp(tpr[1 + resample], tprs, fprs)
        )


def test_a_yes_or_no_flag_cannot_be_matched_to_another_tpr(table):
    flagged = audited(table.assign(flag=table["eager"] >= 0.5), score=["score", "flag"]).comparisons
    assert one(flagged, metric="tpr", group="gap").finding == "fell"
    matched = one(flagged, metric="tpr_matched", group="gap")
    assert np.isnan(matched.change) and matched.note == "no threshold gives the reference's TPR"


def test_calibration_is_worse_when_it_moves_away_from_zero_in_either_direction(changes):
    def effect(method, group):
        return one(changes, method=method, metric="calibration_in_the_large", group=group).effect

    assert [effect("eager", "Male"), effect("lowered", "Male")] == ["worse", "worse"]
    assert effect("lifted", "Female") == "better"


def test_identical_scores_show_no_change(changes):
    assert set(changes.loc[changes["method"] == "same", "finding"]) == {"not shown"}


def test_only_the_primary_claim_is_corrected_across_methods(table, changes):
    alone = audited(table, score=["score", "lifted"]).comparisons
    assert changes["primary"].sum() == 4
    tpr, fpr = (
        [one(each, method="lifted", metric=name, group="gap") for each in (alone, changes)]
        for name in ("tpr", "fpr")
    )
    assert tpr[1].primary and tpr[1].high > tpr[0].high
    assert fpr[1].high == pytest.approx(fpr[0].high)


def test_swapping_the_models_turns_fell_into_rose(table):
    forward, backward = (
        one(audited(table, score=order).comparisons, metric="tpr", group="gap")
        for order in (["score", "lifted"], ["lifted", "score"])
    )
    assert (forward.finding, backward.finding) == ("fell", "rose")
    assert forward.high == pytest.approx(-backward.low)


def test_where_only_seeds_vary_the_interval_is_welchs(table):
    """Constant scores leave no variation between patients in the difference of mean scores."""
    constants = {"a": [0.2, 0.3, 0.28], "b": [0.4, 0.6, 0.45, 0.5]}
    models = [
        Scored(method, seed, np.full((len(table), 1), value), np.array(0.5))
        for method, values in constants.items()
        for seed, value in enumerate(values)
    ]
    result = audit_scores(table, ["ill"], ["sex"], models, AuditSettings(resamples=100))
    change = one(result.comparisons, metric="calibration_in_the_large", group="all")
    welch = stats.ttest_ind(constants["b"], constants["a"], equal_var=False).confidence_interval()
    assert (change.low, change.high) == pytest.approx(tuple(welch), abs=1e-4)
    mean = one(result.metrics, method="b", seed="mean", metric="calibration_in_the_large", group="all")
    assert mean.estimate == pytest.approx(np.mean(constants["b"]) - table["ill"].mean())
    assert mean.high - mean.low > 0.25


def test_seeds_widen_a_gaps_interval_only_if_they_move_groups_apart(table):
    def width(shift):
        runs = [(table["signal"] + step * shift).to_numpy()[:, None] for step in (-1, 0, 1)]
        models = [Scored("method", seed, scores, np.array(0)) for seed, scores in enumerate(runs)]
        gaps = audit_scores(table, ["ill"], ["sex"], models, AuditSettings(resamples=200)).gaps
        gap = one(gaps, seed="mean", metric="tpr")
        return gap.high - gap.low

    assert width(0.3) == pytest.approx(width(0), rel=0.5)
    assert width(0.3 * (table["sex"] == "Female")) > 3 * width(0)


def test_thresholds_may_differ_by_row(table):
    thresholds = np.where(table["sex"] == "Female", expit(-1), 0.5)[:, None]
    model = Scored("by group", 0, table[["score"]].to_numpy(), thresholds)
    found = audit_scores(table, ["ill"], ["sex"], [model], AuditSettings(resamples=100)).gaps
    lifted = audited(table, score="lifted").gaps
    assert one(found, seed="mean", metric="tpr").gap == pytest.approx(one(lifted, metric="tpr").gap)


def test_an_unknown_reference_is_refused(table):
    model = Scored("baseline", 0, table[["score"]].to_numpy(), np.array(0.5))
    with pytest.raises(InputError, match="Did you mean 'baseline'"):
        audit_scores(table, ["ill"], ["sex"], [model], AuditSettings(reference="basline"))
