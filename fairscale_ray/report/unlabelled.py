"""What can be said before any label arrives."""

from collections.abc import Iterator

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.checks import differences_table
from fairscale_ray.report.forests import forest
from fairscale_ray.report.section import Block, Callout, Section, Table
from fairscale_ray.report.summaries import (
    banded,
    gap_cell,
    gap_name,
    gaps,
    judged_gaps,
    level_cell,
    levels,
    pivot,
    where,
)
from fairscale_ray.report.wording import about, fixed, gap_range

NO_LABELS = Callout(
    "No labels",
    "Only the share of each group that is called positive can be measured. It differs wherever prevalence does, so "
    "it shows neither fairness nor unfairness, and nothing can pass or fail.",
)


def selection_gaps(audit: Audit) -> Iterator[str]:
    clear = judged_gaps(audit).query("beyond_noise").dropna(subset="gap")
    for gap in clear.nlargest(5, "low").itertuples():
        yield (
            f"By {gap.attribute}, {gap.method} calls {about(gap.step)}{gap.worst:.0%} of images positive for "
            f"{gap.label} in the {gap.worst_group} group and {about(gap.step)}{gap.best:.0%} in the "
            f"{gap.best_group} group. The gap is {about(gap.step)}{fixed(gap.gap)} ({gap_range(gap, None)})."
        )
    if clear.empty:
        yield "No gap in selection rate stands out from noise."


def selection_section(audit: Audit) -> Section:
    label, labels = audit.settings.primary.label, audit.population.labels
    rows = where(levels(audit), label=labels)
    keys = [*["method"] * (len(audit.methods) > 1), "label", "attribute"]
    caption = f"Selection rates for {label}, with 95% intervals. A blank row has too few patients."
    blocks: list[Block] = [
        *forest(banded(where(rows, label=label)), "band", "method", caption, ["selection_rate"])
    ]
    table = pivot(
        where(gaps(audit), label=labels), keys, ["selection_rate", "disparate_impact"], gap_cell, gap_name
    )
    blocks.append(
        Table(
            table, "The highest group's rate less the lowest's, and the lowest over the highest.", len(keys)
        )
    )
    table = pivot(rows, [*keys, "group"], ["selection_rate", "no_result_rate"], level_cell)
    blocks.append(Table(table, "With 95% intervals.", len(keys) + 1))
    return Section("Selection rates", [*blocks, *differences_table(audit)])
