"""MLflow as a mirror of the output folder: a run per study, under it one per method, under those one per trial.

Only the driver writes, and only what a run lacks, so a rerun fills gaps and never duplicates a point.
"""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import isnan
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fairscale_ray.errors import RunError
from fairscale_ray.quiet import NO_TELEMETRY, environment
from fairscale_ray.storage import Place, fingerprint

STUDY, SLOT, SETTINGS = "fairscale.study", "fairscale.slot", "fairscale.settings"
# By default the client retries a dead server for four minutes.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}


def metric_name(*parts: str) -> str:
    """A name that MLflow accepts, and that still reads as what it stands for."""

    def escape(part: str) -> str:
        part = re.sub(r"^<(?=\d)", "under ", re.sub(r"(?<=\d)\+$", " plus", part))
        part = re.sub(r"[^A-Za-z0-9_. -]|^\.|\.(?=\.)", lambda match: f"_{ord(match[0]):x}_", part)
        return part if len(part) <= 50 else f"{part[:40]}-{fingerprint(part)[:8]}"

    return "/".join(map(escape, parts))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in tree.items():
        name = prefix + metric_name(key)
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) and value else {name: str(value)}
    return flat


class Tracker:
    def __init__(self, uri: str | None, name: str, out: Place) -> None:
        self.server, self.name, self.out = uri, name, out
        self.runs: dict[str, Any] = {}
        self.epochs: dict[str, int] = {}

    @contextmanager
    def session(self) -> Iterator[None]:
        """Turns any failure of the store into one that says the work is safe."""
        try:
            with environment(
                NO_TELEMETRY | {key: os.environ.get(key, value) for key, value in IMPATIENT.items()}
            ):
                yield
        except Exception as error:
            self.runs.clear()
            self.epochs.clear()
            vars(self).pop("_existing", None)
            where = re.sub(r"//[^/]*@", "//", self.server) if self.server else self.out / "mlflow.db"
            raise RunError(
                f"Could not log to MLflow at {where} ({type(error).__name__}). The results in {self.out} are "
                "complete; run the same command again to fill MLflow in. ray.log has the details."
            ) from error

    @cached_property
    def client(self) -> Any:
        from mlflow import MlflowClient

        database = Path(str(self.out), "mlflow.db")
        if not self.server and not database.exists():
            # A store whose creation is interrupted is left half-migrated, and never opens again.
            with tempfile.TemporaryDirectory() as folder:
                MlflowClient(f"sqlite:///{folder}/new.db")
                Place.of(database).write_bytes(Path(folder, "new.db").read_bytes())
        return MlflowClient(self.server or database_uri(database))

    @cached_property
    def _experiment(self) -> str:
        if found := self.client.get_experiment_by_name(self.name):
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            return found.experiment_id
        artifacts = None if self.server else Path(str(self.out), "mlflow-artifacts").as_uri()
        return self.client.create_experiment(
            self.name, artifacts, {"mlflow.experimentKind": "custom_model_development"}
        )

    @cached_property
    def _identity(self) -> str:
        if not (file := self.out / "work" / "identity.json").exists():
            file.write_json(uuid.uuid4().hex)
        return file.read_json()

    @cached_property
    def _existing(self) -> dict[str, Any]:
        runs, token = [], None
        while True:
            query = f"tags.`{STUDY}` = '{self._identity}'"
            runs += (page := self.client.search_runs([self._experiment], query, page_token=token))
            if not (token := page.token):
                return {run.data.tags[SLOT]: run for run in runs}

    def run(self, path: Sequence[str] = (), params: Mapping[str, Any] | None = None) -> str:
        """The id of the study's run, a method's (`[method]`) or a trial's (`[method, trial]`)."""
        from mlflow.entities import Param

        slot, params = "/".join(["study", *path]), flatten(params or {})
        if slot not in self.runs:
            found = self._existing.get(slot)
            if found and found.data.tags[SETTINGS] != fingerprint(
                params
            ):  # replaced, and params cannot change
                self.client.delete_run(found.info.run_id)
                found = None
            if not found:
                tags = {STUDY: self._identity, SLOT: slot, SETTINGS: fingerprint(params)}
                tags |= {
                    "level": ("study", "method", "trial")[len(path)],
                    **({"method": path[0]} if path else {}),
                }
                if path:
                    tags["mlflow.parentRunId"] = self.run(path[:-1])
                found = self.client.create_run(
                    self._experiment, tags=tags, run_name=path[-1] if path else self.name
                )
            if params and not found.data.params:
                self.client.log_batch(found.info.run_id, params=[Param(*item) for item in params.items()])
            self.runs[slot] = found
        return self.runs[slot].info.run_id

    def log_curves(self, run: str, history: Sequence[Mapping[str, float]]) -> None:
        if run not in self.epochs:
            self.epochs[run] = len(self.client.get_metric_history(run, "epoch"))
        for step, entry in list(enumerate(history, 1))[self.epochs[run] :]:
            names = {key: key if key in ("epoch", "train-loss") else f"validation-{key}" for key in entry}
            self._log(run, {names[key]: value for key, value in entry.items()}, step)
            self.epochs[run] = step

    def log_results(self, run: str, values: Mapping[str, float]) -> None:
        """A value that has changed, as a method's mean does when a seed is added, gets a further step."""
        data = self.client.get_run(run).data
        old = data.metrics
        new = {key: value for key, value in values.items() if key not in old or not _same(old[key], value)}
        revision = int(data.tags.get("revision", 0))
        if new.keys() & old.keys():
            self.client.set_tag(run, "revision", revision := revision + 1)
        self._log(run, new, revision)

    def log_model(self, run: str, model: Place) -> None:
        from fairscale_ray.report.tracking_model import save_mlflow_model

        if "model" not in self.client.get_run(run).data.tags:
            with tempfile.TemporaryDirectory() as folder:
                self.client.log_artifacts(run, str(save_mlflow_model(model, Path(folder))), "model")
            self.client.set_tag(run, "model", f"runs:/{run}/model")

    def log_files(self, run: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            self.client.log_artifacts(run, folder)

    def close(self, run: str, failed: bool = False) -> None:
        self.client.set_terminated(run, "FAILED" if failed else "FINISHED")

    def _log(self, run: str, values: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric
        from mlflow.utils.time import get_current_time_millis

        if values:
            now = get_current_time_millis()
            self.client.log_batch(
                run, [Metric(key, float(value), now, step) for key, value in values.items()]
            )


def database_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def _same(old: float, new: float) -> bool:
    return old == new or (isnan(old) and isnan(new))
