"""Running the unfinished trials with Ray Tune."""

import time
import uuid
from collections.abc import Iterable
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from fairscale_ray.cluster.connecting import Cluster, Patience
from fairscale_ray.cluster.resources import HEAD_NODE
from fairscale_ray.cluster.trainable import Work, many_workers, one_worker
from fairscale_ray.cluster.watching import Follower
from fairscale_ray.common.errors import Failure, explain_failure
from fairscale_ray.feed.ray_data import ResidentShards, StreamedShards
from fairscale_ray.feed.settings import FeedSettings
from fairscale_ray.feed.shards import Shards

RETRIES = 3


def serve(
    needed: Iterable[Shards], size: int, settings: FeedSettings, cluster: Cluster
) -> dict[Shards, Shards]:
    """Every node that trains ends up with a copy of resident shards, so they must fit the smallest."""
    room = min((node.get("object_store_memory", 0) for node in cluster.nodes() if node.get("CPU")), default=0)
    resident = settings.mode == "materialise" or (settings.mode == "auto" and size <= room / 2)
    return {
        shards: ResidentShards.of(shards) if resident else StreamedShards(**vars(shards)) for shards in needed
    }


class _Steps(tune.Callback):
    def __init__(self, work: Work, follower: Follower, patience: Patience) -> None:
        self.work, self.follower, self.patience = work, follower, patience
        self.looked = time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self.follower.running = [each.config["trial"] for each in trials if each.status == TuneTrial.RUNNING]
        self.follower.ended = [each.config["trial"] for each in trials if each.is_finished()]
        if time.monotonic() - self.looked > 1:
            self.looked = time.monotonic()
            self.patience.has_room(self.work.layout, self.work.cluster.nodes())


def run_trials(work: Work, follower: Follower, patience: Patience) -> dict[int, Failure]:
    """Returns why each failed trial failed."""
    layout = work.layout
    direct = layout.workers == 1
    # Train reserves a DDP trial's workers itself; the trial only waits for them, on the node that lasts.
    resources: dict[str, float] = layout.per_worker if direct else {HEAD_NODE: 0.001}
    trainable = tune.with_parameters(one_worker if direct else many_workers, work=work)
    tuner = tune.Tuner(
        tune.with_resources(trainable, resources),
        param_space={"trial": tune.grid_search(range(len(work.trials)))},
        tune_config=tune.TuneConfig(max_concurrent_trials=layout.concurrent, reuse_actors=True),
        run_config=tune.RunConfig(
            name=f"tune-{uuid.uuid4().hex}",
            storage_path=work.cluster.scratch.path,
            storage_filesystem=work.cluster.scratch.filesystem,
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            callbacks=[_Steps(work, follower, patience)],
            verbose=0,
        ),
    )
    results = tuner.fit()
    failures = {}
    for position in range(len(results)):
        result = results[position]
        index, last = (result.config or {})["trial"], result.metrics or {}
        if result.error:
            failures[index] = Failure(explain_failure(result.error), diverged=False)
        elif "failure" in last:
            failures[index] = Failure(last["failure"], last["diverged"])
    return failures
