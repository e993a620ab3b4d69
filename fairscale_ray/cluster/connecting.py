"""Joining the cluster that the user gave, or starting a private Ray on this machine."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import ray
import torch
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fairscale_ray.cluster.ray_internals import local_cpus, loopback_only
from fairscale_ray.cluster.resources import HEAD_NODE, Layout, Node, lay_out
from fairscale_ray.common.errors import InputError, RunError
from fairscale_ray.common.quiet import environment, local_ray_environment
from fairscale_ray.common.storage import Location
from fairscale_ray.training.settings import TrainSettings

MINUTES_BETWEEN_REMINDERS = 2
TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # our own checkpoints make Ctrl-C safe at any moment
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1024",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass
class Patience:
    """Says so while a cluster has no room, and gives up after `minutes`."""

    say: Callable[[str], None]
    minutes: float
    since: float | None = None
    times_said: int = 0

    def has_room(self, layout: Layout, nodes: Sequence[Node]) -> bool:
        if layout.places(nodes) >= layout.workers:
            self.since, self.times_said = None, 0
            return True
        self.since = self.since or time.monotonic()
        waited = (time.monotonic() - self.since) / 60
        if waited > self.minutes:
            raise RunError(
                f"For {self.minutes:g} minutes the cluster has had no room for {layout.needs}. `ray status` and the "
                "head's monitor.log say why no node came. Mend that, or raise train.wait_minutes, and run again."
            )
        if waited >= MINUTES_BETWEEN_REMINDERS * self.times_said:
            self.say(
                f"Waiting for nodes with room for {layout.needs}: {waited:.0f} of {self.minutes:g} minutes"
            )
            self.times_said += 1
        return False


@dataclass(frozen=True)
class Cluster:
    scratch: Location  # for Ray's own files; every node can reach it
    private: bool  # started by us, on this machine
    must_see: Sequence[str] = ()

    def nodes(self) -> list[Node]:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def lay_out(self, settings: TrainSettings, trials: int, patience: Patience) -> Layout:
        """A cluster that grows is first asked for one trial's nodes, since they decide the layout."""
        if not settings.autoscale or self.private:
            return lay_out(settings.model_copy(update={"autoscale": False}), self.nodes(), trials)
        if settings.device == "auto":
            self.await_any(patience)
            if all(HEAD_NODE in node and not node.get("GPU") for node in self.nodes()):
                raise InputError(
                    "The cluster has no workers yet, so train.device: auto cannot tell whether they will have GPUs. "
                    "Set it to gpu or cpu."
                )
        least = settings.model_copy(update={"cpus_per_worker": settings.cpus_per_worker or 1})
        self._await_room(lay_out(least, self.nodes(), trials), patience)
        return lay_out(settings, self.nodes(), trials)

    def await_any(self, patience: Patience) -> None:
        """An idle cluster may have nothing but a head with no CPUs."""
        self._await_room(Layout(1, 1, 0, 1), patience)

    def _await_room(self, layout: Layout, patience: Patience) -> None:
        if patience.has_room(layout, self.nodes()):
            return
        demand = placement_group([layout.per_worker] * layout.workers)  # which the autoscaler sees
        try:
            while not patience.has_room(layout, self.nodes()):
                time.sleep(1)
        finally:
            remove_placement_group(demand)
        _check_storage(self.must_see)


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def on_node(node: str, soft: bool = False) -> dict[str, Any]:
    """A task's options. If that node is lost it fails or, if `soft`, runs on another."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft)}


def has_cluster() -> bool:
    return ray.is_initialized() or bool(os.environ.get("RAY_ADDRESS"))


@contextmanager
def connect(work: Location | None, must_see: Sequence[str] = ()) -> Iterator[Cluster]:
    """A given cluster keeps its own network settings; a private one listens on loopback only."""
    with ExitStack() as stack:
        stack.enter_context(environment(TUNE))
        scratch = Location.of(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        if private := not has_cluster():
            stack.enter_context(environment(stack.enter_context(local_ray_environment())))
            stack.enter_context(loopback_only())
            stack.callback(ray.shutdown)
            ray.init("local", include_dashboard=False)
        else:
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                _join()
            if work:
                scratch = work / "ray" / uuid.uuid4().hex
                stack.callback((work / "ray").remove)
                (scratch / "marker").write_text("")
                must_see = [str(scratch / "marker"), *must_see]
            _check_storage(must_see)
        yield Cluster(scratch, private, must_see)


def expected_nodes() -> list[Node]:
    """Those that `connect` would find. Starts no Ray."""
    if has_cluster():
        with connect(None) as cluster:
            return cluster.nodes()
    memory = 0.7 * psutil.virtual_memory().available  # Ray keeps the rest for its object store
    return [{"CPU": local_cpus(), "GPU": torch.cuda.device_count(), "memory": memory}]


def _join() -> None:
    try:
        ray.init(os.environ["RAY_ADDRESS"])
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot join the Ray cluster in RAY_ADDRESS: {error}") from None


def _check_storage(locations: Sequence[str]) -> None:
    @ray.remote(num_cpus=0)
    def unseen() -> list[str]:
        return [each for each in locations if not Location.of(each).exists()]

    nodes = working_nodes()
    checks = [unseen.options(**on_node(node["NodeID"], soft=True)).remote() for node in nodes]
    for node, missing in zip(nodes, ray.get(checks), strict=True):
        if missing:
            raise InputError(
                f"The node {node['NodeManagerHostname']} cannot see {Location.of(missing[0]).parent}. "
                "Put the data and --out on a disk that every node mounts at the same path, or on S3."
            )
