"""Every group side by side: as a table for paper, and as plots."""

from dataclasses import replace
from typing import Any

import pandas as pd

from fairscale_ray.auditing.metrics import ALL, BALANCED, IS_OVER_SOME_LABELS, MACRO
from fairscale_ray.auditing.population import OR_NOT
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.curves import Panel, curves
from fairscale_ray.report.forests import forest
from fairscale_ray.report.section import Block, Cell, Details, Section, Table
from fairscale_ray.report.style import legends
from fairscale_ray.report.summaries import (
    banded,
    count,
    featured,
    levels,
    main_metrics,
    pivot,
    plain_cell,
    where,
)
from fairscale_ray.report.wording import called, heading, label_name, listed, plain_name, plain_value


def every_group(audit: Audit, method: str) -> Section:
    metrics, labels = main_metrics(audit), audit.population.labels
    rows = where(levels(audit), method=method, metric=metrics)
    values = {
        (row.label, row.attribute, row.group, row.metric): plain_value(row.metric, row.estimate, row.step)
        for row in rows.itertuples()
    }
    patients = rows.groupby(["attribute", "group"])["patients"].max()
    blocks: list[Block] = [
        f"{heading(' / '.join(map(plain_name, metrics)))} of {called(method)}, with each group's patients in "
        "brackets. Small groups differ by chance. A dash is too few patients, or withheld."
    ]
    for by in audit.population.groupings:
        for groups in legends(by.names) if by.attribute in audit.population.attributes else ():
            cells = [
                [
                    label,
                    *(
                        " / ".join(values[label, by.attribute, group, name] for name in metrics)
                        for group in groups
                    ),
                ]
                for label in labels
            ]
            names = [f"{group} ({count(audit, patients[by.attribute, group])})" for group in groups]
            blocks.append(Table(pd.DataFrame(cells, columns=["Finding", *names]), f"By {by.attribute}."))
    return Section("Every group", [*blocks, *_balanced_accuracy(audit, method)])


def _balanced_accuracy(audit: Audit, method: str) -> list[Table]:
    rows = where(levels(audit), method=method, label=MACRO, attribute=[ALL, *audit.population.attributes])
    caption = (
        "Balanced accuracy: how often the true class scores highest, averaged over classes. Within an attribute, only "
        "classes with enough patients in all its groups count, so compare its groups with each other."
    )
    table = pivot(rows, ["attribute", "group"], [BALANCED], _with_classes_counted)
    return [Table(table, caption, 2)]


def _with_classes_counted(row: Any) -> Cell:
    cell = plain_cell(row)
    if IS_OVER_SOME_LABELS.fullmatch(row.note):
        return replace(cell, mark=row.note.replace("labels", "classes"))
    return cell


def _for(audit: Audit, method: str) -> str:
    return f", for {method}" if len(audit.methods) > 1 else ""


def plots_section(audit: Audit, method: str, label: str) -> Section:
    methods = featured(audit, method)
    attributes, labels = audit.population.attributes, audit.population.labels
    table = where(levels(audit), attribute=[ALL, *attributes])
    metrics = ("auroc", "tpr", "fpr") if audit.labelled else ("selection_rate",)
    caption = f"For {listed(map(called, methods))} on {label_name(label)}, with 95% intervals."
    caption += " A blank row has too few patients, or is withheld. A point with no interval is rounded."
    blocks: list[Block] = [
        *forest(banded(where(table, method=methods, label=label)), "band", "method", caption, metrics)
    ]

    def folded(summary: str, rows: pd.DataFrame, down: str) -> Details:
        parts = (where(rows, group=list(groups)) for groups in legends(rows["group"].unique()))
        return Details(
            summary, [each for part in parts for each in forest(part, down, "group", f"{summary}.", metrics)]
        )

    for attribute in attributes:
        rows = where(table, attribute=attribute)
        if featured(audit) != audit.methods:
            blocks.append(
                folded(
                    f"Every method by {attribute}, on {label_name(label)}", where(rows, label=label), "method"
                )
            )
        if len(labels) > 1:
            summary = f"Every finding by {attribute}{_for(audit, method)}"
            blocks.append(folded(summary, where(rows, method=method), "label"))
    return Section("Performance by group", blocks, "screen")


def curves_section(audit: Audit, method: str, label: str, attribute: str, every_label: bool) -> Section:
    population, methods = audit.population, featured(audit, method)
    first_seeds = [next(model for model in audit.models if model.method == name) for name in methods]
    column = 0 if label == MACRO else population.labels.index(label)
    by_method = [
        Panel(model.method if len(audit.methods) > 1 else population.labels[column], model, column)
        for model in first_seeds
    ]
    by_label = [
        Panel(name, first_seeds[methods.index(method)], index) for index, name in enumerate(population.labels)
    ]
    blocks: list[Block] = []
    for grouping in (by for by in population.groupings if by.attribute in population.attributes):
        has_every_label = every_label and len(by_label) > 1
        if grouping.attribute == attribute.removesuffix(OR_NOT):
            blocks[:0] = curves(audit, grouping, by_method)
        elif (len(methods) > 1 or not has_every_label) and (figures := curves(audit, grouping, by_method)):
            blocks.append(Details(f"By {grouping.attribute}", figures))
        if has_every_label and (figures := curves(audit, grouping, by_label)):
            blocks.append(Details(f"Every finding by {grouping.attribute}{_for(audit, method)}", figures))
    seeds = ", from each method's first seed" if len(audit.models) > len(audit.methods) else ""
    opening = f"For {population.labels[column]}{seeds}. Groups that are too small, or rounded, are not drawn."
    return Section("ROC and calibration", [opening, *blocks] if blocks else [], "screen")
