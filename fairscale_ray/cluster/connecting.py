"""Joining the cluster that the user gave, or starting a private Ray on this machine."""

import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil
import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fairscale_ray.cluster.ray_internals import local_cpus, loopback_only
from fairscale_ray.cluster.resources import Node
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.quiet import environment, local_ray_environment
from fairscale_ray.common.storage import Location

TUNE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # our own checkpoints make Ctrl-C safe at any moment
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1024",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass(frozen=True)
class Cluster:
    scratch: Location  # for Ray's own files; every node can reach it
    private: bool  # started by us, on this machine

    def nodes(self) -> list[Node]:
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def has_cluster() -> bool:
    return ray.is_initialized() or bool(os.environ.get("RAY_ADDRESS"))


@contextmanager
def connect(
    work: Location | None, must_see: Sequence[str] = (), dashboard: bool = False
) -> Iterator[Cluster]:
    """A given cluster keeps its own network settings; a private one listens on loopback only."""
    with ExitStack() as stack:
        stack.enter_context(environment(TUNE))
        scratch = Location.of(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        if private := not has_cluster():
            stack.enter_context(environment(stack.enter_context(local_ray_environment())))
            stack.enter_context(loopback_only())
            stack.callback(ray.shutdown)
            ray.init("local", include_dashboard=dashboard)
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
        yield Cluster(scratch, private)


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

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    checks = [
        unseen.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)).remote()
        for node in nodes
    ]
    for node, missing in zip(nodes, ray.get(checks), strict=True):
        if missing:
            raise InputError(
                f"The node {node['NodeManagerHostname']} cannot see {Location.of(missing[0]).parent}. "
                "Put the data and --out on a disk that every node mounts at the same path, or on S3."
            )
