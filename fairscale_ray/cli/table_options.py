"""The options that `audit`, `repair` and `plan` share. Each is a key of the protocol, and none has a default here."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any, Literal

import typer

Name = str | None
Names = list[str] | None


class Stop(StrEnum):
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    ALARM = "alarm"
    DRIFT = "drift"


def option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def _shared(
    protocol: Annotated[Name, option("Files", "FILE", "Any of these options, and recoding, as YAML.")] = None,
    out: Annotated[Name, option("Files", "DIR", "The folder for what is written.")] = None,
    demographics: Annotated[
        Names, option("Files", "TABLE", "A table to join, for groups or labels. Repeats.")
    ] = None,
    events: Annotated[
        Name, option("Files", "TABLE", "A table of positives. Every other row is negative.")
    ] = None,
    on: Annotated[
        Names, option("Files", "COL", "The id to join on, or FIRST=SECOND. One for each table.")
    ] = None,
    encoding: Annotated[Name, option("Files", "NAME", "The tables' text encoding, if not UTF-8.")] = None,
    label: Annotated[
        Names,
        option("Columns", "COL", "The truth: a column, COL=CLASS, or a pattern such as 'y_*'. Repeats."),
    ] = None,
    score: Annotated[
        Names, option("Columns", "COL", "One per label, or a pattern such as 'p_*'. More compare models.")
    ] = None,
    findings: Annotated[
        Names, option("Columns", "NAME", "Of a pattern's findings, only this. Repeats.")
    ] = None,
    finding: Annotated[
        Name, option("Columns", "COL", "Names each row's finding, if each has its own row.")
    ] = None,
    patient: Annotated[Name, option("Columns", "COL", "The patient's id.")] = None,
    one_row_per_patient: Annotated[
        bool | None,
        option("Columns", None, "In place of --patient, if none has two rows.", "--one-row-per-patient"),
    ] = None,
    exam: Annotated[Name, option("Columns", "COL", "The exam's id: judge exams, not images.")] = None,
    exam_score: Annotated[
        Literal["max", "mean"] | None, option("Columns", None, "Of an exam's images. Default: max.")
    ] = None,
    split: Annotated[
        Name, option("Columns", "NAME", "The split to use, if there are several. Default: test.")
    ] = None,
    uncertain: Annotated[
        Literal["negative", "positive", "missing", "drop"] | None,
        option("Columns", None, "What a label of −1 becomes. Default: negative."),
    ] = None,
    blank: Annotated[
        Literal["negative", "missing"] | None,
        option("Columns", None, "What a blank label becomes. Default: missing."),
    ] = None,
    group: Annotated[Names, option("Groups", "COL", "sex, age:40,60,80 or sex*race. Repeats.")] = None,
    reference: Annotated[
        Names, option("Groups", "COL=GROUP", "Measure gaps from this group. Repeats.")
    ] = None,
    drop: Annotated[Names, option("Groups", "COL=VALUE", "Leave these rows out. Repeats.")] = None,
    adjust_for: Annotated[
        Names, option("Groups", "COL", "Also give the gaps left at an equal mix of this. Repeats.")
    ] = None,
    search: Annotated[
        Names, option("Groups", "COL", "Also seek subgroups and drift in this, such as site. Repeats.")
    ] = None,
    date: Annotated[Name, option("Dates", "COL", "The date of the study.")] = None,
    birth_date: Annotated[Name, option("Dates", "COL", "With --date, gives the column age.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        option("Dates", None, "If dates such as 01/02/2024 leave it open."),
    ] = None,
    every: Annotated[
        Literal["month", "quarter"] | None, option("Dates", None, "Monitor, with charts and alarms.")
    ] = None,
    since: Annotated[Name, option("Dates", "DATE", "Leave out earlier rows.")] = None,
    threshold: Annotated[
        Names, option("Threshold", "T", "At or above it is positive. One, one per --score, or NAME=T.")
    ] = None,
    threshold_rule: Annotated[
        Name, option("Threshold", "RULE", "Fit it instead: youden, f1, tpr or fpr.")
    ] = None,
    target: Annotated[
        float | None, option("Threshold", "RATE", "The rate for the rules tpr and fpr.")
    ] = None,
    validation: Annotated[Name, option("Threshold", "TABLE", "Other patients' rows to fit on.")] = None,
    margin: Annotated[
        Names, option("Verdicts", "M", "The largest acceptable gap: 0.1, or auroc=0.05. Repeats.")
    ] = None,
    floor: Annotated[
        Names, option("Verdicts", "METRIC=X", "The least for every group, such as tpr=0.85. Repeats.")
    ] = None,
    non_inferiority: Annotated[
        Names, option("Verdicts", "M", "The most that a later model may lose. Default: the margin.")
    ] = None,
    verdict_metric: Annotated[
        Names, option("Verdicts", "NAME", "A metric to judge. Repeats. Default: tpr, fpr and auroc.")
    ] = None,
    primary_metric: Annotated[
        Name, option("Verdicts", "NAME", "The metric whose gap matters most. Default: tpr.")
    ] = None,
    fail_on: Annotated[
        list[Stop] | None,
        option("Verdicts", "WHAT", "Exit with 3 on fail, inconclusive (or worse), alarm or drift."),
    ] = None,
    resamples: Annotated[
        int | None, option("Verdicts", "N", "How often patients are resampled. Default: 1000.")
    ] = None,
    seed: Annotated[
        int | None, option("Verdicts", "N", "The seed of every random choice. Default: 0.")
    ] = None,
) -> None:
    """Only its signature is used."""


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer these options in place of the command's `**options`."""
    *own, _ = inspect.signature(command).parameters.values()
    parameters = [*own, *inspect.signature(_shared).parameters.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
