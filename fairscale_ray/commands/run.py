"""`run`: from images to a fairness report, doing only what is missing."""

import os
import tempfile
import traceback
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import pandas as pd
import yaml

from fairscale_ray import __version__
from fairscale_ray.auditing.engine import complete_settings
from fairscale_ray.auditing.result import Audit
from fairscale_ray.errors import InputError, RunError
from fairscale_ray.ownership import WORKING, Output
from fairscale_ray.storage import Place
from fairscale_ray.study import Overrides, Study, load_study
from fairscale_ray.sweep.cohorts import read_cohorts
from fairscale_ray.sweep.output import check_output, claim, output_names
from fairscale_ray.terminal import Terminal, chatter_to

if TYPE_CHECKING:
    from fairscale_ray.sweep.preview import Preview
    from fairscale_ray.sweep.sweep import Sweep

FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]
StudySource = Study | Mapping[str, Any] | PathLike


@dataclass(frozen=True)
class RunResult:
    report: str
    """Where report.html is."""
    audits: list[Audit] = field(repr=False)
    """Of the test split, then of each external cohort."""
    tables: dict[str, pd.DataFrame] = field(repr=False)
    """`selection`, and where the study asks for them `searches`, `probes` and `attribute_networks`."""
    failures: dict[str, str]
    """Why each failed trial failed. The other results are complete."""

    @property
    def metrics(self) -> pd.DataFrame:
        return pd.concat([audit.metrics for audit in self.audits], ignore_index=True)

    @property
    def gaps(self) -> pd.DataFrame:
        return pd.concat([audit.gaps for audit in self.audits], ignore_index=True)

    @property
    def comparisons(self) -> pd.DataFrame:
        return pd.concat([audit.comparisons for audit in self.audits], ignore_index=True)


@overload
def run(
    study: StudySource,
    out: PathLike,
    data: PathLike | None = ...,
    overrides: Overrides = ...,
    *,
    dry_run: Literal[False] = ...,
    overwrite: bool = ...,
    quiet: bool = ...,
) -> RunResult: ...
@overload
def run(
    study: StudySource,
    out: PathLike,
    data: PathLike | None = ...,
    overrides: Overrides = ...,
    *,
    dry_run: Literal[True],
    overwrite: bool = ...,
    quiet: bool = ...,
) -> "Preview": ...
def run(
    study: StudySource,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Overrides = (),
    *,
    dry_run: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> "RunResult | Preview":
    """Prepare, train methods × seeds, predict, audit and report. Call it again to resume or to extend a study.

    `study` is a file or a mapping. `overrides` are dotted keys: `{"train.epochs": 5}` or `["train.epochs=5"]`.
    Finished results that other settings or data made are replaced only with `overwrite`.
    """
    study, folder, terminal = load_study(study, data, overrides), Output.folder(out, "study"), Terminal(quiet)
    server = study.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    check_output(folder, server)
    folder.reserve(*output_names(study, server))
    complete_settings(
        study.audit, study.data.labels, study.data.attributes, [arm.title for arm in study.methods]
    )
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if dry_run:
            stack.enter_context(chatter_to(scratch / "ray.log"))
            sweep = _sweep(study, folder, terminal, stack)
            from fairscale_ray.sweep.preview import preview

            return preview(sweep)
        folder.claim(*(name for name in output_names(study, server) if name in WORKING))
        stack.enter_context(claim(folder))
        log = Path(str(folder), "ray.log") if folder.is_local else scratch / "ray.log"
        if not folder.is_local:
            stack.callback(lambda: (folder / "ray.log").write_bytes(log.read_bytes()))
        stack.enter_context(chatter_to(log))
        try:
            return _run(_sweep(study, folder, terminal, stack.enter_context(ExitStack())), server, overwrite)
        except Exception as error:
            if not isinstance(error, InputError):
                traceback.print_exc()
            if "No space left" in str(error) or "quota exceeded" in str(error):
                raise RunError(
                    "The disk is full. Finished work is kept: free some space and run again."
                ) from error
            raise


def _sweep(study: Study, out: Place, terminal: Terminal, stack: ExitStack) -> "Sweep":
    """Importing torch takes seconds and most of a gigabyte, so it waits until the cohorts are accepted."""
    terminal.say("Reading the cohort")
    cohorts = read_cohorts(study, out / "work")
    from fairscale_ray.sweep.sweep import Sweep

    return Sweep(study, cohorts, out, terminal, stack)


def _run(sweep: "Sweep", server: str | None, overwrite: bool) -> RunResult:
    from fairscale_ray.report.study import report_study
    from fairscale_ray.report.study_tracking import StudyLog
    from fairscale_ray.report.tracking import Tracker
    from fairscale_ray.sweep.results import (
        publish_model,
        publish_predictions,
        refuse_to_overwrite,
        results_of,
    )

    study, out = sweep.study, sweep.out
    log = StudyLog(Tracker(server, study.name, out))
    entries = sweep.run(lambda planned: None if overwrite else refuse_to_overwrite(planned, out), log.follow)
    sweep.stack.close()  # frees the cluster, or this machine, while the report is made
    for title, reason in sweep.failures.items():
        print(f"Failed: {title}: {reason}")  # to ray.log; the report leaves the reason out
    # A seed that lacks a fold has tested only some of the patients.
    finished = results_of([entry for entry in entries if entry.title not in sweep.failures])
    results = [result for result in finished if len(result.entries) == len(sweep.planner.folds)]
    audited = [result for result in results if result.entries[0].arm.audited]
    if not audited:
        reasons = "\n".join(f"{title}: {reason}" for title, reason in sweep.failures.items())
        raise RunError(f"No trial finished. {out / 'ray.log'} has the details.\n{reasons}")
    for entry in (
        entry for result in results for entry in result.entries if entry.arm.audited or entry.arm.reads
    ):
        publish_model(entry, out)
    for result in audited:
        publish_predictions(result, sweep.planner, out)
    sweep.terminal.say("Auditing and writing the report")
    findings = report_study(sweep, results)
    resolved = study.model_dump(mode="json", exclude={"tracking": {"uri"}})  # a URI may hold a password
    (out / "study.resolved.yaml").write_text(yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True))
    libraries = ("torch", "timm", "ray", "numpy", "numba", "mlflow")
    versions = {"fairscale-ray": __version__} | {name: version(name) for name in libraries}
    records = {result.path: result.record() for result in audited}
    (out / "run.json").write_json(
        {"format_version": FORMAT_VERSION, "versions": versions, "results": records}
    )
    sweep.terminal.say("Logging to MLflow")
    failed = [entry for entry in entries if entry.title in sweep.failures and entry.arm.audited]
    log.complete(audited, failed, findings.audits, out / "report.html", study.tracking.models)
    return RunResult(str(out / "report.html"), findings.audits, findings.tables, sweep.failures)
