"""Logging to MLflow from the driver. A helper process does the work, beside training and the report."""

import os
import re
import sys
from functools import cached_property
from typing import Self

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.helper import Helper
from fairscale_ray.common.quiet import NO_TELEMETRY
from fairscale_ray.common.storage import Location
from fairscale_ray.results.folder import FolderState
from fairscale_ray.tracking import session
from fairscale_ray.tracking.entries import Destination, MethodEntry
from fairscale_ray.tracking.local_store import DATABASE
from fairscale_ray.tracking.study import method_entries, study_tables

# By default the client retries a dead server for four minutes.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}
# A connection that is kept open would stay with the old file once a folder is deleted and made again.
UNPOOLED = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
_idle: list[Helper] = []  # so that a notebook's later runs do not import MLflow again


class Tracker:
    """A context. Only `finish` waits."""

    def __init__(self, server: str | None, name: str, out: Location, began: float) -> None:
        self.server, self.name, self.out, self.began = server, name, out, began
        self._is_writing = False

    @cached_property
    def destination(self) -> Destination:
        """A new folder has its identity only once its splits are saved."""
        return Destination(self.server, self.out, self.name, FolderState.of(self.out).identity, self.began)

    def __enter__(self) -> Self:
        self._helper = _idle.pop() if _idle else Helper()
        if not self._helper.is_alive:
            self._helper = Helper()
        is_new = not (self.server or (self.out / DATABASE).exists())
        self._helper.tell(
            session.begin, {**IMPATIENT, **os.environ, **NO_TELEMETRY, **UNPOOLED}, os.getcwd(), is_new
        )
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_writing:  # it must not outlast the folder's lock; the next run fills the gaps
            self._helper.stop()
        else:
            _idle.append(self._helper)

    def log_curves(self, method: MethodEntry) -> None:
        self._log("log_curves", method)

    def log_findings(self, findings: Findings) -> None:
        self._helper.tell(session.try_again)
        self._log("log_methods", method_entries(findings, self.out))
        self._log("log_tables", study_tables(findings))

    def finish(self, failed: bool) -> None:
        """Once the report is written."""
        self._log("close_study", failed)
        try:
            fault = self._helper.ask(session.end)
        except (OSError, EOFError):
            fault = session.Fault("its process died", "MLflow's process died, perhaps for want of memory.")
        self._is_writing = False
        if fault:
            print(fault.traceback, file=sys.stderr)
            server, out = self.server, self.out
            where = re.sub(r"//[^/]*@", "//", server) if server else out / DATABASE
            raise RunError(
                f"Could not log to MLflow at {where} ({fault.kind}). The results in {out} are "
                "complete; run the same command again to fill MLflow in. ray.log has the details."
            )

    def _log(self, step: str, *arguments: object) -> None:
        self._is_writing = True
        self._helper.tell(session.log, self.destination, step, *arguments)
