"""An audit's long tables as ones to read, for the page and for LaTeX."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd

from fairscale_ray.auditing.comparisons import NOT_SHOWN
from fairscale_ray.auditing.measure import UNMATCHED
from fairscale_ray.auditing.metrics import ALL, GAP, MACRO, TOO_FEW
from fairscale_ray.auditing.population import OR_NOT
from fairscale_ray.auditing.result import Audit, headline
from fairscale_ray.auditing.verdicts import FAIL
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, CountRule, enough
from fairscale_ray.report.section import Cell
from fairscale_ray.report.wording import (
    SINGLY,
    TONES,
    about,
    digits_for,
    fixed,
    gap_range,
    heading,
    interval,
    is_rate,
    metric_name,
    nearest,
    percent,
    plain_share,
    plain_value,
)

_FEW_METHODS = 4


def featured(audit: Audit, *also: str) -> list[str]:
    """The methods to show in full: all of a few, or among many the reference and those named."""
    is_few = len(audit.methods) <= _FEW_METHODS
    return [method for method in audit.methods if is_few or method in (audit.methods[0], *also)]


def where(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    """The rows whose columns equal the values given, or are among them."""
    for column, value in wanted.items():
        table = table[
            table[column].isin(value) if isinstance(value, list | tuple) else table[column] == value
        ]
    return table


def _once(table: Callable[[Audit], pd.DataFrame]) -> Callable[[Audit], pd.DataFrame]:
    known: WeakKeyDictionary[Audit, pd.DataFrame] = WeakKeyDictionary()
    return wraps(table)(
        lambda audit: known[audit] if audit in known else known.setdefault(audit, table(audit))
    )


@_once
def levels(audit: Audit) -> pd.DataFrame:
    return _by_method(audit, audit.shared.metrics)


@_once
def gaps(audit: Audit) -> pd.DataFrame:
    """A judged gap is `beyond_noise`, or `decisive` for the verdict, only once their number is allowed for."""
    keys = ["method", "label", "attribute", "metric"]
    table = _by_method(audit, audit.shared.gaps).merge(audit.joint_lows, "left", keys)
    is_judged = table["joint_low"].notna()
    return table.assign(
        beyond_noise=table["beyond_noise"].mask(is_judged, table["joint_low"] > 0),
        decisive=(table["verdict"] == FAIL) & ~(table["joint_low"] <= table["margin"]),
    )


def judged_gaps(audit: Audit) -> pd.DataFrame:
    """The gaps that make up the verdict."""
    table = where(gaps(audit), metric=audit.settings.verdict_metrics)
    return table[table["label"] != MACRO]


def margin_named(audit: Audit) -> str:
    several = len(set(audit.criteria.margins.entries.values())) > 1
    return "its margin" if several else f"the margin of {audit.settings.margin:g}"


def banded(rows: pd.DataFrame) -> pd.DataFrame:
    """With `band`, each group's name in a plot of all attributes."""
    return rows.assign(
        band=(rows["attribute"] + ": " + rows["group"]).mask(rows["attribute"] == ALL, "All patients")
    )


def _by_method(audit: Audit, table: pd.DataFrame) -> pd.DataFrame:
    """One model's labels may each name their own score column as their method."""
    return headline(table).assign(method=audit.methods[0]) if len(audit.methods) == 1 else headline(table)


def _blank(row: Any) -> str:
    """Why a value is not shown, if the small-cell rule is why."""
    return "too few" if row.note == TOO_FEW else "withheld" if row.step == math.inf and not row.note else ""


def estimate_cell(value: float, low: float, high: float, sign: str = "") -> Cell:
    return Cell(fixed(value, 3, sign), interval(low, high, 3, sign))


def level_cell(row: Any) -> Cell:
    if pd.isna(row.estimate):
        return Cell("–", _blank(row))
    digits = digits_for(row.metric, row.step)
    detail = interval(row.low, row.high, digits) or nearest(row.step)
    return Cell(about(row.step) + fixed(row.estimate, digits), detail)


def plain_cell(row: Any) -> Cell:
    """As a clinician would say it, over the patients that it rests on."""
    if pd.isna(row.estimate):
        return Cell("–", _blank(row))
    low, high = sorted(plain_share(row.metric, end) for end in (row.low, row.high))
    shown = percent if is_rate(row.metric) else fixed
    bounds = nearest(row.step) if pd.isna(low) else f"{shown(low)} to {shown(high)}"
    bar = None if pd.isna(low) else (low, plain_share(row.metric, row.estimate), high)
    return Cell(plain_value(row.metric, row.estimate, row.step), bounds, bar=bar)


