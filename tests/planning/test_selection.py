"""Validation measures and the pick, on simulated scores whose true AUROCs are known."""

import local
import numpy as np
import pytest
from scipy.special import ndtri
from sklearn.metrics import roc_auc_score

from fairscale_ray.analysis.findings import audit_study
from fairscale_ray.auditing.validation import ranking_measures, within_group_influence
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.scores import Scores
from fairscale_ray.common.storage import Location
from fairscale_ray.planning.search import searches_of
from fairscale_ray.planning.selection import Contender, compare, pick
from fairscale_ray.report.study import study_sections
from fairscale_ray.report.study_selection import choice, selection_section
from fairscale_ray.report.study_training import failure_section
from fairscale_ray.results.publishing import finished_results, publish
from fairscale_ray.results.record_file import read_predictions
from fairscale_ray.results.recording import record_study
from fairscale_ray.study.schema import Study
from fairscale_ray.study.sections import SelectSettings
from fairscale_ray.training.worker import run_trial


def rows_of(patients, labels, groups):
    labels, index = np.array(labels, np.float32).reshape(len(patients), -1), np.arange(len(patients))
    names = tuple("xy"[: labels.shape[1]])
    return Rows(index, index, labels, names, {"race": groups}, {"race": tuple("abc")}, patients)


def draw(random, count=300, labels=1):
    """Rows with two images per patient, and a function that gives a model's scores for a true AUROC."""
    patients = np.repeat(np.arange(count), 2)
    truth = (random.random((count, labels)) < 0.3)[patients]
    shared = random.normal(size=(count, labels))[patients]

    def model(auroc):
        own = random.normal(size=(count, labels))[patients]
        return np.sqrt(2) * ndtri(auroc) * truth + np.sqrt(0.8) * shared + np.sqrt(0.2) * own

    return rows_of(patients, truth, random.choice(2, count, p=[0.7, 0.3])[patients]), model


@pytest.mark.parametrize(("each_class", "counted"), [(1, False), (9, False), (10, True)])
def test_a_group_counts_from_ten_patients_of_each_class_however_many_images_they_have(each_class, counted):
    patients = np.concatenate([np.arange(100), np.repeat(100 + np.arange(2 * each_class), 20)])
    labels, small = patients % 2, patients >= 100
    scores = np.where(small, -labels, labels + np.random.default_rng(0).normal(size=len(labels)))
    found = ranking_measures(rows_of(patients, labels, small.astype(int)), scores[:, None], "race")
    large = roc_auc_score(labels[:100], scores[:100])
    assert found["worst-group-auroc"] == pytest.approx(0 if counted else large)
    assert found["within-group-auroc"] == pytest.approx(large * (~small).mean() if counted else large)


def test_the_variance_of_a_difference_agrees_with_resampling_patients():
    random = np.random.default_rng(0)
    rows, model = draw(random, labels=2)
    first, second = model(0.85), model(0.8)
    differences = []
    for _ in range(500):
        index = (2 * random.integers(300, size=300)[:, None] + [0, 1]).ravel()
        one, other = (ranking_measures(rows.take(index), each[index], "race") for each in (first, second))
        differences.append(one["within-group-auroc"] - other["within-group-auroc"])
    influence = within_group_influence(rows, first, "race") - within_group_influence(rows, second, "race")
    assert np.linalg.norm(influence) == pytest.approx(np.std(differences), rel=0.1)


def share_picked(cost, seeds, seed_noise=0.0, runs=100):
    """How often a model with a gap of 0.05 beats one with 0.26: with and without the allowance for noise."""
    random, picks = np.random.default_rng(1), []
    for _ in range(runs):
        rows, model = draw(random)
        contenders = {
            name: Contender([model(each) for each in random.normal(auroc, seed_noise, seeds)], [gap] * seeds)
            for name, auroc, gap in (("biased", 0.85, 0.26), ("fair", 0.85 - cost, 0.05))
        }
        table = compare(contenders, rows, "race", SelectSettings())
        picks.append((table["picked"][1], pick(table.assign(noise=0.0), SelectSettings())))
    return np.mean(picks, 0)


@pytest.mark.parametrize(("seeds", "seed_noise"), [(1, 0), (3, 0.02)])
def test_noise_does_not_decide_a_cost_at_the_edge_of_the_budget(seeds, seed_noise):
    allowing, ignoring = share_picked(0.01, seeds, seed_noise)
    assert allowing >= 0.93 and 0.3 < ignoring < 0.7


def test_a_real_loss_of_auroc_is_still_ruled_out():
    assert share_picked(0.1, 1, runs=40)[0] <= 0.05


