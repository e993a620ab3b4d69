"""MLflow as a mirror of the output folder: a run per study, under it one per method, under those one per trial.

Only the driver writes, and only what a run lacks, so a rerun fills gaps and never duplicates a point.
"""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import isnan, nan
from pathlib import Path
from typing import Any

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.quiet import NO_TELEMETRY, environment
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.models.card import CARD
from fairscale_ray.tracking.local_store import ARTIFACTS, DATABASE, open_store
from fairscale_ray.tracking.pyfunc import save_pyfunc

STUDY, SLOT, LOGGED_CARD = "fairscale.study", "fairscale.slot", "fairscale.card"
UNPREFIXED_CURVES = ("epoch", "ridge", "train-loss")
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
    def __init__(
        self,
        server: str | None,
        name: str,
        out: Location,
        identity: str,
        began: float,
        settings: Mapping[str, Any],
    ) -> None:
        """`identity` tells the study's runs from others on a server. A folder's own store holds no others.

        `began` is when the command did, and `settings` holds each method's params.
        """
        self.server, self.name, self.out, self.identity = server, name, out, identity
        self.began, self.settings = began, settings
        self.runs: dict[str, str] = {}  # by slot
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
            where = re.sub(r"//[^/]*@", "//", self.server) if self.server else self.out / DATABASE
            raise RunError(
                f"Could not log to MLflow at {where} ({type(error).__name__}). The results in {self.out} are "
                "complete; run the same command again to fill MLflow in. ray.log has the details."
            ) from error

    @cached_property
    def client(self) -> Any:
        from mlflow import MlflowClient

        return MlflowClient(self.server or open_store(Path(str(self.out))))

    @cached_property
    def _experiment(self) -> str:
        if found := self.client.get_experiment_by_name(self.name):
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            return found.experiment_id
        artifacts = None if self.server else Path(str(self.out), ARTIFACTS).as_uri()
        return self.client.create_experiment(
            self.name, artifacts, {"mlflow.experimentKind": "custom_model_development"}
        )

    @cached_property
    def _existing(self) -> list[Any]:
        """The study's runs, deleted ones last."""
        from mlflow.entities import ViewType

        query = f"tags.`{STUDY}` = '{self.identity}'" if self.server else f"tags.`{SLOT}` LIKE 'study%'"
        runs, token = [], None
        while True:
            page = self.client.search_runs([self._experiment], query, ViewType.ALL, page_token=token)
            runs += page
            if not (token := page.token):
                return sorted(runs, key=lambda run: run.info.lifecycle_stage == "deleted")

    def run(self, path: Sequence[str] = (), params: Mapping[str, Any] | None = None, age: float = 0) -> str:
        """The id of the study's run, a method's (`[method]`) or a trial's (`[method, trial]`).

        Params cannot change, so one with other settings gets another run. A new run began `age` seconds ago.
        """
        from mlflow.entities import Param

        params = self.settings.get(path[0]) if len(path) == 1 else params
        slot, params = "/".join(["study", *path]), flatten(params or {})
        if slot in self.runs:
            return self.runs[slot]
        tags = {STUDY: self.identity, SLOT: slot, "level": ("study", "method", "trial")[len(path)]}
        if path:
            tags |= {"method": path[0], "mlflow.parentRunId": self.run(path[:-1])}
        matches = (
            run for run in self._existing if run.data.tags[SLOT] == slot and _agree(run.data.params, params)
        )
        found = next(matches, None)
        if found is None:
            began = round(1000 * (time.time() - age if path else self.began))
            found = self.client.create_run(self._experiment, began, tags, path[-1] if path else self.name)
        run = self.runs[slot] = found.info.run_id
        if found.info.lifecycle_stage == "deleted":
            self.client.restore_run(run)
        for name, value in tags.items() - found.data.tags.items():
            self.client.set_tag(run, name, value)
        if params and not found.data.params:
            self.client.log_batch(run, params=[Param(*item) for item in params.items()])
        return run

    def delete_others(self) -> None:
        """The runs that `run` was not asked for: of methods and seeds that have left, or that were replaced.

        MLflow only hides them, and `run` brings them back.
        """
        for run in self._existing:
            if run.info.lifecycle_stage != "deleted" and run.info.run_id not in self.runs.values():
                self.client.delete_run(run.info.run_id)

    def log_curves(self, run: str, history: Sequence[Mapping[str, float]]) -> None:
        if run not in self.epochs:
            self.epochs[run] = len(self.client.get_metric_history(run, "epoch"))
        points = [
            (key if key in UNPREFIXED_CURVES else f"validation-{key}", value, step)
            for step, epoch in list(enumerate(history, 1))[self.epochs[run] :]
            for key, value in epoch.items()
        ]
        self._log(run, points)
        self.epochs[run] = max(self.epochs[run], len(history))

    def log_results(self, run: str, values: Mapping[str, float], in_detail: bool = True) -> None:
        """A value that has changed, as a method's mean does when a seed is added, gets a further step.

        One that is no longer measured becomes NaN, since MLflow cannot remove it. For that reason too, a run that
        holds the detail (the names with a `/`) keeps it up to date.
        """
        data = self.client.get_run(run).data
        old = {key: value for key, value in data.metrics.items() if not _is_curve(key)}
        wanted = {key: value for key, value in values.items() if in_detail or "/" not in key or key in old}
        values = dict.fromkeys(old, nan) | wanted
        new = {key: value for key, value in values.items() if key not in old or not _same(old[key], value)}
        revision = int(data.tags.get("revision", 0))
        if new.keys() & old.keys():
            self.client.set_tag(run, "revision", revision := revision + 1)
        self._log(run, [(key, value, revision) for key, value in new.items()])

    def log_model(self, run: str, model: Location) -> None:
        """Again if its card has changed, as it does with the study's recoding."""
        card = (model / CARD).read_json()
        if self.client.get_run(run).data.tags.get(LOGGED_CARD) != fingerprint(card):
            encoder = self._log_encoder(card["encoder"]) if card.get("encoder") else None
            with tempfile.TemporaryDirectory() as scratch:
                self._log_artifacts(run, save_pyfunc(model, Path(scratch), encoder), "model")
            self.client.set_tag(run, "model", f"runs:/{run}/model")
            self.client.set_tag(run, LOGGED_CARD, fingerprint(card))

    def _log_encoder(self, name: str) -> str:
        """Once, in the study's run. Returns its URI."""
        run = self.run()
        if name not in self.client.get_run(run).data.tags:
            self.log_files(run, {name: (self.out / "models" / name).read_bytes()})
            self.client.set_tag(run, name, "logged")
        return f"runs:/{run}/{name}"

    def log_files(self, run: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            self._log_artifacts(run, Path(folder))

    def set_tags(self, run: str, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        self.client.log_batch(run, tags=[RunTag(*item) for item in tags.items()])

    def close(self, run: str, seconds: float | None, failed: bool = False) -> None:
        """MLflow shows the end less the start as the duration, and a start cannot move. None keeps the end."""
        info = self.client.get_run(run).info
        end = info.end_time if seconds is None else info.start_time + round(1000 * seconds)
        self.client.set_terminated(run, "FAILED" if failed else "FINISHED", end)

    def close_study(self, failed: bool) -> None:
        """It has lasted as long as all the commands that built it."""
        info = self.client.get_run(self.run()).info
        earlier = ((info.end_time or info.start_time) - info.start_time) / 1000
        self.close(self.run(), earlier + time.time() - self.began, failed)

    def _log_artifacts(self, run: str, folder: Path, below: str | None = None) -> None:
        if self.server:
            self.client.log_artifacts(run, str(folder), below)
            return
        # The client remembers each run's artifact folder by its id, which a copy of the study shares.
        target = Path(str(self.out), ARTIFACTS, run, "artifacts", below or "")
        shutil.copytree(folder, target, dirs_exist_ok=True)

    def _log(self, run: str, points: Sequence[tuple[str, float, int]]) -> None:
        """Each is a name, a value and a step."""
        from mlflow.entities import Metric
        from mlflow.utils.time import get_current_time_millis

        if points:
            now = get_current_time_millis()
            self.client.log_batch(run, [Metric(key, float(value), now, step) for key, value, step in points])


def shared(trees: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What all of these nested settings agree on."""
    common = {}
    for key in (key for key in trees[0] if all(key in tree for tree in trees)):
        values = [tree[key] for tree in trees]
        if values.count(values[0]) == len(values):
            common[key] = values[0]
        elif all(isinstance(value, Mapping) for value in values):
            common[key] = shared(values)
    return common


def _agree(logged: Mapping[str, str], params: Mapping[str, str]) -> bool:
    """A run has none if its writer died at once. 0.1.0 wrote lists as tuples."""

    def plain(values: Mapping[str, str]) -> dict[str, str]:
        return {name: re.sub(r"[()\[\],]", "", value) for name, value in values.items()}

    return not logged or plain(logged) == plain(params)


def _is_curve(name: str) -> bool:
    return name in UNPREFIXED_CURVES or (name.startswith("validation-") and "/" not in name)


def _same(old: float, new: float) -> bool:
    return old == new or (isnan(old) and isnan(new))
