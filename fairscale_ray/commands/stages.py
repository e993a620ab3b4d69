"""The stages of `run`, from accepted cohorts to the study's record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pandas as pd

from fairscale_ray.analysis.record import StudyRecord
from fairscale_ray.cluster.compute import Compute
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.recoding import Recoding
from fairscale_ray.commands.concluding import Request
from fairscale_ray.common.errors import Failure, InputError, RunError
from fairscale_ray.common.tables import write_csv
from fairscale_ray.inference.explanation import Explanation
from fairscale_ray.models.devices import best_device
from fairscale_ray.models.model import Model
from fairscale_ray.models.stated_groups import keep_stated
from fairscale_ray.planning.arms import study_arms
from fairscale_ray.planning.initial_weights import fetch_for
from fairscale_ray.planning.plan import Picks, Plan, PlannedModel
from fairscale_ray.planning.preparing import (
    refuse_copies,
    refuse_unreadable,
    shard_cohorts,
    unreadable_images,
)
from fairscale_ray.planning.search import Search, searches_of
from fairscale_ray.planning.workers import refuse_small_shares
from fairscale_ray.results.changes import refusals
from fairscale_ray.results.folder import UNREADABLE
from fairscale_ray.results.format_1.trials import Format1
from fairscale_ray.results.ownership import Output
from fairscale_ray.results.publishing import Result, finished_results, model_folder, publish
from fairscale_ray.results.recording import record_model, record_study, write_provenance
from fairscale_ray.results.splits import HeldSplits
from fairscale_ray.results.tidying import note_uses, sweep_encoders, tidy
from fairscale_ray.study.schema import Study
from fairscale_ray.tracking.entries import MethodEntry, TrialEntry
from fairscale_ray.tracking.study import method_settings
from fairscale_ray.tracking.tracker import Tracker
from fairscale_ray.training.trial import History

SINGLE_CASES = 3  # per group, drawn with their saliency


@dataclass(frozen=True)
class Searched:
    searches: list[Search]
    picks: Picks
    tables: list[pd.DataFrame]
    failures: dict[str, str]


@dataclass(frozen=True)
class Trained:
    results: list[Result]
    failed: list[PlannedModel]
    failures: dict[str, str]
    """The cause, by title, for those and for the searches' candidates."""


class Recorded(NamedTuple):
    record: StudyRecord
    is_settled: bool
    """Whether only other settings or files could make a rerun do more."""


def carry_out(
    request: Request, cohorts: Mapping[str, Cohort], splits: HeldSplits, tracker: Tracker
) -> Recorded:
    out = request.out
    plan = make_plan(request.study, cohorts, out)
    with Compute(request.terminal) as compute:  # leaving it frees the cluster for the report
        plan = _decode(request, plan, compute)
        format_1 = Format1(plan)
        _refuse_to_replace(request, plan, {}, format_1)
        splits.save(out)
        searched = _search(plan, compute, format_1)
        if searched.searches:  # only now are the searched arms' models known
            _refuse_to_replace(request, plan, searched.picks, format_1)
        planned = plan.models(searched.picks)
        note_uses(plan, planned)
        format_1.adopt(planned)
        trained = _train(request, plan, planned, searched, compute, tracker)

    for result in trained.results:
        publish(result, out)
    format_1.remove_superseded(out)
    explanation = _explain(request, plan, trained.results)
    record = record_study(
        plan,
        trained.results,
        searched.searches,
        searched.tables,
        trained.failed,
        trained.failures,
        explanation,
    )
    write_provenance(trained.results, out)
    tidy(plan, [model for result in trained.results for model in result.models], searched.searches)
    sweep_encoders(out / "models")
    return Recorded(record, not (trained.failures or _may_change_unseen(plan)))


def _may_change_unseen(plan: Plan) -> bool:
    """A plugin's encoder may load any file, and an unreadable image may only have been locked."""
    has_own_code = any(each.model.module is not None for arm in plan.arms for each in arm.candidates)
    unreadable = (
        len(each.problems()) - each.listed.rows["stamp"].isna().sum() for each in plan.sharded.values()
    )
    return has_own_code or any(unreadable)


def make_plan(study: Study, cohorts: Mapping[str, Cohort], out: Output) -> Plan:
    arms, work = study_arms(study), out / "work"
    return Plan(study, arms, shard_cohorts(study, cohorts, arms, work), work)


def _decode(request: Request, plan: Plan, compute: Compute) -> Plan:
    """The plan with every image decoded, or left out and counted."""
    if not plan.is_decoded:  # decoding may take hours, so what can be refused without it is refused first
        _refuse_to_replace(request, plan, {}, Format1(plan))
        new_arms = (
            arm for arm in plan.arms if arm.audited and not (request.out / "models" / arm.name).exists()
        )
        candidates = [candidate for arm in new_arms for candidate in arm.candidates]
        refuse_small_shares(candidates)
        fetch_for(candidates, plan.work)
        plan = Plan(plan.study, plan.arms, compute.decode(plan), plan.work)
    listing, unreadable = request.out / UNREADABLE, unreadable_images(plan.sharded)
    if unreadable.empty:
        listing.remove()
    else:
        write_csv(unreadable, listing)
        refuse_unreadable(plan.study, plan.sharded, listing)
        request.terminal.say(
            f"Leaving out {len(unreadable):,} missing or unreadable image(s), listed in {listing}"
        )
    refuse_copies(plan.sharded)
    return plan


