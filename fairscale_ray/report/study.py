"""From a study's finished models to its tables and its report."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fairscale_ray.auditing.engine import audit_scores
from fairscale_ray.auditing.result import Audit
from fairscale_ray.cohort.recoding import Recoding
from fairscale_ray.report.audit import audit_sections
from fairscale_ray.report.export import write_tables
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Section
from fairscale_ray.report.study_cohort import cohort_section
from fairscale_ray.report.study_encoding import network_section, probe_section
from fairscale_ray.report.study_methods import methods_section
from fairscale_ray.report.study_sweep import curves_section, failure_section, selection_section
from fairscale_ray.shortcuts.encoding import network_table, probe_table
from fairscale_ray.sweep.cohorts import INTERNAL
from fairscale_ray.sweep.plan import Planner
from fairscale_ray.sweep.results import Result, model_folder
from fairscale_ray.sweep.selection import selection_table
from fairscale_ray.sweep.sweep import Sweep
from fairscale_ray.tables import write_csv
from fairscale_ray.training.model import Model
from fairscale_ray.training.stated_groups import keep_stated


@dataclass(frozen=True)
class Findings:
    audits: list[Audit]
    """Of the test split, then of each external cohort."""
    tables: dict[str, pd.DataFrame]
    """`selection`, and where the study asks for them `searches`, `probes` and `attribute_networks`."""


def report_study(sweep: Sweep, results: Sequence[Result]) -> Findings:
    study, planner, out = sweep.study, sweep.planner, sweep.out
    audited = [result for result in results if result.entries[0].arm.audited]
    audits = [_audit(audited, target, planner) for target in ("test", *study.external)]
    write_tables(audits, out)
    entries = [entry for result in audited for entry in result.entries]
    tables = {
        "selection": selection_table(entries, planner),
        "searches": pd.concat(sweep.searches) if sweep.searches else pd.DataFrame(),
        "probes": probe_table(results, planner),
        "attribute_networks": network_table(results, planner),
    }
    for name, table in tables.items():
        if table.empty:
            (out / f"{name}.csv").remove()
        else:
            write_csv(table, out / f"{name}.csv")
    findings, *measures, computed = audit_sections(audits)
    cohorts = {name: corpus.cohort for name, corpus in planner.corpora.items()}
    sections = [
        failure_section(sweep.failures),
        findings,
        selection_section(study, tables["selection"], sweep.searches, audits[0]),
        methods_section(entries, planner),
        *measures,
        probe_section(tables["probes"], audits[0]),
        network_section(tables["attribute_networks"]),
        *_saliency(sweep, results),
        cohort_section(cohorts.pop(INTERNAL), planner.splits),
        *(
            Section(
                f"The cohort {name}", cohort_section(cohort, [cohort.rows["split"].to_numpy(object)]).blocks
            )
            for name, cohort in cohorts.items()
        ),
        *_inspection(sweep),
        curves_section(audited),
        computed,
    ]
    write_report(out / "report.html", study.name, sections)
    return Findings(audits, {name: table for name, table in tables.items() if not table.empty})


def _audit(results: Sequence[Result], target: str, planner: Planner) -> Audit:
    study, table = planner.study, results[0].pooled(target, planner)[0].reset_index(drop=True)
    cohort = planner.corpora[planner.locate(target, None)[0]].cohort
    label, attribute = study.primary
    claim = {"label": label, "attribute": attribute if attribute in cohort.attributes else None}
    reference = (
        study.audit.reference if any(result.name == study.audit.reference for result in results) else None
    )
    settings = study.audit.model_copy(
        update={"reference": reference, "primary": study.audit.primary.model_copy(update=claim)}
    )
    scored = [result.scored(target, planner) for result in results]
    return audit_scores(table, cohort.labels, cohort.attributes, scored, settings, target)


def _saliency(sweep: Sweep, results: Sequence[Result]) -> list[Section]:
    wanted, (label, attribute) = sweep.study.shortcuts, sweep.study.primary
    if not wanted.saliency:
        return []
    from fairscale_ray.report.study_saliency import saliency_section, write_explanation
    from fairscale_ray.training.predicting import best_device

    first = {result.name: result.entries[0] for result in reversed(results)}
    names = [
        *wanted.saliency,
        *(name for name, entry in reversed(first.items()) if entry.arm.reads == attribute),
    ]
    models = {
        name: Model.load(model_folder(first[name], sweep.out), best_device())
        for name in names
        if name in first
    }
    for model in models.values():  # the cohort's rows are recoded already
        model.card = model.card.model_copy(update={"recoding": Recoding()})
    rows = keep_stated(sweep.planner.table("test", sweep.planner.folds[0]))
    masks = rows["mask"].astype(object).where(rows["mask"].notna(), None)
    table = rows.assign(file=rows["path"], path=rows["image"], mask_file=masks, group=rows[attribute])
    explanation = write_explanation(
        models, table, label, wanted.saliency_images, 3, sweep.out, sweep.terminal
    )
    return [saliency_section(explanation)]


def _inspection(sweep: Sweep) -> list[Section]:
    study, planner = sweep.study, sweep.planner
    if not study.shortcuts.inspect:
        return []
    from fairscale_ray.report.study_inspection import inspection_sections
    from fairscale_ray.shortcuts.inspection import inspect_cohort

    cohort = planner.corpora[INTERNAL].cohort
    found = inspect_cohort(cohort, planner.splits, study.data, study.inspect, study.audit.margin)
    found.write_tables(sweep.out)
    return inspection_sections(found)
