"""The commands that make and run studies."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

import fairscale_ray
from fairscale_ray.cli.options import Encoding, Stopping

if TYPE_CHECKING:
    from fairscale_ray.commands.load import RunResult

StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="A study file; `init` writes one.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The output folder, on a disk or at s3://…")]
Data = Annotated[str | None, typer.Option(metavar="DIR", help="The dataset's folder, in place of data.root.")]
DataEncoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="In place of data.encoding, such as cp1252.")
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: train.epochs=5. Repeats."),
]


def demo(out: Out = "out/demo") -> None:
    """Run a whole study on synthetic X-rays with a planted bias. Downloads nothing."""
    _conclude(fairscale_ray.demo(out))


def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help="The dataset's folder, as it was downloaded.")],
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A published protocol: paper1-xray, paper1-mri, paper2, paper3."),
    ] = None,
    out: Annotated[str, typer.Option(metavar="FILE", help="The study file to write.")] = "study.yaml",
    encoding: Encoding = "utf-8",
) -> None:
    """Recognise a dataset and write a commented study file for it."""
    made = fairscale_ray.init(data, recipe, out, encoding)
    print(f"Found {made.images:,} images in the {made.format} layout.", *made.notes, sep="\n")
    print(f"Wrote {made.study}. Next: fairscale-ray inspect {out} --out results")


def inspect(
    study: StudyFile, out: Out, data: Data = None, overrides: Set = None, encoding: DataEncoding = None
) -> None:
    """Report on the cohort before any training: counts, imbalance and groups too small for a verdict."""
    found = fairscale_ray.inspect(study, out, data, _settings(overrides, encoding))
    print(*found.ties, *found.cautions, f"Report: {found.report}", sep="\n")


def check(
    study: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="Also try its data and its trials' needs.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where results would go. A cluster needs it.")
    ] = None,
    data: Data = None,
    overrides: Set = None,
) -> None:
    """Prove in about a minute that this machine or cluster can train. The exit code is 1 if it cannot."""
    outcomes = fairscale_ray.check(study, out, data, overrides or ())
    for node, own in outcomes.groupby("node", sort=False):
        print("All nodes" if node == "all" else node)
        for each in own.itertuples():
            print(f"  {'ok' if each.passed else 'FAILED':6} {each.check:15} {each.measured}")
    if mends := [f"To mend: {mend}" for mend in outcomes["mend"].unique() if mend]:
        print(*mends, sep="\n")
        raise typer.Exit(1)


def run(
    study: StudyFile,
    out: Out,
    data: Data = None,
    overrides: Set = None,
    encoding: DataEncoding = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show trials, resources, time, disk, what is done and any refusal."),
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace finished results whose settings or data have changed."),
    ] = False,
    fail_on: Annotated[
        list[Stopping] | None, typer.Option(help="Exit with 3 if a method gets this verdict or a worse one.")
    ] = None,
) -> None:
    """Prepare, train methods × seeds, predict, audit and report. Run it again to resume or to add trials."""
    from fairscale_ray.study.loading import load_study

    loaded = load_study(study, data, _settings(overrides, encoding))
    if fail_on and loaded.audit.margin is None:
        raise fairscale_ray.InputError(
            "--fail-on needs a verdict, and a verdict needs audit.margin in the study."
        )
    if dry_run:
        plan = fairscale_ray.run(loaded, out, dry_run=True, overwrite=overwrite)
        print(plan.trials.to_string(index=False), f"Trials: {plan.layout}", sep="\n")
        state = "built" if plan.shards_built else "to build"
        print(f"Shards: {plan.images:,} images, {plan.shard_bytes / 1e6:,.0f} MB, {state}")
        print(
            f"Models: about {plan.model_bytes / 1e6:,.0f} MB; new features: {plan.feature_bytes / 1e6:,.0f} MB"
        )
        print(f"Time: {_roughly(plan.seconds)}")
        if plan.refusals:
            raise fairscale_ray.InputError("\n".join(["The run would be refused.", *plan.refusals]))
        return
    _conclude(result := fairscale_ray.run(loaded, out, overwrite=overwrite))
    if fail_on and any(audit.verdict in (Stopping.FAIL, *fail_on) for audit in result.audits):
        raise typer.Exit(3)


def ui(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The output folder of a run.")],
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 5000,
) -> None:
    """Open MLflow's UI on a study, for this machine only."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped with us
    with fairscale_ray.ui(folder, port) as server:
        print(f"The methods are ranked at {server.ranking}\nCtrl-C stops MLflow.", flush=True)
        server.process.wait()


def _roughly(seconds: float | None) -> str:
    if seconds is None:
        return "unknown, since the run's hardware cannot be timed from this machine"
    amount, unit = (
        (seconds, "s")
        if seconds < 90
        else (seconds / 60, "minutes")
        if seconds < 5400
        else (seconds / 3600, "hours")
    )
    return f"about {float(f'{amount:.2g}'):,g} {unit}"


def _settings(overrides: list[str] | None, encoding: str | None) -> list[str]:
    return [*(overrides or ()), *([f"data.encoding={encoding}"] if encoding else [])]


def _conclude(result: "RunResult") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from fairscale_ray.report.outcome import outcome_table

    for audit in result.audits:
        outcome, claim = outcome_table(audit), audit.settings.primary
        title = (
            f"{audit.split}: gap in {claim.metric} for {claim.label} by {claim.attribute}, with 95% intervals"
        )
        table = Table(
            *outcome.columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title)
        )
        for row in outcome.itertuples(index=False):
            table.add_row(*map(str, row))
        Console(markup=False, emoji=False, highlight=False, width=200).print(table)
    print(f"Report: {result.report}")
    if result.failures:
        raise typer.Exit(1)