def test_with_too_few_patients_in_every_group_the_overall_auroc_decides():
    patients = np.arange(30)
    rows, good = rows_of(patients, patients % 2, patients % 3), (patients % 2)[:, None] * 1.0
    contenders = {"bad": Contender([-good], [0.0]), "good": Contender([good], [0.5])}
    table = compare(contenders, rows, "race", SelectSettings())
    assert list(table["picked"]) == [False, True] and table["worst-group-auroc"].isna().all()


@pytest.mark.slow
def test_no_curve_rests_on_a_few_patients(tmp_path):
    (planned,) = local.train(tmp_path, {"data.phantom": {"train": 30, "validation": 9, "test": 5}})[1]
    for epoch in planned.trial.history():
        assert {name for name, value in epoch.items() if np.isfinite(value)} == {"epoch", "train-loss"}


@pytest.mark.slow
def test_each_fold_picks_on_its_own_validation_patients(tmp_path):
    settings = {"methods": ["baseline", "reweigh"], "data.split": {"folds": 2, "validation": 0.4}}
    plan, models = local.train(tmp_path, settings | {"select.rule": "auroc", "train.epochs": 1})
    for planned in models:  # each arm is perfect in one fold and always wrong in the other
        labels = planned.trial.validation.rows.labels
        wins = planned.fold == settings["methods"].index(planned.arm.name)
        planned.evaluation.write("validation", Scores(labels if wins else 1 - labels, 0 * labels + 0.5))
    results = finished_results(plan, models)
    for result in results:
        publish(result, Location.of(tmp_path))
    record = record_study(plan, results, [], [], [], {}, None)
    picks = record.selection.query("picked")[["fold", "name"]]
    assert picks.to_numpy().tolist() == [[0, "baseline"], [1, "reweigh"]]
    summary = study_sections(audit_study(record, read_predictions(record, Location.of(tmp_path))))[1]
    assert summary.blocks[0].startswith("The method baseline") and summary.blocks[1].heading == "No one pick"
    first, second, _ = selection_section(plan.study, record.selection, []).blocks
    assert "baseline has" in first.text and "reweigh has" in second.text and "No test row" not in first.text
    assert record.acted_on.to_numpy().tolist() == [["reweigh", "reweigh", "sex", "all"]]


@pytest.mark.parametrize("needs", [(False, False), (False, True), (True, True)], ids=str)
def test_the_reason_for_a_pick_owns_up_to_a_smaller_gap_that_it_passed_over(needs):
    rows, model = draw(np.random.default_rng(0))
    scores = [model(0.8)]
    contenders = {"wide": Contender(scores, [0.2], needs[0]), "narrow": Contender(scores, [0.0], needs[1])}
    study = Study.parse({"data": {"format": "phantom", "labels": ["Opacity"], "attributes": ["sex"]}})
    (callout,) = choice(study, compare(contenders, rows, "race", study.select))
    assert ("wide has" in callout.text) == ("leaving aside" in callout.text) == (needs == (False, True))


def test_a_failure_is_named_without_its_exception():
    (block,) = failure_section({"mmd seed 0": "OSError: /data/P17/scan.png"}).blocks
    assert "mmd seed 0" in block.text and "P17" not in block.text


@pytest.mark.parametrize(
    ("candidates", "epochs", "rounds"),
    [(12, 10, [2, 4]), (12, 30, [7, 14]), (3, 9, [2]), (2, 9, []), (50, 2, [1]), (50, 1, [])],
)
def test_a_search_stops_candidates_in_rounds(tmp_path, candidates, epochs, rounds):
    rates = np.geomspace(1e-5, 1e-2, candidates).tolist()
    arm = {"method": "baseline", "search": {"train.learning_rate": rates}, "stop_early": True}
    settings = {
        "methods": [arm],
        "train.epochs": epochs,
        "data.phantom": {"train": 8, "validation": 4, "test": 4},
    }
    assert searches_of(local.plan(tmp_path, settings)[0])[0].rounds() == rounds


def test_the_best_half_go_on_whatever_has_trained_since(tmp_path):
    rates = [1e30, 1e-9, 3e-3, 1e-8, 1e-2, 1e-7]
    arm = {"method": "baseline", "search": {"train.learning_rate": rates}, "stop_early": True}
    (search,) = searches_of(local.plan(tmp_path, {"methods": [arm], "train.epochs": 8})[0])
    diverging, *others = search.models
    for model in others:
        run_trial([model.evaluation], local.CPU, until_epoch=2)
    losses = {model: min(epoch["loss"] for epoch in model.trial.history()) for model in others}
    expected = {diverging, *sorted(others, key=losses.get)[:3]}  # the caller knows which have failed
    assert search.rounds() == [2, 4] and set(search.still_running([2])) == expected
    for model in others[:3]:
        run_trial([model.evaluation], local.CPU)
    assert set(search.still_running([2])) == expected
