"""The sections of a report that come from audits."""

from collections.abc import Sequence

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.by_group import curves_section, every_group, plots_section
from fairscale_ray.report.causes import why_section
from fairscale_ray.report.checks import floors_section, versions_section
from fairscale_ray.report.comparing import cohorts_compared, methods_compared
from fairscale_ray.report.computed import how_computed
from fairscale_ray.report.findings import conclusions, findings
from fairscale_ray.report.lookup import lookup_section
from fairscale_ray.report.monitoring import monitoring_section
from fairscale_ray.report.overview import finding_rows
from fairscale_ray.report.protocol import protocol_section
from fairscale_ray.report.section import Block, Details, Section
from fairscale_ray.report.summary import Subject, focus_of, summary_section


def audit_sections(audits: Sequence[Audit], subject: Subject | None = None) -> list[Section]:
    """The summary, the lookup and the findings come first, and the method last. Later audits are external."""
    main, *external = audits
    subject = subject or Subject.of(main)
    method = subject.method
    lookup, *evidence = _evidence(main, method, every_label=True)
    others = [name for name in main.methods if name != method]
    sections = [
        summary_section(main, subject, external),
        lookup,
        Section("Findings", findings(main, method, others)),
        monitoring_section(main),
        cohorts_compared(audits),
        *evidence,
    ]
    for audit in external:
        folded = [Details(part.title, part.blocks) for part in _evidence(audit, method, every_label=False)]
        opening: list[Block] = [*conclusions(audit), finding_rows(audit, method)]
        sections.append(
            Section(f"External cohort: {audit.split}", [*opening, *findings(audit, method), *folded])
        )
    return [section for section in [*sections, protocol_section(main), how_computed(main)] if section.blocks]


def _evidence(audit: Audit, method: str, every_label: bool) -> list[Section]:
    label, attribute, *_ = focus_of(audit, method)
    lookup, groups = lookup_section(audit, method, label, attribute), every_group(audit, method)
    plots = plots_section(audit, method, label)
    if not audit.labelled:
        return [lookup, groups, plots]
    return [
        lookup,
        floors_section(audit),
        why_section(audit),
        versions_section(audit),
        methods_compared(audit),
        groups,
        plots,
        curves_section(audit, method, label, attribute, every_label),
    ]
