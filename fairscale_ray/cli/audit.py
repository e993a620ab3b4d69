"""The `audit` command."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fairscale_ray.cli.options import Encoding, Stopping

if TYPE_CHECKING:
    from fairscale_ray.auditing.result import Audit

_MOST_ROWS = 12


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


@contextmanager
def _without_collection() -> Iterator[None]:
    """A small audit is mostly imports, and the collector would scan their objects over and over."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_without_collection()
def audit(
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="Scores, a row per image: CSV, TSV, xlsx or Parquet.")
    ],
    label: Annotated[
        list[str], _option("Columns", "COL", "The true label: 0/1, yes/no or true/false. Repeats.")
    ],
    group: Annotated[list[str], _option("Columns", "COL", "sex, age:40,60,80 or sex*race. Repeats.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for the report and the tables.")],
    score: Annotated[
        list[str] | None,
        _option(
            "Columns",
            "COL",
            "One per label, or several for one label to compare models. Default: as --label.",
        ),
    ] = None,
    patient: Annotated[str | None, _option("Columns", "COL", "The patient's id.")] = None,
    one_row_per_patient: Annotated[
        bool,
        _option("Columns", None, "In place of --patient, if none has two rows.", "--one-row-per-patient"),
    ] = False,
    adjust_for: Annotated[
        list[str] | None,
        _option("Columns", "COL", "Also give gaps standardised by this, such as age. Repeats."),
    ] = None,
    demographics: Annotated[
        str | None, _option("Columns", "TABLE", "A second table, for the groups or labels that TABLE lacks.")
    ] = None,
    on: Annotated[
        str | None,
        _option(
            "Columns", "COL", "The id to join on, or FIRST=SECOND. Default: an image's, exam's or patient's."
        ),
    ] = None,
    split: Annotated[
        str | None, _option("Columns", "NAME", "The split to audit, if the table has several. Default: test.")
    ] = None,
    uncertain: Annotated[
        Literal["negative", "positive", "missing", "drop"],
        _option("Columns", None, "What a label of −1 becomes."),
    ] = "negative",
    encoding: Encoding = "utf-8",
    threshold: Annotated[
        list[float] | None,
        _option("Threshold", "T", "A score at or above this is positive. One, or one per score."),
    ] = None,
    validation: Annotated[
        str | None, _option("Threshold", "TABLE", "Other patients' rows to fit it on.")
    ] = None,
    threshold_rule: Annotated[
        str | None, _option("Threshold", "RULE", "youden (default), f1, tpr or fpr.")
    ] = None,
    target: Annotated[
        float | None, _option("Threshold", "RATE", "The rate for the rules tpr and fpr.")
    ] = None,
    margin: Annotated[
        float | None, _option("Verdict", "M", "The largest acceptable gap, such as 0.1.")
    ] = None,
    verdict_metric: Annotated[
        list[str] | None,
        _option("Verdict", "NAME", "A metric to judge. Repeats. Default: tpr, fpr and auroc."),
    ] = None,
    primary_metric: Annotated[
        str | None, _option("Verdict", "NAME", "The metric whose gap models are compared on. Default: tpr.")
    ] = None,
    fail_on: Annotated[
        list[Stopping] | None,
        _option("Verdict", None, "Exit with 3 if a model gets this verdict or a worse one."),
    ] = None,
    resamples: Annotated[int, typer.Option(help="How many times patients are resampled.")] = 1000,
    seed: Annotated[int, typer.Option(help="The seed of the resampling.")] = 0,
) -> None:
    """Audit any model's scores for gaps between groups of patients."""
    from fairscale_ray.commands.audit import audit as run_audit
    from fairscale_ray.common.errors import InputError

    if fail_on and margin is None:
        raise InputError(
            "--fail-on needs a verdict, and a verdict needs --margin, the largest acceptable gap."
        )
    result = run_audit(
        table,
        label=label,
        group=group,
        score=score or (),
        patient=patient,
        one_row_per_patient=one_row_per_patient,
        threshold=threshold or None,
        validation=validation,
        threshold_rule=threshold_rule,
        target=target,
        margin=margin,
        verdict_metric=verdict_metric or (),
        primary_metric=primary_metric,
        demographics=demographics,
        on=on,
        adjust_for=adjust_for or (),
        split=split,
        uncertain=uncertain,
        encoding=encoding,
        resamples=resamples,
        seed=seed,
        out=out,
    )
    print_audit(result)
    print(f"Report: {out.rstrip('/')}/report.html")
    if fail_on and result.verdict in (Stopping.FAIL, *fail_on):
        raise typer.Exit(3)


def print_audit(result: "Audit") -> None:
    """The clearest gaps, the cautions and each model's verdict."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from fairscale_ray.report.cautions import cautions
    from fairscale_ray.report.changes import overall_losses
    from fairscale_ray.report.findings import reasons
    from fairscale_ray.report.summaries import gap_cell, judged_gaps

    gaps = judged_gaps(result)
    if len(gaps) > _MOST_ROWS:
        gaps = gaps.sort_values(["beyond_noise", "low", "gap"], ascending=False)
    caption = f"The {_MOST_ROWS} clearest of {len(gaps):,} gaps" if len(gaps) > _MOST_ROWS else None
    headings = [
        "method",
        "label",
        "attribute",
        "metric",
        "gap",
        "range",
        "verdict" if result.verdicts else "",
    ]
    table = Table(*headings, box=box.SIMPLE_HEAD, caption=caption, pad_edge=False, collapse_padding=True)
    for row in gaps.head(_MOST_ROWS).itertuples():
        cell = gap_cell(row)
        table.add_row(row.method, row.label, row.attribute, row.metric, cell.text, cell.detail, cell.mark)
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)
    for note in [*overall_losses(result), *result.notes, *cautions(result)]:
        print(f"Note: {note}")
    for method, verdict in result.verdicts.items():
        print(f"Verdict for {method} at margin {result.settings.margin:g}: {verdict}")
        print(f"  For {method},", *reasons(result, [method]))
    if not result.verdicts:
        print("No verdict: no margin was set.")
