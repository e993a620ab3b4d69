"""`run`: from images to a fairness report, doing only what is missing."""

import os
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.commands.concluding import Request, conclude
from fairscale_ray.commands.load import RunResult
from fairscale_ray.common.errors import DISK_FULL, InputError, RunError, is_full_disk
from fairscale_ray.common.storage import Location
from fairscale_ray.common.terminal import Terminal, chatter_to
from fairscale_ray.planning.cohorts import accept_cohorts, list_own_cohort, refuse_audit_settings
from fairscale_ray.results.folder import check_output, output_names
from fairscale_ray.results.last_run import LastRun
from fairscale_ray.results.lock import lock
from fairscale_ray.results.meanings import as_published
from fairscale_ray.results.ownership import WORKING, Output
from fairscale_ray.results.splits import HeldSplits, hold_splits
from fairscale_ray.study.loading import Overrides, StudySource, load_study
from fairscale_ray.tracking.tracker import Tracker

if TYPE_CHECKING:
    from fairscale_ray.commands.dry_run import Preview

PathLike = str | os.PathLike[str]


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
    began, study, terminal = time.time(), load_study(study, data, overrides), Terminal(quiet)
    server = study.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    check_output(Location.of(out), server)  # before any bucket is asked about it
    folder = Output.folder(out, "study")
    names = output_names(study, server)
    folder.reserve(*names)
    if not study.data.awaits_classes:
        refuse_audit_settings(study)
    with ExitStack() as stack:
        if not dry_run:
            folder.claim(*(name for name in names if name in WORKING))
            stack.enter_context(lock(folder))
        stack.enter_context(_logged(None if dry_run else folder))
        terminal.say("Reading the cohort")
        completed, listing = list_own_cohort(study, folder / "work")
        study, remarks = as_published(completed, folder, guessed_colour=study.data.colour is None)
        for remark in remarks:
            terminal.say(remark)
        splits = hold_splits(listing, study.data, folder)
        cohorts = accept_cohorts(study, splits.cohort, folder / "work")
        if splits.refusal and not (overwrite or dry_run):
            raise InputError(splits.refusal)

        request = Request(study, folder, overwrite, terminal)
        if dry_run:
            from fairscale_ray.commands.dry_run import preview

            return preview(request, cohorts, splits)
        tracker = Tracker(server, study.name, folder, began)
        return RunResult.of(_bring_up_to_date(request, cohorts, splits, tracker), folder)


def _bring_up_to_date(
    request: Request, cohorts: Mapping[str, Cohort], splits: HeldSplits, tracker: Tracker
) -> Findings:
    last = LastRun.of(request.study, cohorts, request.out, tracker.server)
    record, is_settled = last.record(), True
    # There is no telling from here what a server has lost.
    if record and not tracker.server and (findings := last.findings(record)):
        request.terminal.say("Nothing has changed since the last run")
        return findings
    with tracker:
        if record:
            record = replace(record, study=request.study.without_secrets())
        else:
            # Importing torch takes seconds and most of a gigabyte, so it waits until it is needed.
            from fairscale_ray.commands.stages import carry_out

            record, is_settled = carry_out(request, cohorts, splits, tracker)
        findings = conclude(request, record, tracker)
    if is_settled:
        last.note(findings)
    return findings


@contextmanager
def _logged(out: Location | None) -> Iterator[None]:
    """The libraries' chatter and any traceback go to the folder's ray.log."""
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ray.log")
        if out and out.is_local:
            log = Path(str(out), log.name)
        elif out:
            stack.callback(lambda: (out / log.name).write_bytes(log.read_bytes()))
        stack.enter_context(chatter_to(log))
        try:
            yield
        except Exception as error:
            if not isinstance(error, InputError):
                traceback.print_exc()
            if is_full_disk(error):
                raise RunError(DISK_FULL) from error
            raise
