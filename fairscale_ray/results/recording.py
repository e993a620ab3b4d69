"""Gathering a study's record from its finished models."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from fairscale_ray.analysis.encoding import Guesses, reading_table
from fairscale_ray.analysis.inspection import Inspection
from fairscale_ray.analysis.record import ModelRecord, PredictionsRecord, StudyRecord
from fairscale_ray.analysis.tradeoff import tradeoff_table
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.versions import STUDY_LIBRARIES, versions
from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.inference.explanation import Explanation
from fairscale_ray.models.card import CARD
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.plan import DISTORTED, Plan, PlannedModel
from fairscale_ray.planning.search import Search
from fairscale_ray.planning.selection import selection_table
from fairscale_ray.results.curves import curves_of
from fairscale_ray.results.folder import FORMAT_VERSION
from fairscale_ray.results.publishing import Result


def record_study(
    plan: Plan,
    results: Sequence[Result],
    searches: Sequence[Search],
    search_tables: Sequence[pd.DataFrame],
    failed: Sequence[PlannedModel],
    failures: Mapping[str, str],
    explanation: Explanation | None,
) -> StudyRecord:
    study, audited = plan.study, [result for result in results if result.arm.audited]
    models = [model for result in audited for model in result.models]
    needed = sorted({name for model in models for name in model.candidate.needed_attributes})
    networks = reading_table(_network_guesses(plan, results), study.audit)
    distorts = {
        result.arm.name: bool(result.arm.candidates[0].methods) for result in results if result.arm.reads
    }
    return StudyRecord(
        study=study.without_secrets(),
        cohort=plan.cohorts[OWN],
        external={name: plan.cohorts[name] for name in study.external},
        predictions=[
            PredictionsRecord(each.arm.name, each.seed, fingerprint(each.provenance)) for each in audited
        ],
        models=[record_model(model) for model in models],
        failed=[record_model(model) for model in failed if model.arm.audited],
        failures=dict(failures),
        acted_on=_acted_on(models),
        needed_groups={name: plan.group_names[name] for name in needed},
        selection=selection_table(models, plan),
        searches=list(search_tables),
        probes=reading_table(_probe_guesses(plan, results), study.audit),
        attribute_networks=networks.assign(trained_distorted=networks["method"].map(distorts)),
        explanation=explanation,
        inspection=_inspection(plan) if study.shortcuts.inspect else None,
        tradeoff=tradeoff_table(curves_of(plan, results, searches), study.primary, study.audit),
        repairs=_repairs(models),
    )


def record_model(model: PlannedModel) -> ModelRecord:
    """As far as it has come."""
    trial, card = model.trial, whole_json(model.trial.folder / CARD)
    return ModelRecord(
        method=model.arm.name,
        seed=model.seed,
        title=model.title,
        path=model.path,
        settings=model.evaluation.settings(),
        history=trial.history(),
        curves_by=card["provenance"].get("curves by") if card else trial.attribute,
        seconds=trial.seconds(),
    )


def write_provenance(results: Sequence[Result], out: Location) -> None:
    made = {result.path: result.provenance for result in results if result.arm.audited}
    summary = {"format_version": FORMAT_VERSION, "versions": versions(STUDY_LIBRARIES), "results": made}
    (out / "run.json").write_json(summary)


def _inspection(plan: Plan) -> Inspection:
    from fairscale_ray.analysis.inspecting import inspect_cohort  # scipy.stats takes half a second to import

    return inspect_cohort(plan.cohorts[OWN], plan.study)


def _acted_on(models: Sequence[PlannedModel]) -> pd.DataFrame:
    rows = [
        (model.arm.name, spec.name, ", ".join(spec.attributes), spec.label or "all")
        for model in models
        for spec in model.candidate.methods
        if spec.attributes
    ]
    return pd.DataFrame(dict.fromkeys(rows).keys(), columns=["method", "part", "attributes", "labels"])


def _repairs(models: Sequence[PlannedModel]) -> pd.DataFrame:
    rows = [
        {
            "method": model.arm.name,
            "seed": model.seed,
            **({} if model.fold is None else {"fold": model.fold}),
            **found,
        }
        for model in models
        if model.evaluation.refits
        for found in (model.evaluation.folder / CARD).read_json()["provenance"].get("findings", ())
    ]
    return pd.DataFrame(rows)


def _probe_guesses(plan: Plan, results: Sequence[Result]) -> Iterator[Guesses]:
    """The probes were fitted on validation features while each model was scored."""
    probed = [result for result in results if result.models[0].evaluation.probes]
    for target in ("test", *plan.study.external) if probed else ():
        probes = [result.scores(target).probes for result in probed]
        for attribute, groups in plan.group_names.items():
            by_method = _by_method(probed, [each[attribute] for each in probes])
            yield Guesses(target, attribute, groups, probed[0].rows(target), by_method)


def _network_guesses(plan: Plan, results: Sequence[Result]) -> Iterator[Guesses]:
    """Each network is scored on clean and on distorted images, so that model and input are not confounded."""
    for attribute in plan.study.shortcuts.networks:
        readers = [result for result in results if result.arm.reads == attribute]
        for target in ("test", DISTORTED, *plan.study.external) if readers else ():
            by_method = _by_method(readers, [result.scores(target).values for result in readers])
            yield Guesses(target, attribute, plan.group_names[attribute], readers[0].rows(target), by_method)


def _by_method(results: Sequence[Result], arrays: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
    by_method: dict[str, list[np.ndarray]] = {}
    for result, array in zip(results, arrays, strict=True):
        by_method.setdefault(result.arm.name, []).append(array)
    return by_method
