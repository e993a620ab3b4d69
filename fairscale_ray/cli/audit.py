"""The commands that need only a table of scores: `plan`, `audit` and `repair`."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fairscale_ray.cli.table_options import Name, Names, option, with_table_options
from fairscale_ray.common.errors import InputError

if TYPE_CHECKING:
    from fairscale_ray.auditing.result import Quoted
    from fairscale_ray.exports.protocol import Protocol

Table = Annotated[str, typer.Argument(metavar="TABLE", help="The scores: CSV, TSV, xlsx or Parquet.")]
Share = float | None
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextmanager
def _briskly() -> Iterator[None]:
    """A small audit is mostly imports, and the collector would scan their objects over and over.

    A large one has threads of its own, and OpenBLAS's would spin on their cores. It reads this setting as it loads.
    """
    gc.disable()
    chosen = _BLAS_THREADS in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    try:
        yield
    finally:
        if not chosen:
            del os.environ[_BLAS_THREADS]
        gc.freeze()
        gc.enable()


@with_table_options
@_briskly()
def audit(table: Table, **options: Any) -> None:
    """Audit any model's scores for gaps between groups of patients, once or over time."""
    from fairscale_ray.auditing.monitoring import DRIFT, PERFORMANCE
    from fairscale_ray.commands.audit import audit_under
    from fairscale_ray.report.printing import print_audit

    protocol, quoted = _settled(options)
    if {"alarm", "drift"} & set(protocol.fail_on) and not protocol.every:
        raise InputError("--fail-on alarm or drift needs monitoring: give --date and --every.")
    result = audit_under(table, protocol, quoted)
    print_audit(result)
    print(f"Report: {str(protocol.out).rstrip('/')}/report.html")
    kinds = set(result.alarms["kind"])
    alarmed = any(
        word in protocol.fail_on and kind in kinds
        for word, kind in (("alarm", PERFORMANCE), ("drift", DRIFT))
    )
    if alarmed or _stops(result.verdict, protocol):
        raise typer.Exit(3)


@with_table_options
@_briskly()
def repair(
    table: Table,
    method: Annotated[
        Literal["equalise", "group-threshold", "recalibrate"],
        option("Repair", None, "The one to write as a rule."),
    ] = "equalise",
    by: Annotated[
        Names, option("Repair", "COL", "An attribute that the rule may use. Default: every --group.")
    ] = None,
    fit_share: Annotated[
        float, option("Repair", "SHARE", "Of the patients, to fit on, without --validation.")
    ] = 0.5,
    rule: Annotated[Name, option("Repair", "FILE", "Fit nothing: apply this rule.json to TABLE.")] = None,
    **options: Any,
) -> None:
    """Close gaps from scores alone: fit on some patients, measure on the others, and write a rule."""
    from fairscale_ray.commands.repair import REPAIRED, RULE, apply_rule, repair_under
    from fairscale_ray.report.printing import print_calls, print_repairs

    protocol, quoted = _settled(options)
    folder = str(protocol.out).rstrip("/")
    if rule:
        print_calls(*apply_rule(table, rule, protocol))
        print(f"Calls: {folder}/{REPAIRED}")
        return
    result = repair_under(table, protocol, quoted, method, by or (), fit_share)
    print_repairs(result)
    print(f"Rule: {folder}/{RULE}\nReport: {folder}/report.html")
    if _stops(result.verdict, protocol):
        raise typer.Exit(3)


@with_table_options
@_briskly()
def plan(
    pilot: Annotated[
        Name, typer.Argument(metavar="[PILOT]", help="A first table of scores and labels.")
    ] = None,
    shares: Annotated[Name, option("Without a pilot", "A,B,…", "Each group's share of the patients.")] = None,
    prevalence: Annotated[Share, option("Without a pilot", "P", "The share who have the finding.")] = None,
    tpr: Annotated[Share, option("Without a pilot", "T", "The sensitivity that you expect.")] = None,
    fpr: Annotated[Share, option("Without a pilot", "F", "1 − specificity. Default: 1 − TPR.")] = None,
    gap: Annotated[float, option("Plan", "G", "How much worse the smallest group truly does.")] = 0.0,
    power: Annotated[float, option("Plan", "P", "The chance of a verdict.")] = 0.8,
    **options: Any,
) -> None:
    """Work out how many patients an audit needs, before any data or from a pilot."""
    from fairscale_ray.commands.plan import plan as run_plan
    from fairscale_ray.report.printing import print_plan

    found = run_plan(
        pilot, shares=shares, prevalence=prevalence, tpr=tpr, fpr=fpr, gap=gap, power=power, **options
    )
    print_plan(found.table, found.assumed, (found.patients, found.low, found.high), power)


def _settled(options: dict[str, Any]) -> "tuple[Protocol, Quoted | None]":
    from fairscale_ray.exports.protocol import load_protocol

    options["fail_on"] = [each.value for each in options["fail_on"] or ()]
    protocol, quoted = load_protocol(options.pop("protocol"), options)
    if protocol.out is None:
        raise InputError("Give --out, the folder to write to.")
    judges = protocol.margin or protocol.floor or protocol.non_inferiority
    if {"fail", "inconclusive"} & set(protocol.fail_on) and not judges:
        raise InputError(
            "--fail-on needs a verdict, and a verdict needs --margin, the largest acceptable gap, or --floor."
        )
    return protocol, quoted


def _stops(verdict: str | None, protocol: "Protocol") -> bool:
    return verdict in protocol.fail_on or (verdict == "fail" and "inconclusive" in protocol.fail_on)
