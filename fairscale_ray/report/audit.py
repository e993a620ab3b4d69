"""The sections of a report that come from audits."""

from collections.abc import Sequence

import pandas as pd

from fairscale_ray.auditing.measure import OTHER_MIX
from fairscale_ray.auditing.metrics import ADJUSTED, MACRO, NO_RESULT
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report import summaries
from fairscale_ray.report.causes import why_section
from fairscale_ray.report.checks import differences_table, floors_section, versions_section
from fairscale_ray.report.comparing import cohorts_compared, methods_compared
from fairscale_ray.report.computed import how_computed
from fairscale_ray.report.curves import Panel, curves
from fairscale_ray.report.findings import findings
from fairscale_ray.report.forests import forest
from fairscale_ray.report.monitoring import monitoring_section
from fairscale_ray.report.protocol import protocol_section
from fairscale_ray.report.section import Block, Details, Section, Table
from fairscale_ray.report.style import COLOURS
from fairscale_ray.report.summaries import featured, gap_cell, gap_name, level_cell, pivot, where
from fairscale_ray.report.unlabelled import selection_section
from fairscale_ray.report.wording import about, fixed, label_name, listed, metric_name

_TABLES = {
    "Table of AUROC, TPR and FPR": ("auroc", "auprc", "tpr", "fpr", "underdiagnosis"),
    "Table of other rates": ("precision", "error_rate", "selection_rate", *NO_RESULT),
    "Table of calibration": ("bce", "brier", "ece", "ece_debiased", "calibration_in_the_large"),
}
_OTHER_GAPS = ("equalised_odds", "parity_difference", "disparate_impact", "error_rate", "ece")


def audit_sections(audits: Sequence[Audit]) -> list[Section]:
    """Findings come first and the method last. The first audit is the main one; the rest are external."""
    main, *external = audits
    sections = [Section("Findings", findings(main)), monitoring_section(main), cohorts_compared(audits)]
    sections += _evidence(main, every_label=True) if main.labelled else [selection_section(main)]
    for audit in external:
        folded = [Details(part.title, part.blocks) for part in _evidence(audit, every_label=False)]
        sections.append(Section(f"External cohort: {audit.split}", [*findings(audit), *folded]))
    return [section for section in [*sections, protocol_section(main), how_computed(main)] if section.blocks]


def _evidence(audit: Audit, every_label: bool) -> list[Section]:
    return [
        _by_group(audit),
        _gaps(audit),
        floors_section(audit),
        why_section(audit),
        versions_section(audit),
        methods_compared(audit),
        _curves(audit, every_label),
        _cohort(audit),
    ]


def _keys(audit: Audit, *last: str) -> list[str]:
    """A column that would hold one value throughout is left out."""
    values = {"method": featured(audit), "label": audit.population.labels}
    return [*(column for column in values if len(values[column]) > 1), *last]


def _by_group(audit: Audit) -> Section:
    table, label, reference = summaries.levels(audit), str(audit.settings.primary.label), audit.methods[0]
    shown = where(table, method=featured(audit))
    rows = summaries.banded(where(shown, label=label))
    caption = f"{listed(featured(audit))} on {label_name(label)}, with 95% intervals."
    caption += " A blank row has too few patients, or is withheld. A point with no interval is rounded."
    blocks: list[Block] = [*forest(rows, "band", "method", caption)]
    for attribute in audit.population.attributes:
        rows = where(table, attribute=attribute)
        if rows["group"].nunique() > len(COLOURS):
            continue
        if len(featured(audit)) < len(audit.methods):
            summary = f"Every method by {attribute}, on {label_name(label)}"
            blocks.append(
                Details(summary, forest(where(rows, label=label), "method", "group", f"{summary}."))
            )
        if len(audit.population.labels) > 1:
            summary = f"Every label by {attribute}, for {reference}"
            blocks.append(
                Details(summary, forest(where(rows, method=reference), "label", "group", f"{summary}."))
            )
    keys = _keys(audit, "attribute", "group")
    caption = f"For {listed(featured(audit))}, with 95% intervals."
    for summary, metrics in _TABLES.items():
        blocks.append(Details(summary, [Table(pivot(shown, keys, metrics, level_cell), caption, len(keys))]))
    return Section("Performance by group", blocks)


