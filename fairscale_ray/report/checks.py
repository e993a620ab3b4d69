"""Floors, non-inferiority and differences from a reference group: their verdicts in words, and their tables."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.criteria import ANY, Limits
from fairscale_ray.auditing.metrics import ALL, GAP, METRICS
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, MOST_UNCOVERED, PASS, worst
from fairscale_ray.report.section import Block, Callout, Cell, Details, Section, Table
from fairscale_ray.report.summaries import change_cell, gap_name, level_cell, pivot, where
from fairscale_ray.report.wording import (
    TONES,
    about,
    called,
    fixed,
    from_to,
    gap_range,
    listed,
    metric_name,
    spoken_name,
    who,
)

DECLINED = "its performance has fallen over time, so patients pooled over the whole time can give no pass."
_LOSS_WORDS = {PASS: "non-inferior", FAIL: "inferior", INCONCLUSIVE: INCONCLUSIVE}


def floor_verdicts(audit: Audit, methods: list[str]) -> Iterator[Callout]:
    floors = _limits_named(
        audit.criteria.floors, lambda metric: "at least" if METRICS[metric].better > 0 else "at most"
    )
    for method, verdict in audit.floor_verdicts.items():
        if method in methods:
            rows = where(audit.shared.floors, method=method)
            claim = f"every group meets the floor ({floors})"
            reason = _reason(
                audit, method, verdict, rows, claim, f"the floor ({floors}) is missed", _below_floor
            )
            yield Callout(f"Floor: {verdict}", f"For {called(method)}, {reason}", TONES[verdict])


def loss_verdicts(audit: Audit, methods: list[str]) -> Iterator[Callout]:
    losses = _limits_named(audit.criteria.losses, lambda metric: "by")
    for method, verdict in audit.non_inferiority_verdicts.items():
        if method in methods:
            rows = where(audit.shared.non_inferiority, method=method)
            claim = f"no group loses more than is allowed ({losses})"
            reason = _reason(
                audit, method, verdict, rows, claim, f"a loss is larger than is allowed ({losses})", _loss
            )
            overall = _LOSS_WORDS[str(worst(where(rows, attribute=ALL)["verdict"]))]
            text = f"For {method} against {called(str(audit.settings.reference))}, {reason}"
            if verdict != PASS:
                text += f" Over all patients, without regard to groups, it is {overall}."
            if not audit.criteria.losses_decide:
                text += " This was not asked for, so it is outside the verdict."
            yield Callout(f"Non-inferiority: {verdict}", text, TONES[verdict])


def _limits_named(limits: Limits, relation: Callable[[str], str]) -> str:
    def named(label: str, metric: str, value: float) -> str:
        what = f"{value:g}" if metric == ANY else f"{spoken_name(metric)} {relation(metric)} {value:g}"
        return what if label == ANY else f"{what} for {label}"

    return listed((named(*key, value) for key, value in limits.entries.items()), 4)


def _reason(
    audit: Audit,
    method: str,
    verdict: str,
    rows: pd.DataFrame,
    claim: str,
    breach: str,
    described: Callable[[Any], str],
) -> str:
    value = rows["estimate" if "estimate" in rows else "change"].astype(float)
    better = rows["metric"].map(lambda name: METRICS[name].better)
    rows = rows.assign(room=(value - rows["limit"]) * better).sort_values("room")
    if verdict == FAIL:
        return f"{breach}: {listed(map(described, where(rows, verdict=FAIL).itertuples()), 2)}."
    if len(unsettled := where(rows, verdict=INCONCLUSIVE)):
        each = listed(map(described, unsettled.itertuples()), 2)
        return f"these data cannot show whether {claim}. Most in doubt: {each}."
    if verdict == INCONCLUSIVE:
        return (
            DECLINED
            if method in audit.declined
            else "there can be no pass: it is not shown to do better than chance."
        )
    small = dict.fromkeys(who(row.attribute, row.group) for row in rows[rows["verdict"].isna()].itertuples())
    uncovered = (
        f" That does not cover {listed(small, 6)}: too few, and under {MOST_UNCOVERED:.0%} of the patients."
    )
    return f"it is shown that {claim}.{uncovered if small else ''}"


def _below_floor(row: Any) -> str:
    what = f"{spoken_name(row.metric)} for {row.label} in {who(row.attribute, row.group)}"
    if pd.isna(row.estimate):
        return f"{what} ({row.note or 'withheld'})"
    bounds = gap_range(row, row.limit)
    return f"{what} is {about(row.step)}{fixed(row.estimate)}" + (f" ({bounds})" if bounds else "")


def _loss(row: Any) -> str:
    what = f"{spoken_name(row.metric)} for {row.label} in {who(row.attribute, row.group)}"
    return f"{what} ({row.note})" if row.note else f"{what} goes {from_to(row)}"


def floors_section(audit: Audit) -> Section:
    rows = audit.shared.floors
    if rows.empty:
        return Section("Floors", [])

    def cell(row: Any) -> Cell:
        level, mark = level_cell(row), row.verdict if isinstance(row.verdict, str) else "not covered"
        return Cell(level.text, level.detail, mark, TONES.get(mark, "plain"))

    keys = [*["method"] * (len(audit.methods) > 1), "label", "attribute", "group"]
    caption = (
        "A group passes if its whole 95% interval meets the floor. It fails if it misses the floor after one "
        f"correction for all {len(rows) // len(audit.methods):,} checks."
    )
    table = Table(pivot(rows, keys, audit.criteria.floors.metrics, cell), caption, len(keys))
    if len(audit.population.labels) == 1:
        return Section("Floors", [table])
    grid = _verdict_grid(rows, [*keys[:-2]], "attribute", {})
    return Section(
        "Floors",
        [
            Table(grid, "The worst verdict among each attribute's groups.", len(keys) - 2),
            Details("Every group", [table]),
        ],
    )


def versions_section(audit: Audit) -> Section:
    """Every finding at once. The comparison of a study's methods has one primary claim instead."""
    changes = audit.shared.comparisons
    if changes.empty or not audit.criteria.every_label:
        return Section("Versions", [])
    labels, reference, losses = (
        audit.population.labels,
        audit.settings.reference,
        audit.shared.non_inferiority,
    )
    changes, metrics = where(changes, label=labels), audit.settings.verdict_metrics
    shared = " One correction covers all findings." if len(labels) > 1 else ""
    blocks: list[Block] = []
    if len(losses):
        grid = _verdict_grid(losses, ["method", "attribute", "group"], "metric", _LOSS_WORDS)
        caption = f"Against {reference}: each group's verdict over all findings, with one correction for every check."
        blocks.append(Table(grid, caption, 3))
    if len(labels) > 1:
        overall = pivot(where(changes, attribute=ALL), ["method", "label"], metrics, change_cell)
        blocks.append(Table(overall, f"Changes from {reference} over all patients.{shared}", 2))
        gaps = pivot(
            where(changes, group=GAP), ["method", "label", "attribute"], metrics, change_cell, gap_name
        )
        blocks.append(
            Details("The change in every gap", [Table(gaps, f"Changes from {reference}.{shared}", 3)])
        )
    if len(losses):

        def cell(row: Any) -> Cell:
            change, mark = change_cell(row), _LOSS_WORDS.get(row.verdict, "not covered")
            return Cell(change.text, change.detail, mark, TONES.get(row.verdict, "plain"))

        keys = ["method", "label", "attribute", "group"]
        table = pivot(losses.assign(effect=None, levelling_down=False), keys, metrics, cell)
        caption = "A change is non-inferior if its whole 95% interval lies within the loss that is allowed."
        blocks.append(Details("Every check of non-inferiority", [Table(table, caption, 4)]))
    return Section("Versions", blocks)


def _verdict_grid(rows: pd.DataFrame, keys: list[str], across: str, words: dict[str, str]) -> pd.DataFrame:
    def cell(verdicts: pd.Series) -> Cell:
        verdict = worst(verdicts) or "not covered"
        return Cell("", mark=words.get(verdict, verdict), tone=TONES.get(verdict, "plain"))

    def title(name: str) -> str:
        return metric_name(name) if across == "metric" else "All patients" if name == ALL else f"By {name}"

    lines = [
        dict(zip(map(str.capitalize, keys), key, strict=True))
        | {title(str(name)): cell(verdicts) for name, verdicts in own.groupby(across, sort=False)["verdict"]}
        | {"Together": cell(own["verdict"])}
        for key, own in rows.groupby(keys, sort=False)
    ]
    return pd.DataFrame(lines)
