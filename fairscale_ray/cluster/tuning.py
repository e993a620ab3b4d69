"""Running the unfinished trials with Ray Tune."""

import uuid
from collections.abc import Iterable

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from fairscale_ray.cluster.connecting import Cluster, Patience
from fairscale_ray.cluster.resources import HEAD_NODE
from fairscale_ray.cluster.trainable import Work, many_workers, one_worker
from fairscale_ray.cluster.watching import Watch, Watcher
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


def run_trials(work: Work, watch: Watch, patience: Patience) -> dict[int, Failure]:
    """Returns why each failed trial failed."""
    layout, settings = work.layout, work.trials[0][0].trial.settings
    scheduler = None
    if work.report_epochs:
        epochs = max(evaluations[0].trial.settings.epochs for evaluations in work.trials)
        mode = "min" if settings.monitor == "loss" else "max"
        scheduler = ASHAScheduler(
            time_attr="epoch",
            metric=settings.monitor,
            mode=mode,
            max_t=1000 * epochs,  # never reached: a trial ends itself, after scoring
            grace_period=max(1, epochs // 4),
            reduction_factor=2,
        )
    direct = layout.workers == 1
    # Train reserves a DDP trial's workers itself; the trial only waits for them, on the node that lasts.
    resources: dict[str, float] = layout.per_worker if direct else {HEAD_NODE: 0.001}
    trainable = tune.with_parameters(one_worker if direct else many_workers, work=work)
    watcher = Watcher(work, watch, patience)
    tuner = tune.Tuner(
        tune.with_resources(trainable, resources),
        param_space={"trial": tune.grid_search(range(len(work.trials)))},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=layout.concurrent, reuse_actors=direct or not scheduler, scheduler=scheduler
        ),
        run_config=tune.RunConfig(
            name=f"tune-{uuid.uuid4().hex}",
            storage_path=work.cluster.scratch.path,
            storage_filesystem=work.cluster.scratch.filesystem,
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            callbacks=[watcher],
            verbose=0,
        ),
    )
    with watcher.watching():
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
