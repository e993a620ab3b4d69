"""A study's findings as its tables and its report."""

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.common.tables import write_csv
from fairscale_ray.report.audit import audit_sections
from fairscale_ray.report.export import write_inspection_tables
from fairscale_ray.report.files import write_files
from fairscale_ray.report.section import Section, for_screen
from fairscale_ray.report.study_cohort import cohort_section
from fairscale_ray.report.study_encoding import network_section, probe_section
from fairscale_ray.report.study_inspection import inspection_sections
from fairscale_ray.report.study_methods import methods_section
from fairscale_ray.report.study_saliency import saliency_section
from fairscale_ray.report.study_selection import choice, picked_method, selection_section
from fairscale_ray.report.study_tradeoff import repairs_section, tradeoff_section
from fairscale_ray.report.study_training import curves_section, failure_section
from fairscale_ray.report.summary import Subject
from fairscale_ray.report.wording import plural
from fairscale_ray.results.ownership import Output


def write_findings(findings: Findings, out: Output) -> None:
    write_files(findings.audits, findings.record.study.name, study_sections(findings), out)
    for name, table in findings.tables.items():
        if table.empty:
            (out / f"{name}.csv").remove()
        else:
            write_csv(table, out / f"{name}.csv")
    if findings.record.inspection:
        write_inspection_tables(findings.record.inspection, out)


def study_sections(findings: Findings) -> list[Section]:
    record, internal = findings.record, findings.audits[0]
    summary, lookup, opening, *measures, computed = audit_sections(findings.audits, subject_of(findings))
    analyses = [
        probe_section(record.probes, internal),
        network_section(record.attribute_networks),
        *([saliency_section(record.explanation)] if record.explanation else []),
        cohort_section(record.cohort),
        *(cohort_section(cohort, f"The cohort {name}") for name, cohort in record.external.items()),
        *(inspection_sections(record.inspection) if record.inspection else []),
        curves_section(record.models, record.study.primary.attribute),
    ]
    return [
        failure_section(record.failures),
        summary,
        lookup,
        opening,
        selection_section(record.study, record.selection, record.searches),
        tradeoff_section(record.tradeoff, internal, folded=bool(record.study.data.split.folds)),
        *for_screen(repairs_section(record.repairs, internal), methods_section(record)),
        *measures,
        *for_screen(*analyses),
        computed,
    ]


def subject_of(findings: Findings, named: str | None = None) -> Subject:
    """The method that is named, or else the one that was picked."""
    record, audit = findings.record, findings.audits[0]
    study, picked = record.study, picked_method(record.selection)
    method = named or (picked if picked in audit.methods else audit.methods[0])
    if study.data.features:
        network = "a head on the features given"
    else:
        network = f"{'a head on frozen' if study.model.frozen else 'the network'} {study.model.name}"
    seeds = plural(sum(model.method == method for model in audit.models), "seed")
    tested = f"{study.data.split.folds} folds" if study.data.split.folds else "the test split"
    described = f"The method {method} ({network}, {seeds}, {tested})"
    return Subject(str(method), described, choice(study, record.selection) if named in (None, picked) else ())
