"""The sections that set methods, or cohorts, side by side."""

from collections.abc import Sequence

import pandas as pd

from fairscale_ray.auditing.metrics import ALL, GAP, MACRO
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report import summaries
from fairscale_ray.report.changes import COSTS
from fairscale_ray.report.forests import performance_against_gap
from fairscale_ray.report.section import Block, Cell, Details, Section, Table
from fairscale_ray.report.summaries import change_cell, gap_cell, gap_name, level_cell, pivot, where
from fairscale_ray.report.wording import TONES, heading, label_name, metric_name


def methods_compared(audit: Audit) -> Section:
    if len(audit.methods) < 2:
        return Section("Methods compared", [])
    primary, reference, margin = audit.settings.primary, audit.settings.reference, audit.settings.margin
    gaps = where(summaries.gaps(audit), metric=primary.metric)
    auroc = where(summaries.levels(audit), attribute=ALL, metric="auroc")
    if len(set(audit.criteria.margins.entries.values())) > 1:
        margin = None
    blocks: list[Block] = []
    for label in dict.fromkeys([str(primary.label), MACRO]):
        caption = f"Performance against gap for {label_name(label)}, with 95% intervals. Top left is best."
        if margin is not None:
            caption += " The dotted line is the margin."
        blocks += performance_against_gap(
            where(auroc, label=label), where(gaps, label=label), audit.methods, margin, caption
        )
    blocks.append(methods_table(audit))
    losses = where(audit.shared.comparisons, effect="worse", metric=COSTS)
    if len(losses):
        table = pivot(losses, ["method", "label", "attribute", "group"], COSTS, change_cell)
        blocks.append(Details("Every loss", [Table(table, f"Exploratory: changes from {reference}.", 4)]))
    return Section("Methods compared", blocks)


def methods_table(audit: Audit) -> Table:
    primary, overview = audit.settings.primary, _overview(audit)
    changes = where(audit.shared.comparisons, label=primary.label, attribute=primary.attribute)
    for metric in (primary.metric, f"{primary.metric}_matched"):
        if len(rows := where(changes, metric=metric, group=GAP)):
            name = "Change in gap" if metric == primary.metric else "At matched TPR"
            overview[name] = overview["Method"].map(
                {row.method: change_cell(row) for row in rows.itertuples()}
            )
    claim = f"the {gap_name(primary.metric)} by {primary.attribute} for {label_name(str(primary.label))}"
    caption = (
        f"The primary claim: {claim}, against {audit.settings.reference}. Intervals are 95%, and those of a change "
        "allow for the number of methods."
    )
    return Table(overview, caption)


def cohorts_compared(audits: Sequence[Audit]) -> Section:
    if len(audits) < 2:
        return Section("Cohorts compared", [])
    table = pd.concat([_overview(audit).assign(Cohort=audit.split) for audit in audits])
    table = table.sort_values("Method", key=lambda names: pd.Series(pd.factorize(names)[0]), kind="stable")
    first = ["Method", "Cohort"]
    caption = (
        "Each method on each cohort. Thresholds were not refitted, and each cohort has its own patients."
    )
    return Section(
        "Cohorts compared", [Table(table[first + [c for c in table if c not in first]], caption, 2)]
    )


def _overview(audit: Audit) -> pd.DataFrame:
    primary = audit.settings.primary
    auroc = where(summaries.levels(audit), attribute=ALL, metric="auroc")
    gaps = where(
        summaries.gaps(audit), label=primary.label, attribute=primary.attribute, metric=primary.metric
    )
    cells = {
        "Macro AUROC" if label == MACRO else f"AUROC, {label}": {
            row.method: level_cell(row) for row in where(auroc, label=label).itertuples()
        }
        for label in (MACRO, primary.label)
    }
    name = f"{heading(metric_name(primary.metric))} gap by {primary.attribute}"
    cells[name] = {row.method: gap_cell(row) for row in gaps.itertuples()}
    cells["Overall verdict"] = {
        method: Cell("", mark=each, tone=TONES[each])
        for method in audit.methods
        if (each := audit.verdict_of(method))
    }
    columns = {name: [each.get(method) for method in audit.methods] for name, each in cells.items() if each}
    return pd.DataFrame({"Method": audit.methods, **columns})
