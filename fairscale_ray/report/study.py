"""A study's findings as its tables and its report."""

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import write_csv
from fairscale_ray.report.audit import audit_sections
from fairscale_ray.report.export import write_inspection_tables, write_tables
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Section
from fairscale_ray.report.study_cohort import cohort_section
from fairscale_ray.report.study_encoding import network_section, probe_section
from fairscale_ray.report.study_inspection import inspection_sections
from fairscale_ray.report.study_methods import methods_section
from fairscale_ray.report.study_saliency import saliency_section
from fairscale_ray.report.study_selection import selection_section
from fairscale_ray.report.study_tradeoff import repairs_section, tradeoff_section
from fairscale_ray.report.study_training import curves_section, failure_section


def write_findings(findings: Findings, out: Location) -> None:
    write_tables(findings.audits, out)
    for name, table in findings.tables.items():
        if table.empty:
            (out / f"{name}.csv").remove()
        else:
            write_csv(table, out / f"{name}.csv")
    if findings.record.inspection:
        write_inspection_tables(findings.record.inspection, out)
    write_report(out / "report.html", findings.record.study.name, study_sections(findings))


def study_sections(findings: Findings) -> list[Section]:
    record, internal = findings.record, findings.audits[0]
    opening, *measures, computed = audit_sections(findings.audits)
    return [
        failure_section(record.failures),
        opening,
        selection_section(record.study, record.selection, record.searches, internal),
        tradeoff_section(record.tradeoff, internal, folded=bool(record.study.data.split.folds)),
        repairs_section(record.repairs, internal),
        methods_section(record),
        *measures,
        probe_section(record.probes, internal),
        network_section(record.attribute_networks),
        *([saliency_section(record.explanation)] if record.explanation else []),
        cohort_section(record.cohort),
        *(cohort_section(cohort, f"The cohort {name}") for name, cohort in record.external.items()),
        *(inspection_sections(record.inspection) if record.inspection else []),
        curves_section(record.models, record.study.primary.attribute),
        computed,
    ]
