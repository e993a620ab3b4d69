"""However a hospital lays out the same facts, the audit gives what it gives for one tidy table."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scored_cohorts import one, read_report, scored_table
from sklearn.metrics import recall_score, roc_auc_score

import fairscale_ray
from fairscale_ray import InputError

FINDINGS = ["Effusion", "Pleural Thickening", "Mass"]
LABELS, SCORES = ([f"{kind}_{name}" for name in FINDINGS] for kind in "yp")
IDS = ["patient", "accession"]


@pytest.fixture
def tidy():
    table, random = scored_table(300)[["patient", "sex", "age", "race"]], np.random.default_rng(1)
    table["accession"] = [f"A{row}" for row in table.index]
    table[LABELS] = (random.random((len(table), 3)) < 0.3).astype(int)
    table[SCORES] = expit(2 * table[LABELS].to_numpy() - 1 + random.normal(size=(len(table), 3))).round(4)
    return table


def audit(table, **options):
    usual = {"label": "y_*", "score": "p_*", "group": "sex", "patient": "patient", "threshold": 0.5}
    return fairscale_ray.audit(table, **usual | {"resamples": 100} | options)


def assert_same(result, expected):
    keys = ["label", "attribute", "group", "metric"]
    found, wanted = (
        each.metrics.set_index(keys).sort_index()[["estimate", "low", "high", "images"]]
        for each in (result, expected)
    )
    pd.testing.assert_frame_equal(found, wanted, atol=1e-6)


def listed(table, separator="|", none="No Finding"):
    return table[LABELS].apply(lambda row: separator.join(np.array(FINDINGS)[row == 1]) or none, axis=1)


def long(table):
    parts = (
        table[[*IDS, "sex"]].assign(finding=name, truth=table[label], prob=table[score])
        for name, label, score in zip(FINDINGS, LABELS, SCORES, strict=True)
    )
    return pd.concat(parts).sample(frac=1, random_state=0)


def test_patterns_pair_by_name_and_not_by_place(tidy):
    shuffled = tidy[[*IDS, "sex", *LABELS, *SCORES[::-1]]].rename(columns={LABELS[1]: "Y pleural_thickening"})
    result = audit(shuffled)
    for name, label, score in zip(FINDINGS, LABELS, SCORES, strict=True):
        found = one(result.metrics, label=name, group="all", metric="auroc").estimate
        assert found == pytest.approx(roc_auc_score(tidy[label], tidy[score]))


@pytest.mark.parametrize("ids", [IDS, IDS[:1]])
def test_a_row_per_finding(tidy, ids):
    table = long(tidy)[[*ids, "sex", "finding", "truth", "prob"]]
    assert_same(audit(table, label="truth", score="prob", finding="finding"), audit(tidy))


def test_long_scores_with_truth_in_a_long_or_a_listing_table(tidy):
    scores, options = long(tidy).drop(columns="truth"), {"score": "prob", "finding": "finding"}
    truth = long(tidy)[["accession", "finding", "truth"]]
    assert_same(audit(scores, demographics=truth, label="truth", **options), audit(tidy))
    truth = tidy[["accession"]].assign(report=listed(tidy))
    assert_same(audit(scores, demographics=truth, label="report", **options), audit(tidy))


@pytest.mark.parametrize("separator", ["|", "; ", ","])
def test_labels_as_lists(tidy, separator):
    table = tidy.drop(columns=LABELS).assign(Findings=listed(tidy, separator).str.upper())
    assert_same(audit(table, label="*"), audit(tidy))


def test_a_blank_among_lists_is_asked_about(tidy):
    table = tidy.drop(columns=LABELS).assign(Findings=listed(tidy, none=""))
    with pytest.raises(InputError, match="--blank negative or --blank missing"):
        audit(table, label="Findings")
    assert_same(audit(table, label="Findings", blank="negative"), audit(tidy))


@pytest.mark.parametrize("item", ["Mass?", "Left mass"])
def test_a_qualified_finding_is_not_taken_for_its_absence(tidy, item):
    table = tidy.drop(columns=LABELS).assign(Findings=listed(tidy).mask(tidy.index == 5, item))
    with pytest.raises(InputError, match="Say whether that counts as Mass"):
        audit(table, label="*")
    tidy.loc[5, LABELS] = 0, 0, 1
    assert_same(audit(table, label="*", recode={"Findings": {item: "Mass"}}), audit(tidy))


@pytest.mark.parametrize("item", ["Efusion", "Effusions", "Pleural thickenning"])
def test_a_slip_in_one_cell_is_not_taken_for_absence(tidy, item):
    table = tidy.drop(columns=LABELS).assign(Findings=listed(tidy).mask(tidy.index == 5, item))
    with pytest.raises(InputError, match=f"and '{item}'. Say whether"):
        audit(table, label="*")


def test_full_width_letters_and_separators(tidy):
    wide = listed(tidy, ",").str.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})
    table = tidy.drop(columns=LABELS).assign(Findings=wide.where(tidy.index % 2 == 0, listed(tidy, ",")))
    assert_same(audit(table, label="*"), audit(tidy))


def test_one_label_and_a_pattern_of_scores_compares_models(tidy):
    assert audit(tidy, label="y_Mass").methods == SCORES


def test_a_column_of_findings_that_is_still_empty(tidy):
    result = audit(tidy.drop(columns=LABELS).assign(Findings=""), label="Findings")
    assert not result.labelled and result.population.labels == FINDINGS


def test_a_finding_spelt_two_ways_is_not_silently_left_out(tidy):
    with pytest.raises(InputError, match="scores for 'Effusion' and labels for 'Efusion'"):
        audit(tidy.rename(columns={"y_Effusion": "y_Efusion"}))
    assert "Not audited, since there are scores but no labels or no cases: Mass." in (
        audit(tidy.drop(columns="y_Mass")).notes
    )


def test_the_models_own_answers_are_never_the_truth(tidy):
    with pytest.raises(InputError, match="no column 'Effusion'"):
        audit(tidy.drop(columns=LABELS).assign(predicted_label=listed(tidy)), label="*")


def test_labels_as_words(tidy):
    assert_same(audit(tidy.replace({name: {0: "absent ", 1: "Present"} for name in LABELS})), audit(tidy))


def test_classes_are_taken_one_against_the_rest(tidy):
    kind = tidy[SCORES].sample(frac=1, random_state=0).to_numpy().argmax(1)
    tidy[LABELS] = np.eye(3, dtype=int)[kind]
    table = tidy.drop(columns=LABELS).assign(dx=np.array(FINDINGS)[kind])
    assert_same(audit(table, label="dx"), audit(tidy))
    assert_same(audit(table, label="dx=Mass", score="p_Mass"), audit(tidy, findings="Mass"))
    either = audit(table, label="dx=Mass|Effusion", score="p_Mass")
    assert one(either.metrics, group="all", metric="tpr").positives == (kind != 1).sum()


def test_three_files_the_last_reached_through_the_second(tidy):
    scores = tidy[["accession", *SCORES]]
    truth = tidy[[*IDS, *LABELS]].sample(frac=1, random_state=0)
    people = tidy[["patient", "sex"]].drop_duplicates().rename(columns={"patient": "MRN"})
    result = audit(scores, demographics=[truth, people], on=["accession", "patient=MRN"])
    assert_same(result, audit(tidy))


def test_an_intersection_of_columns_from_two_files(tidy):
    people = tidy[["patient", "race"]].drop_duplicates()
    result = audit(tidy.drop(columns="race"), demographics=people, group="sex*race")
    assert_same(result, audit(tidy, group="sex*race"))


def test_events_list_only_the_positives(tidy):
    events = long(tidy).query("truth == 1")[["accession", "finding"]]
    stray = pd.DataFrame({"accession": ["elsewhere"], "finding": ["Mass"]})
    result = audit(tidy.drop(columns=LABELS), events=pd.concat([events, stray]), label=())
    assert_same(result, audit(tidy))
    assert (
        f"Rows with no event, which count as negative: {(tidy[LABELS].sum(axis=1) == 0).sum()}."
        in result.notes
    )
    assert "Events that match no audited row, and so count in no rate: 1." in result.notes
    masses = events.query("finding == 'Mass'")[["accession"]]
    result = audit(tidy.drop(columns=LABELS), events=masses, label="Mass", score="p_Mass")
    assert_same(result, audit(tidy, findings="Mass"))


def test_a_patients_events_are_not_spread_over_their_exams_unasked(tidy):
    events = tidy.query("y_Mass == 1")[["patient"]].drop_duplicates()
    table, options = tidy.drop(columns=LABELS), {"events": events, "label": "Mass", "score": "p_Mass"}
    with pytest.raises(InputError, match="--on patient"):
        audit(table, **options)
    result = audit(table, on="patient", **options)
    assert one(result.metrics, group="all", metric="tpr").positives == 2 * len(events)


@pytest.mark.parametrize("how", ["max", "mean"])
def test_exams_of_several_images(tidy, how):
    tidy["accession"] = "1"  # numbered within each patient
    rules = dict.fromkeys(LABELS, "max") | dict.fromkeys(SCORES, how) | {"sex": "first"}
    exams = tidy.groupby("patient", as_index=False).agg(rules)
    result = audit(tidy, exam="accession", exam_score=how)
    assert_same(result, audit(exams))
    assert "Rows merged with the first image of their exam: 300." in result.notes


def test_scores_as_words_and_bounds(tidy):
    score, truth = tidy["p_Mass"], tidy["y_Mass"]
    words = score.astype(str).mask(score < 0.1, "<0.1").mask(score > 0.9, "Positive")
    words[:20] = "Not processed"
    result = audit(tidy.assign(p_Mass=words), findings="Mass")
    found = (score >= 0.5) & (tidy.index >= 20)
    assert one(result.metrics, group="all", metric="tpr").estimate == pytest.approx(
        recall_score(truth, found)
    )
    assert one(result.metrics, group="all", metric="no_result_rate").estimate == pytest.approx(20 / 600)
    with pytest.raises(InputError, match=r"only as below 0\.1"):
        audit(tidy.assign(p_Mass=words), findings="Mass", threshold=0.05)
    with pytest.raises(InputError, match="'see report'"):
        audit(tidy.assign(p_Mass=words.mask(tidy.index == 30, "see report")))


def test_a_flag_needs_no_threshold(tidy):
    flags = np.where(tidy["p_Mass"] >= 0.5, "POSITIVE", "negative")
    result = audit(tidy.assign(p_Mass=flags), findings="Mass", threshold=None)
    expected = one(audit(tidy).metrics, label="Mass", group="Female", metric="fpr").estimate
    assert one(result.metrics, group="Female", metric="fpr").estimate == expected


def test_age_from_dates_in_two_files(tidy):
    seen = pd.Timestamp("2024-06-15")
    born = pd.to_datetime({"year": 2023 - tidy["age"], "month": 6, "day": 16})  # a day short of a birthday
    people = pd.DataFrame({"patient": tidy["patient"], "DOB": born.dt.strftime("%m/%d/%Y")}).drop_duplicates()
    table = tidy.drop(columns="age").assign(seen=f"{seen:%Y%m%d}")
    result = audit(table, demographics=people, date="seen", birth_date="DOB", group="age")
    assert_same(result, audit(tidy, group="age"))


def test_a_colon_in_a_name(tidy):
    table = tidy.rename(columns={"race": "PID:10", "age": "Patient: age"})
    result, plain = audit(table, group=["PID:10", "Patient: age:50"]), audit(tidy, group=["race", "age:50"])
    pd.testing.assert_series_equal(result.gaps["gap"], plain.gaps["gap"])
    assert result.population.attributes == ["PID:10", "Patient: age"]


def test_merging_and_dropping_groups(tidy):
    merged = audit(tidy, group="race", recode={"Race": {"black": "Other", "ASIAN": "Other"}})
    assert_same(merged, audit(tidy.replace(["Black", "Asian"], "Other"), group="race"))
    kept, dropped = tidy[tidy["race"] != "Asian"], audit(tidy, group="race", drop="race=asian")
    assert_same(dropped, audit(kept, group="race"))
    assert dropped.notes == [
        f"Rows left out, and outside every verdict, because their race is Asian: {len(tidy) - len(kept)}."
    ]


def test_gaps_from_a_reference(tidy):
    result = audit(tidy, findings="Mass", group="race", reference="race=white")
    rates = tidy.groupby("race").apply(lambda rows: recall_score(rows["y_Mass"], rows["p_Mass"] >= 0.5))
    assert one(result.gaps, metric="tpr").gap == pytest.approx((rates - rates["White"]).abs().max())
    found = one(result.differences, metric="tpr", group="Black")
    assert found.low < found.difference == pytest.approx(rates["Black"] - rates["White"])
    with pytest.raises(InputError, match="Did you mean 'White'"):
        audit(tidy, group="race", reference="race=Whte")


def test_with_no_labels_there_are_selection_rates_and_no_pass(tidy, tmp_path):
    result = audit(tidy.drop(columns=LABELS), label=(), margin=0.9, out=tmp_path)
    assert set(result.metrics["metric"]) == {"selection_rate"} and result.verdict == "inconclusive"
    expected = (tidy.loc[tidy["sex"] == "Male", "p_Mass"] >= 0.5).mean()
    assert one(result.metrics, label="Mass", group="Male").estimate == pytest.approx(expected)
    assert "No labels" in read_report(tmp_path)[0]
    assert_same(audit(tidy.assign(**dict.fromkeys(LABELS, np.nan))), result)


def test_a_threshold_rule_alone_is_fitted_on_other_patients(tidy):
    def thresholds(table):
        result = audit(table, findings="Mass", threshold=None, threshold_rule="tpr", target=0.8)
        return result.models[0].thresholds[:, 0]

    before = thresholds(tidy)
    own = before == before[0]
    after = thresholds(tidy.assign(p_Mass=tidy["p_Mass"].mask(own, tidy["p_Mass"] / 2)))
    assert 0.1 < own.mean() < 0.7 and (own[::2] == own[1::2]).all()
    assert (after[own] == before[own]).any() and (after[~own] < before[~own]).all()