def _refuse_to_replace(request: Request, plan: Plan, picks: Picks, format_1: Format1) -> None:
    if not request.overwrite and (refusal := next(refusals(plan, picks, request.out, format_1), None)):
        raise InputError(refusal)


def _search(plan: Plan, compute: Compute, format_1: Format1) -> Searched:
    searches, picks, tables = searches_of(plan), {}, []
    failures: dict[str, str] = {}
    note_uses(plan, [], searches)
    for search in searches:
        format_1.adopt_search(search)
        tried = search.unfinished()
        failed: dict[PlannedModel, Failure] = {}
        rounds = search.rounds()
        for done, epoch in enumerate([*rounds, None]):
            running = [
                each for each in search.still_running(rounds[:done]) if each in tried and each not in failed
            ]
            title = f"Searching {search.title}" + (f" to epoch {epoch}" if epoch else "")
            failed |= compute.train(plan, running, title, until_epoch=epoch)
        result = search.conclude(tried, failed)
        search.record(result.outcomes, result.picked)
        tables.append(result.table)
        if result.picked is not None:
            picks[search.arm, search.fold] = search.arm.candidates[result.picked]
        failures |= result.failures
    return Searched(searches, picks, tables, failures)


def _train(
    request: Request,
    plan: Plan,
    models: Sequence[PlannedModel],
    searched: Searched,
    compute: Compute,
    tracker: Tracker,
) -> Trained:
    epochs_logged: dict[PlannedModel, int] = {}
    settings = method_settings(map(record_model, models))

    def watch(model: PlannedModel, history: History) -> None:
        if model.arm.audited and len(history) > epochs_logged.get(model, 0):
            epochs_logged[model] = len(history)
            trial = TrialEntry(model.title, model.evaluation.settings(), history)
            tracker.log_curves(MethodEntry(model.arm.name, settings[model.arm.name], [trial]))

    causes = compute.train(plan, models, "Training", watch)
    failed = [model for model in models if model.evaluation.missing()]
    interrupted = Failure("It was interrupted. Run the same command again.")
    failures = searched.failures | {model.title: causes.get(model, interrupted).reason for model in failed}
    lines = [f"{title}: {reason}" for title, reason in failures.items()]
    for line in lines:
        print(f"Failed: {line}")  # to ray.log; the report leaves the reason out
    results = finished_results(plan, [model for model in models if model not in failed])
    if not any(result.arm.audited for result in results):
        raise RunError("\n".join([f"No trial finished. {request.out / 'ray.log'} has the details.", *lines]))
    return Trained(results, failed, failures)


def _explain(request: Request, plan: Plan, results: Sequence[Result]) -> Explanation | None:
    """The first model of each arm in `shortcuts.saliency`, and of each network that reads the primary attribute."""
    wanted, claim = plan.study.shortcuts, plan.study.primary
    first = {result.arm.name: result.models[0] for result in reversed(results)}
    readers = [arm.name for arm in plan.arms if arm.reads == claim.attribute]
    names = [name for name in (*wanted.saliency, *readers) if name in first]
    if not (wanted.saliency and names):
        return None
    from fairscale_ray.cluster.connecting import Patience, connect, has_cluster
    from fairscale_ray.commands.explain import write_explanation  # Captum takes a second to import

    models = {
        name: Model.load(
            model_folder(first[name], request.out), best_device(), first[name].trial.model.module
        )
        for name in names
    }
    for model in models.values():  # the cohort's rows are recoded already
        model.card = model.card.model_copy(update={"recoding": Recoding()})
    rows = keep_stated(plan.table("test", plan.folds[0]))
    masks = rows["mask"].astype(object).where(rows["mask"].notna(), None)
    table = rows.assign(file=rows["path"], path=rows["image"], mask_file=masks, group=rows[claim.attribute])
    explain = partial(
        write_explanation,
        models,
        table,
        claim.label,
        wanted.saliency_images,
        SINGLE_CASES,
        request.out,
        request.terminal,
    )
    if not has_cluster():
        return explain()
    from fairscale_ray.cluster.remote_saliency import cases_on_cluster

    alone = plan.study.train.model_copy(update={"workers": 1, "autoscale": False})
    with connect(None) as cluster:
        cluster.await_any(patience := Patience(request.terminal.say, alone.wait_minutes))
        return explain(partial(cases_on_cluster, cluster.lay_out(alone, len(table), patience)))
