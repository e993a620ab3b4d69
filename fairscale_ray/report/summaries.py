"""An audit's long tables as ones to read, for the page and for LaTeX. Small cells are hidden here."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from fairscale_ray.auditing.comparisons import NOT_SHOWN
from fairscale_ray.auditing.metrics import FEWEST_PATIENTS, GAP, MACRO
from fairscale_ray.auditing.result import Audit, headline
from fairscale_ray.report.section import Cell
from fairscale_ray.report.wording import TONES, count, digits_for, fixed, heading, interval, metric_name

_FEW_METHODS = 4


def featured(audit: Audit) -> list[str]:
    """The methods to show in full: all of a few, or the reference among many."""
    return audit.methods if len(audit.methods) <= _FEW_METHODS else audit.methods[:1]


def where(table: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    """The rows whose columns equal the values given, or are among them."""
    for column, value in wanted.items():
        table = table[
            table[column].isin(value) if isinstance(value, list | tuple) else table[column] == value
        ]
    return table


def levels(audit: Audit) -> pd.DataFrame:
    """Each method's metrics, blank where they rest on too few patients."""
    table = _by_method(audit, audit.metrics)
    table.loc[table["patients_used"] < FEWEST_PATIENTS, ["estimate", "low", "high"]] = float("nan")
    return table


def gaps(audit: Audit) -> pd.DataFrame:
    return _by_method(audit, audit.gaps)


def judged_gaps(audit: Audit) -> pd.DataFrame:
    """The gaps that make up the verdict."""
    table = where(gaps(audit), metric=audit.settings.verdict_metrics)
    return table[table["label"] != MACRO]


def _by_method(audit: Audit, table: pd.DataFrame) -> pd.DataFrame:
    """One model's labels may each name their own score column as their method."""
    return headline(table).assign(method=audit.methods[0]) if len(audit.methods) == 1 else headline(table)


def level_cell(row: Any) -> Cell:
    if pd.isna(row.estimate):
        return Cell("–", "too few" if row.patients_used < FEWEST_PATIENTS else "")
    digits = digits_for(row.metric)
    return Cell(fixed(row.estimate, digits), interval(row.low, row.high, digits))


def gap_cell(row: Any) -> Cell:
    verdict = row.verdict if isinstance(row.verdict, str) else ""
    return Cell(fixed(row.gap), interval(row.low, row.high), verdict, TONES.get(verdict, "plain"))


def change_cell(row: Any) -> Cell:
    if pd.isna(row.low):
        return Cell("–", "too few" if "patients" in row.note else "")
    mark = row.finding if row.group == GAP and row.finding != NOT_SHOWN else row.effect
    mark = "levelled down" if row.levelling_down else mark if isinstance(mark, str) else ""
    digits = digits_for(row.metric)
    tone = "unsure" if row.levelling_down else TONES.get(mark, "plain")
    return Cell(fixed(row.change, digits, "+"), interval(row.low, row.high, digits, "+"), mark, tone)


def pivot(
    rows: pd.DataFrame,
    keys: Sequence[str],
    metrics: Sequence[str],
    cell: Callable[[Any], Cell],
    name: Callable[[str], str] = metric_name,
) -> pd.DataFrame:
    """A row per value of `keys`, nested in order of appearance, and a column per metric that has values."""
    lines: dict[tuple[str, ...], dict[str, Cell]] = {}
    for row in where(rows, metric=list(metrics)).itertuples():
        lines.setdefault(tuple(getattr(row, key) for key in keys), {})[row.metric] = cell(row)
    shown = [
        metric for metric in metrics if any(line.get(metric, Cell("")).detail for line in lines.values())
    ]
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


def cohort_counts(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {heading(key): rows[key] for key in ("label", "attribute", "group")}
    columns["Patients"] = rows["patients"].map(count)
    columns["Images"] = list(map(count, rows["images"], rows["patients"]))
    columns["Positive patients"] = rows["positive_patients"].map(count)
    columns["Positive images"] = list(map(count, rows["positives"], rows["positive_patients"]))
    if rows["unlabelled"].any():
        pairs = zip(rows["unlabelled"], rows["unlabelled_patients"], strict=True)
        columns["Unlabelled images"] = [
            count(images, patients) if images else "0" for images, patients in pairs
        ]
    return pd.DataFrame(columns)