def count(audit: Audit, shared: float) -> str:
    """A number of patients from one of the shared tables."""
    return f"<{FEWEST_PATIENTS}" if math.isnan(shared) else audit.count_rule.patients(int(shared))


def main_metrics(audit: Audit) -> list[str]:
    """What a summary speaks in."""
    if not audit.labelled:
        return ["selection_rate"]
    return ["tpr", "fpr"] if audit.has_threshold else ["auroc"]


def named_attributes(rows: pd.DataFrame) -> pd.Series:
    """Whether an attribute is recorded is a question about that attribute."""
    return rows["attribute"].str.removesuffix(OR_NOT)


def gap_cell(row: Any) -> Cell:
    verdict = row.verdict if isinstance(row.verdict, str) else ""
    verdict = SINGLY if verdict == FAIL and not row.decisive else verdict
    detail = gap_range(row, row.margin) or _blank(row)
    return Cell(about(row.step) + fixed(row.gap), detail, verdict, TONES.get(verdict, "plain"))


def change_cell(row: Any) -> Cell:
    mark = row.finding if row.group == GAP and row.finding != NOT_SHOWN else row.effect
    mark = "levelled down" if row.levelling_down else mark if isinstance(mark, str) else ""
    tone = "unsure" if row.levelling_down else TONES.get(mark, "plain")
    if pd.isna(row.change):
        return Cell("–", "cannot be matched" if row.note == UNMATCHED else _blank(row), mark, tone)
    digits = digits_for(row.metric, row.step)
    change = about(row.step) + fixed(row.change, digits, "+")
    return Cell(change, interval(row.low, row.high, digits, "+") or nearest(row.step), mark, tone)


def pivot(
    rows: pd.DataFrame,
    keys: Sequence[str],
    metrics: Sequence[str],
    cell: Callable[[Any], Cell],
    name: Callable[[str], str] = metric_name,
) -> pd.DataFrame:
    """A row per value of `keys`, nested in order of appearance, and a column per metric that has values."""
    lines: dict[tuple[str, ...], dict[str, Cell]] = {}
    for row in where(rows, metric=list(metrics)).astype(object).itertuples():  # Arrow gives up text slowly
        lines.setdefault(tuple(getattr(row, key) for key in keys), {})[row.metric] = cell(row)
    filled = {
        metric for line in lines.values() for metric, each in line.items() if each.detail or each.text != "–"
    }
    shown = [metric for metric in metrics if metric in filled]
    first_seen: dict[tuple[str, ...], int] = {}
    order = {
        line: [first_seen.setdefault(line[: at + 1], len(first_seen)) for at in range(len(keys))]
        for line in lines
    }
    return pd.DataFrame(
        [
            [*line, *(lines[line].get(metric) for metric in shown)]
            for line in sorted(lines, key=order.__getitem__)
        ],
        columns=[*map(heading, keys), *(heading(name(metric)) for metric in shown)],
    )


def gap_name(metric: str) -> str:
    named = {"disparate_impact": "disparate impact (ratio)", "equalised_odds": "equalised odds"}
    return named.get(metric) or (
        "parity difference" if metric == "parity_difference" else f"{metric_name(metric)} gap"
    )


def cohort_counts(rows: pd.DataFrame, rule: CountRule) -> pd.DataFrame:
    columns = {heading(key): rows[key] for key in ("label", "attribute", "group")}
    columns["Patients"] = rows["patients"].map(rule.patients)
    columns["Images"] = list(map(rule.images, rows["images"], rows["patients"]))
    columns["Positive patients"] = rows["positive_patients"].map(rule.patients)
    columns["Positive images"] = list(map(rule.images, rows["positives"], rows["positive_patients"]))
    if rows["unlabelled"].any():
        pairs = zip(rows["unlabelled"], rows["unlabelled_patients"], rows["patients"], strict=True)
        columns["Unlabelled images"] = [
            rule.images(images, unlabelled) if images or not enough(patients) else "0"
            for images, unlabelled, patients in pairs
        ]
    return pd.DataFrame(columns)
