"""Running each rehearsal on every node, in processes that may crash or hang without harm."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ray
import torch

from fairscale_ray.cluster.connecting import Cluster, on_node, working_nodes
from fairscale_ray.cluster.resources import HEAD_NODE, Layout
from fairscale_ray.common.errors import explain_failure
from fairscale_ray.common.storage import Location
from fairscale_ray.training import rehearsal
from fairscale_ray.training.process_group import ProcessGroup

SECONDS_ALLOWED = 180
MOST_CPU_WORKERS = 16
_MENDS = {
    "storage": "Put the data and --out on a disk that every node mounts at the same path, or on S3 with a role "
    "that may list, read and write there.",
    "feed": "On a GPU this needs NVIDIA's driver 580 or later and a C compiler, for Triton. Reinstall with "
    "constraints.txt.",
    "convolution": "If the error names cuDNN or cuBLAS, another copy comes before torch's own: take CUDA's folders "
    "out of LD_LIBRARY_PATH, and start Ray again.",
    "all-reduce": "Let the nodes reach each other on every port, and give them a large /dev/shm. With several "
    "network interfaces, set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME.",
}


class Outcome(NamedTuple):
    node: str
    check: str
    passed: bool
    measured: str
    """Or what went wrong."""
    mend: str = ""


def check_nodes(
    cluster: Cluster, layout: Layout, shared: Location, data: Sequence[Location]
) -> Iterator[Outcome]:
    """`shared` is an empty folder where results would go. The checks run in turn, so that none slows another."""
    gpus = int(bool(layout.gpus))
    nodes = [node for node in working_nodes() if node["Resources"].get("GPU", 0) >= gpus]
    names = [f"{node['NodeManagerHostname']} ({node['NodeID'][:6]})" for node in nodes]
    device, marker, is_shared = torch.device("cuda:0" if gpus else "cpu"), shared / "marker", True
    marker.write_text("from the driver")
    checks: dict[str, Callable[[str], Callable[[], str]]] = {
        "storage": lambda node: partial(rehearsal.storage, marker, shared / node, data),
        "feed": lambda _: partial(rehearsal.feed, device),
        "convolution": lambda _: partial(rehearsal.convolution, device),
    }
    for check, for_node in checks.items():
        needs = {"num_cpus": 0} if check == "storage" else {"num_cpus": 1, "num_gpus": gpus}
        running = [
            _call.options(**needs, **on_node(node["NodeID"])).remote(for_node(node["NodeID"]))
            for node in nodes
        ]
        deadline = time.monotonic() + SECONDS_ALLOWED
        outcomes = [_outcome(name, check, task, deadline) for name, task in zip(names, running, strict=True)]
        is_shared &= check != "storage" or all(each.passed for each in outcomes)
        yield from outcomes
    workers = Layout(1, 1, gpus, 1).places(cluster.nodes())
    workers = workers if gpus else min(workers, max(2, len(nodes)), MOST_CPU_WORKERS)
    if workers > 1 and not is_shared:
        yield Outcome("all", "all-reduce", False, "Not tried.", "Mend the storage first.")
    elif workers > 1:
        among = cluster if cluster.private else replace(cluster, scratch=shared)
        meeting = partial(_all_reduce, Layout(workers, 1, gpus, 1), among)
        task = _call.options(num_cpus=0, resources={HEAD_NODE: 0.001}).remote(meeting)
        yield _outcome("all", "all-reduce", task, time.monotonic() + SECONDS_ALLOWED)


@ray.remote(max_retries=0, max_calls=0)
def _call(work: Callable[[], str]) -> str:
    return work()


def _all_reduce(layout: Layout, cluster: Cluster) -> str:
    """Through Ray Train, as a trial would."""
    from fairscale_ray.cluster.ddp import train_with_ddp

    result = cluster.scratch / "all-reduce.json"

    def each_worker(group: ProcessGroup, report: Any) -> None:
        measured = rehearsal.all_reduce(group)
        if group.is_leader:
            result.write_json(measured)

    train_with_ddp(each_worker, layout, cluster, rehearsing=True)
    return result.read_json()


def _outcome(node: str, check: str, task: ray.ObjectRef, deadline: float) -> Outcome:
    try:
        return Outcome(node, check, True, ray.get(task, timeout=max(1, deadline - time.monotonic())))
    except ray.exceptions.GetTimeoutError:
        ray.cancel(task, force=True)
        cause = f"No answer in {SECONDS_ALLOWED} s. Is another job using the cluster?"
    except ray.exceptions.RayTaskError as error:
        cause = explain_failure(error.cause).removeprefix("RunError: ")
    except ray.exceptions.RayError:
        cause = "Its process crashed."
    return Outcome(node, check, False, cause, _MENDS[check])
