"""What `plan`, `audit` and `repair` say in the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.wording import listed, needed, plural

if TYPE_CHECKING:
    from fairscale_ray.repairs.result import Repairs
    from fairscale_ray.repairs.rule import Rule

_MOST_ROWS = 12


def print_audit(result: Audit) -> None:
    """The clearest gaps and their causes, the cautions and each conclusion."""
    from fairscale_ray.report.causes import why
    from fairscale_ray.report.cautions import cautions
    from fairscale_ray.report.findings import conclusions
    from fairscale_ray.report.summaries import gap_cell, judged_gaps, margin_named

    gaps = judged_gaps(result)
    if len(gaps) > _MOST_ROWS:
        gaps = gaps.sort_values(["beyond_noise", "low", "gap"], ascending=False)
    lines = (
        (row.method, row.label, row.attribute, row.metric, cell.text, cell.detail, cell.mark)
        for row in gaps.head(_MOST_ROWS).itertuples()
        for cell in [gap_cell(row)]
    )
    caption = f"The {_MOST_ROWS} clearest of {len(gaps):,} gaps" if len(gaps) > _MOST_ROWS else None
    judged = result.verdicts if result.labelled else {}
    _table(
        ["method", "label", "attribute", "metric", "gap", "range", "verdict" if judged else ""],
        lines,
        caption,
    )
    _say("Note", [*result.notes, *cautions(result)])
    _say("Why", why(result) if result.labelled else ())
    for callout in conclusions(result):
        _say(callout.heading, [callout.text])
    asked = [margin_named(result).replace("the margin of", "margin")] if judged else []
    asked += ["the floor"] * bool(result.criteria.floors)
    for method in result.methods if result.labelled else ():
        is_compared = result.criteria.losses_decide and method in result.non_inferiority_verdicts
        if verdict := result.verdict_of(method):
            print(f"Verdict for {method} at {listed(asked + ['non-inferiority'] * is_compared)}: {verdict}")


def print_repairs(result: "Repairs") -> None:
    from fairscale_ray.report.repair import repair_conclusions, repair_effects

    _say("Note", result.audit.notes)
    _say("Held out", repair_effects(result))
    for callout in repair_conclusions(result):
        _say(callout.heading, [callout.text])


def print_calls(calls: pd.DataFrame, rule: "Rule") -> None:
    columns = {name: calls[f"call_{name}"] for name in rule.findings}
    lines = (
        (name, f"{each.sum():,}", f"{(each == 0).sum():,}", f"{each.isna().sum():,}")
        for name, each in columns.items()
    )
    _table(["finding", "positive", "negative", "no call"], lines)
    print(
        f"Applied {rule.method}{f' by {listed(rule.needs)}' if rule.needs else ''} to {plural(len(calls), 'row')}."
    )
    _say("Note", calls.attrs["notes"])


def print_plan(
    table: pd.DataFrame, assumed: Sequence[str], patients: tuple[float, float, float], power: float
) -> None:
    lines = (
        (row.verdict_on, row.label, row.expected, needed(row.patients, row.low, row.high), row.hardest)
        for row in table.itertuples()
    )
    _table(["verdict on", "finding", "expected", "needs", "hardest check"], lines)
    _say("Assumed", assumed)
    print(f"Plan for {needed(*patients)}: that gives each verdict a chance of {power:.0%}.")


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]], caption: str | None = None) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, caption=caption, pad_edge=False, collapse_padding=True)
    for line in lines:
        table.add_row(*line)
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)


def _say(heading: str, sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(f"{heading}: {sentence}")
