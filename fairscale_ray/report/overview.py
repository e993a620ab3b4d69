"""The summary's tables: findings by attributes, a row per finding, and each group's gain and loss."""

from typing import Any

import pandas as pd

from fairscale_ray.auditing.metrics import ALL, GAP, MISSING
from fairscale_ray.auditing.population import NOT_RECORDED, OR_NOT
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, worst
from fairscale_ray.report.problems import beyond_noise, by_group, checks, problems
from fairscale_ray.report.section import Cell, Table
from fairscale_ray.report.summaries import count, levels, main_metrics, named_attributes, pivot, where
from fairscale_ray.report.wording import (
    TONES,
    about,
    called,
    digits_for,
    fixed,
    heading,
    is_rate,
    label_name,
    listed,
    percent,
    plain_name,
    plain_value,
    spoken_name,
)


def verdict_grid(audit: Audit, method: str) -> list[Table]:
    labels, attributes = audit.population.labels, audit.population.attributes
    if len(attributes) == 1:  # the row of each finding says it all
        return []
    verdicts = checks(audit, method).groupby(["label", "attribute"])["verdict"].agg(worst).to_dict()
    clear = beyond_noise(problems(audit, method)).dropna(subset="gap")
    clear = clear.assign(attribute=named_attributes(clear)).drop_duplicates(["label", "attribute"])
    sizes = {(row.label, row.attribute): about(row.step) + fixed(row.gap) for row in clear.itertuples()}
    if not (verdicts or sizes):
        return []

    def cell(key: tuple[str, str]) -> Cell:
        if verdict := verdicts.get(key):
            return Cell(
                "", sizes.get(key, ""), verdict, "plain" if verdict == INCONCLUSIVE else TONES[verdict]
            )
        return Cell(sizes.get(key, "–"))

    rows = [[label, *(cell((label, attribute)) for attribute in attributes)] for label in labels]
    caption = (
        "By finding and attribute. A number is the clearest gap between groups, unless noise explains it."
    )
    return [Table(pd.DataFrame(rows, columns=["Finding", *(f"By {name}" for name in attributes)]), caption)]


def finding_rows(audit: Audit, method: str) -> Table:
    metrics, judged = main_metrics(audit), checks(audit, method)
    cells = where(levels(audit), method=method).set_index(
        ["label", "attribute", "group", "metric"], drop=False
    )
    found = problems(audit, method)
    measured, first = set(found["label"]), by_group(beyond_noise(found)).drop_duplicates("label")
    clearest = {row.label: row for row in first.itertuples()}
    changes = where(audit.shared.comparisons, method=method, attribute=ALL, effect=["better", "worse"])
    changed = {(row.label, row.metric): row for row in changes.itertuples()}

    def overall(label: str, metric: str) -> Cell:
        row = cells.loc[label, ALL, ALL, metric]
        text = plain_value(metric, row.estimate, row.step)
        if (change := changed.get((label, metric))) is None:
            return Cell(text)
        return Cell(
            text,
            f"was {plain_value(metric, change.before, change.step)}",
            change.effect,
            TONES[change.effect],
        )

    rows = [
        [
            label,
            _verdict(where(judged, label=label), label in audit.at_chance[method]),
            *(overall(label, metric) for metric in metrics),
            *(
                _served(audit, cells, clearest[label])
                if label in clearest
                else ["No clear gap" if label in measured else "Too few to compare", "", "", ""]
            ),
        ]
        for label in audit.population.labels
    ]
    furthest = "Worst served" if audit.labelled else "Lowest"
    names = [
        *(heading(plain_name(metric)) for metric in metrics),
        furthest,
        "Its patients",
        "Its value",
        "Against",
    ]
    frame = pd.DataFrame(rows, columns=["Finding", "Verdict", *names])
    empty = [name for name in frame if not any(map(str, frame[name]))]
    of = f" of {method}" if len(audit.methods) > 1 else ""
    caption = f"{heading(listed(map(plain_name, metrics)))}{of} over all patients"
    if clearest:
        caption += ", and the group that stands out most, against the reference or largest group"
    return Table(frame.drop(columns=empty), f"{caption}.")


def _served(audit: Audit, cells: pd.DataFrame, problem: Any) -> list[Cell | str]:
    """The group, its patients, its value, and that of the group that it is set against."""
    grouping = next(by for by in audit.population.groupings if by.attribute == problem.attribute)
    own = {name: cells.loc[problem.label, problem.attribute, name, problem.metric] for name in grouping.names}
    compared = [
        name
        for name in grouping.names
        if name not in (MISSING, problem.group) and pd.notna(own[name].estimate)
    ]
    usual = grouping.names[grouping.reference or 0]
    if grouping.reference is None:
        usual = max([problem.group, *compared], key=lambda name: own[name].patients)
    others = [name for name in dict.fromkeys([usual, problem.best_group]) if name in compared]

    def value(name: str) -> str:
        return plain_value(problem.metric, own[name].estimate, own[name].step)

    against = [f"{value(name)} in {_group_name(name)}" for name in others]
    return [
        f"{problem.attribute.removesuffix(OR_NOT)}: {_group_name(problem.group)}",
        count(audit, own[problem.group].patients),
        f"{plain_name(problem.metric)} {value(problem.group)}",
        Cell("".join(against[:1]), "".join(f"best: {text}" for text in against[1:])),
    ]


def _group_name(group: str) -> str:
    return NOT_RECORDED if group == MISSING else group


def _verdict(judged: pd.DataFrame, at_chance: bool) -> Cell:
    verdict = worst(judged["verdict"]) or ""
    kinds = where(judged, verdict=FAIL)["kind"].unique() if judged["kind"].nunique() > 1 else []
    reasons = [*kinds, *["not shown to beat chance"] * at_chance]
    return Cell("", ", ".join(reasons), verdict, TONES.get(verdict, TONES[INCONCLUSIVE]))


def gains_and_losses(audit: Audit, method: str) -> list[Table]:
    label, reference = str(audit.settings.primary.label), audit.settings.reference
    rows = where(
        audit.shared.comparisons, method=method, label=label, attribute=[ALL, *audit.population.attributes]
    )
    rows = rows[rows["group"] != GAP]
    if rows["change"].isna().all():
        return []

    def cell(row: Any) -> Cell:
        if pd.isna(row.change):
            return Cell("–")
        before, after = (
            percent(value, row.step)
            if is_rate(row.metric)
            else fixed(value, digits_for(row.metric, row.step))
            for value in (row.before, row.after)
        )
        effect = row.effect if isinstance(row.effect, str) else ""
        return Cell(f"{before} → {after}", mark=effect, tone=TONES.get(effect, "plain"))

    named = rows.assign(
        group=(rows["attribute"] + ": " + rows["group"]).mask(rows["attribute"] == ALL, "All patients")
    )
    caption = (
        f"What each group gains and loses on {label_name(label)}, from {reference} to {called(method)}. A change with "
        "no mark is within noise, or too small to matter. A dash is too few patients, or withheld."
    )
    return [Table(pivot(named, ["group"], ["tpr", "fpr", "auroc"], cell, spoken_name), caption)]