def _gaps(audit: Audit) -> Section:
    rows, keys = where(summaries.gaps(audit), method=featured(audit)), _keys(audit, "attribute")
    if rows["gap"].isna().all():
        return Section("Gaps", [])
    of = f"of {listed(featured(audit))}"

    def table(metrics: Sequence[str], caption: str) -> Table:
        return Table(pivot(rows.assign(verdict=None), keys, metrics, gap_cell, gap_name), caption, len(keys))

    judged = pivot(rows, keys, audit.settings.verdict_metrics, gap_cell, gap_name)
    blocks: list[Block] = [
        Table(judged, f"The gaps {of}. Each end of a range holds with 95% confidence.", len(keys))
    ]
    if audit.settings.adjust_for:
        pairs = [name for adjusted, raw in ADJUSTED.items() for name in (raw, adjusted)]
        blocks.append(
            table(
                pairs,
                "Raw gaps beside those left when every group has the same mix of "
                f"{listed(audit.settings.adjust_for)}. Strata that some group lacks are left out. The "
                f"overall verdict uses the raw gaps.{_not_standardised(audit)}",
            )
        )
    rows_judged = where(rows, metric=audit.settings.verdict_metrics).dropna(subset="gap")
    blocks.append(
        Details("Worst groups and noise floors", [Table(_in_detail(rows_judged, keys), keys=len(keys) + 1)])
    )
    blocks.append(
        Details("Other measures of disparity", [table(_OTHER_GAPS, "These are outside the overall verdict.")])
    )
    return Section("Gaps", [*blocks, *differences_table(audit)])


def _not_standardised(audit: Audit) -> str:
    rows = where(summaries.levels(audit), note=OTHER_MIX, label=audit.population.labels)
    groups = (rows["group"] + " by " + rows["attribute"]).unique()
    reason = " Too unlike the others to standardise, and so outside at least one standardised gap"
    return f"{reason}: {listed(groups, 6)}." if len(groups) else ""


def _in_detail(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    columns = {key.capitalize(): rows[key] for key in keys} | {"Metric": rows["metric"].map(metric_name)}
    columns["Worst group"] = [
        f"{row.worst_group} ({about(row.step)}{fixed(row.worst)})" for row in rows.itertuples()
    ]
    names = {"gap": "Gap", "noise_floor": "Noise floor", "median_distance": "Distance from median"}
    columns |= {
        name: rows[key].map(fixed) for key, name in (names | {"mean_pairwise": "Mean pairwise"}).items()
    }
    return pd.DataFrame(columns)


def _curves(audit: Audit, every_label: bool) -> Section:
    population, primary = audit.population, audit.settings.primary.label
    first_seeds = [next(model for model in audit.models if model.method == name) for name in featured(audit)]
    label = 0 if primary == MACRO else population.labels.index(str(primary))
    blocks: list[Block] = []
    groupings = [grouping for grouping in population.groupings if grouping.attribute in population.attributes]
    for grouping in groupings:
        blocks += curves(audit, grouping, [Panel(model.method, model, label) for model in first_seeds])
    if every_label and len(population.labels) > 1:
        each = [Panel(name, first_seeds[0], index) for index, name in enumerate(population.labels)]
        for grouping in groupings:
            if figures := curves(audit, grouping, each):
                blocks.append(
                    Details(f"Every label by {grouping.attribute}, for {audit.methods[0]}", figures)
                )
    seeds = ", from each method's first seed" if len(audit.models) > len(audit.methods) else ""
    opening = f"For {population.labels[label]}{seeds}. Groups that are too small, or rounded, are not drawn."
    return Section("ROC and calibration", [opening, *blocks] if blocks else [])


def _cohort(audit: Audit) -> Section:
    labels, primary = audit.population.labels, audit.settings.primary.label
    caption = f"{audit.count_rule.caption} A patient may be in two groups.".strip()
    first = where(audit.counts, label=primary if primary in labels else labels[0])
    blocks: list[Block] = [Table(summaries.cohort_counts(first, audit.count_rule), caption, 3)]
    if len(labels) > 1:
        blocks.append(
            Details(
                "Every label", [Table(summaries.cohort_counts(audit.counts, audit.count_rule), caption, 3)]
            )
        )
    return Section("Patients audited", blocks)
