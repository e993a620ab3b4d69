"""Every figure of an audit, reached by choosing a finding, an attribute and a method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fairscale_ray.auditing.measure import OTHER_MIX
from fairscale_ray.auditing.metrics import ADJUSTED, ALL, BALANCED, MACRO, NO_RESULT
from fairscale_ray.auditing.population import OR_NOT
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL
from fairscale_ray.report import summaries
from fairscale_ray.report.changes import COSTS
from fairscale_ray.report.section import Block, Cell, Choice, Details, Lookup, Section, Table
from fairscale_ray.report.summaries import (
    change_cell,
    count,
    gap_cell,
    gap_name,
    level_cell,
    named_attributes,
    pivot,
    plain_cell,
    where,
)
from fairscale_ray.report.wording import about, fixed, interval, listed, metric_name, plain_name

_CHOSEN = ["method", "label", "attribute"]
_FURTHER = {
    "Other rates": (
        "fpr",
        "underdiagnosis",
        "precision",
        "auprc",
        "error_rate",
        "selection_rate",
        BALANCED,
        *NO_RESULT,
    ),
    "Calibration": ("bce", "brier", "ece", "ece_debiased", "calibration_in_the_large"),
}
_OTHER_GAPS = ("equalised_odds", "parity_difference", "disparate_impact", "error_rate", "ece")


def lookup_section(audit: Audit, method: str, label: str, attribute: str) -> Section:
    population = audit.population
    choices = [
        Choice("Finding", "Label", population.labels_and_macro, label, {MACRO: "Their average"}),
        Choice("Attribute", "Attribute", population.attributes, attribute.removesuffix(OR_NOT)),
        Choice("Method", "Method", audit.methods, method),
    ]
    rows = _of_groups(audit, summaries.levels(audit))
    blocks: list[Block] = [_rates(audit, rows), *_gaps(audit), *_changes(audit), *_differences(audit)]
    for summary, metrics in _FURTHER.items() if audit.labelled else ():
        blocks.append(Details(summary, [_by_group(rows, metrics, level_cell, "With 95% intervals.")]))
    counts = summaries.cohort_counts(_of_groups(audit, audit.counts), audit.count_rule)
    caption = f"{audit.count_rule.caption} A patient may be in two groups.".strip()
    blocks.append(Details("Patients and images", [Table(counts, caption, 3)]))
    return Section("Look up a group", [Lookup(choices, blocks)], "screen")


def _of_groups(audit: Audit, rows: pd.DataFrame) -> pd.DataFrame:
    """Patients with no record are the attribute's group `missing`, so they need no rows of their own."""
    rows = where(rows, attribute=[ALL, *audit.population.attributes])
    return rows.assign(group=rows["group"].mask(rows["attribute"] == ALL, "All patients"))


def _by_group(
    rows: pd.DataFrame,
    metrics: Sequence[str],
    cell: Callable[[Any], Cell],
    caption: str,
    name: Callable[[str], str] = metric_name,
) -> Table:
    return Table(pivot(rows, [*_CHOSEN, "group"], metrics, cell, name), caption, 4)


def _rates(audit: Audit, rows: pd.DataFrame) -> Table:
    missed = where(audit.shared.floors, verdict=FAIL)
    below = set(
        missed[[*_CHOSEN, "group", "metric"]]
        .replace({"group": {ALL: "All patients"}})
        .itertuples(False, None)
    )

    def cell(row: Any) -> Cell:
        found = plain_cell(row)
        if pd.notna(row.estimate):
            found = replace(found, detail=f"{found.detail}; n = {count(audit, row.patients_used)}")
        is_below = (row.method, row.label, row.attribute, row.group, row.metric) in below
        return replace(found, mark="misses the floor", tone="bad") if is_below else found

    if not audit.labelled:
        return _by_group(
            rows, ["selection_rate", "no_result_rate"], cell, "With 95% intervals, over n patients."
        )
    caption = (
        "With 95% intervals. n is the patients with the finding for sensitivity, those without it for specificity, "
        "and the fewer of the two for AUROC."
    )
    return _by_group(rows, ["tpr", "fpr", "auroc"], cell, caption, plain_name)


def _gaps(audit: Audit) -> list[Block]:
    rows, keys = summaries.gaps(audit), [*_CHOSEN, "by"]
    if rows["gap"].isna().all():
        return []
    rows = rows.assign(by=rows["attribute"], attribute=named_attributes(rows))
    unjudged, judged = rows.assign(verdict=None), audit.settings.verdict_metrics

    def table(rows: pd.DataFrame, metrics: Sequence[str], caption: str) -> Table:
        return Table(pivot(rows, keys, metrics, gap_cell, gap_name), caption, len(keys))

    caption = "Gaps between the best and the worst group. Each end of a range holds with 95% confidence."
    if not audit.labelled:
        return [
            table(
                rows,
                [*judged, "disparate_impact"],
                "The highest group's rate less the lowest's, and the lowest over the highest.",
            )
        ]
    blocks: list[Block] = [table(rows, judged, caption)]
    if audit.settings.adjust_for:
        caption = (
            f"Raw gaps beside those left when every group has the same mix of {listed(audit.settings.adjust_for)}. "
            f"Strata that some group lacks are left out. The verdict uses the raw gaps.{_not_standardised(audit)}"
        )
        blocks.append(
            table(unjudged, [name for adjusted, raw in ADJUSTED.items() for name in (raw, adjusted)], caption)
        )
    in_detail = Table(_in_detail(where(rows, metric=judged).dropna(subset="gap"), keys), keys=len(keys) + 1)
    others = table(unjudged, _OTHER_GAPS, "These are outside the verdict.")
    return [*blocks, Details("Noise floors and other measures of disparity", [in_detail, others])]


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


def _changes(audit: Audit) -> list[Table]:
    if audit.shared.comparisons.empty:
        return []
    allowed = "allowing for the number of findings, but not of groups"
    allowance = allowed if audit.labels_sharing > 1 else "with no allowance for the number of comparisons"
    metrics = list(dict.fromkeys([audit.settings.primary.metric, *COSTS]))
    caption = f"Exploratory: changes from {audit.settings.reference}, {allowance}."
    return [_by_group(_of_groups(audit, audit.shared.comparisons), metrics, change_cell, caption)]


def _differences(audit: Audit) -> list[Details]:
    rows = audit.shared.differences
    if rows.empty:
        return []

    def cell(row: Any) -> Cell:
        return Cell(fixed(row.difference, sign="+"), interval(row.low, row.high, sign="+") or "withheld")

    references = listed((rows["reference"] + " by " + rows["attribute"]).unique())
    caption = f"Each group less the reference ({references}). The intervals hold for an attribute's groups together."
    table = _by_group(rows, ["tpr", "fpr", "auroc", "selection_rate"], cell, caption)
    return [Details("Each group against the reference", [table])]
