"""A study's runs in MLflow: finding them, and writing only what they lack, so that a rerun duplicates no point."""

import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan, nan
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from fairscale_ray.tracking.entries import Destination, flatten
from fairscale_ray.tracking.local_store import ARTIFACTS, DATABASE, Point, insert_points, open_store

STUDY, SLOT = "fairscale.study", "fairscale.slot"
UNPREFIXED_CURVES = ("epoch", "ridge", "train-loss")


@dataclass
class Run:
    """What the store holds of a run, and the changes that wait for `Store.save`."""

    info: Any
    held_tags: dict[str, str]
    results: dict[str, float]
    epochs: int = 0
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.info.run_id

    @property
    def seconds(self) -> float:
        return ((self.info.end_time or self.info.start_time) - self.info.start_time) / 1000

    def add_curves(self, history: Sequence[Mapping[str, float]]) -> None:
        self.points += [
            Point(key if key in UNPREFIXED_CURVES else f"validation-{key}", float(value), step)
            for step, epoch in list(enumerate(history, 1))[self.epochs :]
            for key, value in epoch.items()
        ]
        self.epochs = max(self.epochs, len(history))

    def set_results(self, values: Mapping[str, float], in_detail: bool = True) -> None:
        """A value that has changed, as a method's mean does when a seed is added, gets a further step.

        One that is no longer measured becomes NaN, since MLflow cannot remove it. For that reason too, a run that
        holds the detail (the names with a `/`) keeps it up to date.
        """
        old = self.results
        wanted = {key: value for key, value in values.items() if in_detail or "/" not in key or key in old}
        self.results = dict.fromkeys(old, nan) | wanted
        new = [key for key, value in self.results.items() if key not in old or not _same(old[key], value)]
        revision = int(self.held_tags.get("revision", 0))
        if old.keys() & new:
            self.tags["revision"] = str(revision := revision + 1)
        self.points += [Point(key, float(self.results[key]), revision) for key in new]


class Store:
    def __init__(self, destination: Destination) -> None:
        self.destination, self.folder = destination, Path(str(destination.out))
        self.client = MlflowClient(destination.server or open_store(self.folder))
        self._experiment = self._find_experiment()
        self._existing = self._find_runs()
        self._runs: dict[str, Run] = {}  # by slot

    def run(self, path: Sequence[str] = (), settings: Mapping[str, Any] | None = None, age: float = 0) -> Run:
        """The study's run, a method's (`[method]`) or, after that, a trial's (`[method, trial]`).

        Params cannot change, so one with other settings gets another run. A new run began `age` seconds ago.
        """
        slot, name = "/".join(["study", *path]), path[-1] if path else self.destination.name
        if slot in self._runs:
            return self._runs[slot]
        params = flatten(settings or {})
        tags = {
            STUDY: self.destination.identity,
            SLOT: slot,
            "level": ("study", "method", "trial")[len(path)],
        }
        if path:
            tags |= {"method": path[0], "mlflow.parentRunId": self.run(path[:-1]).id}
        matches = (
            run for run in self._existing if run.data.tags[SLOT] == slot and _agree(run.data.params, params)
        )
        if (found := next(matches, None)) is None:
            began = time.time() - age if path else self.destination.began
            found = self.client.create_run(self._experiment, round(1000 * began), tags, name)
        results = {key: value for key, value in found.data.metrics.items() if not _is_curve(key)}
        run = self._runs[slot] = Run(found.info, dict(found.data.tags), results, tags=tags)
        if found.info.lifecycle_stage == "deleted":
            self.client.restore_run(run.id)
        if "epoch" in found.data.metrics:
            run.epochs = len(self.client.get_metric_history(run.id, "epoch"))
        if not found.data.params:
            run.params = params
        return run

    def save(self) -> None:
        """Tags go before points, so that a writer who dies between them leaves no two values at one step."""
        for run in self._runs.values():
            tags = [RunTag(*item) for item in run.tags.items() - run.held_tags.items()]
            if tags or run.params:
                self.client.log_batch(run.id, params=[Param(*item) for item in run.params.items()], tags=tags)
            run.held_tags |= run.tags
            run.params = {}
        now, points = (
            round(1000 * time.time()),
            {run.id: run.points for run in self._runs.values() if run.points},
        )
        if self.destination.server:
            for run_id, own in points.items():
                self.client.log_batch(run_id, [Metric(key, value, now, step) for key, value, step in own])
        elif points:
            insert_points(self.folder / DATABASE, points, now)
        for run in self._runs.values():
            run.points = []

    def close(self, run: Run, seconds: float | None, failed: bool = False) -> None:
        """MLflow shows the end less the start as the duration, and a start cannot move. None keeps the end."""
        status = "FAILED" if failed else "FINISHED"
        end = run.info.end_time if seconds is None else run.info.start_time + round(1000 * seconds)
        if (status, end) != (run.info.status, run.info.end_time):
            self.client.set_terminated(run.id, status, end)

    def delete_others(self) -> None:
        """The runs that `run` was not asked for: of methods and seeds that have left, or that were replaced.

        MLflow only hides them, and `run` brings them back.
        """
        wanted = {run.id for run in self._runs.values()}
        for run in self._existing:
            if run.info.lifecycle_stage != "deleted" and run.info.run_id not in wanted:
                self.client.delete_run(run.info.run_id)

    def add_artifacts(self, run: Run, folder: Path, below: str | None = None) -> None:
        if self.destination.server:
            self.client.log_artifacts(run.id, str(folder), below)
            return
        # The client remembers each run's artifact folder by its id, which a copy of the study shares.
        shutil.copytree(
            folder, self.folder / ARTIFACTS / run.id / "artifacts" / (below or ""), dirs_exist_ok=True
        )

    def _find_experiment(self) -> str:
        if found := self.client.get_experiment_by_name(self.destination.name):
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            return found.experiment_id
        artifacts = None if self.destination.server else (self.folder / ARTIFACTS).as_uri()
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(self.destination.name, artifacts, tags)

    def _find_runs(self) -> list[Any]:
        """Deleted ones last."""
        on_server = f"tags.`{STUDY}` = '{self.destination.identity}'"
        query = on_server if self.destination.server else f"tags.`{SLOT}` LIKE 'study%'"
        runs: list[Any] = []
        token = None
        while True:
            page = self.client.search_runs([self._experiment], query, ViewType.ALL, page_token=token)
            runs += page
            if not (token := page.token):
                return sorted(runs, key=lambda run: run.info.lifecycle_stage == "deleted")


def _agree(logged: Mapping[str, str], params: Mapping[str, str]) -> bool:
    """A run has none if its writer died at once. 0.1.0 wrote lists as tuples."""

    def plain(values: Mapping[str, str]) -> dict[str, str]:
        return {name: re.sub(r"[()\[\],]", "", value) for name, value in values.items()}

    return not logged or plain(logged) == plain(params)


def _is_curve(name: str) -> bool:
    return name in UNPREFIXED_CURVES or (name.startswith("validation-") and "/" not in name)


def _same(old: float, new: float) -> bool:
    return old == new or (isnan(old) and isnan(new))
