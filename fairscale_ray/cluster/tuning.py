"""Running the unfinished trials with Ray Tune."""

import time
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler

from fairscale_ray.cluster.connecting import Cluster
from fairscale_ray.cluster.ray_internals import HEAD_NODE
from fairscale_ray.cluster.trainable import Work, many_workers, one_worker
from fairscale_ray.common.errors import Failure, RunError, explain_failure
from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.feed.ray_data import ResidentShards, StreamedShards
from fairscale_ray.feed.settings import FeedSettings
from fairscale_ray.feed.shards import Shards
from fairscale_ray.training.trial import History

RETRIES = 3
SECONDS_WITHOUT_ROOM = 600
Watch = Callable[[int, float, History], None]


def serve(
    needed: Iterable[Shards], size: int, settings: FeedSettings, cluster: Cluster
) -> dict[Shards, Shards]:
    """Every node that trains ends up with a copy of resident shards, so they must fit the smallest."""
    room = min((node.get("object_store_memory", 0) for node in cluster.nodes() if node.get("CPU")), default=0)
    resident = settings.mode == "materialise" or (settings.mode == "auto" and size <= room / 2)
    return {
        shards: ResidentShards.of(shards) if resident else StreamedShards(**vars(shards)) for shards in needed
    }


class _Watcher(tune.Callback):
    def __init__(self, work: Work, watch: Watch, may_grow: bool) -> None:
        self.work, self.watch, self.may_grow = work, watch, may_grow
        self.looked = self.had_room = time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if (now := time.monotonic()) - self.looked < 1:
            return
        self.looked, layout = now, self.work.layout
        for index in (trial.config["trial"] for trial in trials if trial.status == TuneTrial.RUNNING):
            if progress := whole_json(self.work.trials[index][0].trial.progress_file):
                self.watch(index, 0.95 * progress["done"], progress["history"])
        if self.may_grow or layout.places(self.work.cluster.nodes()) >= layout.workers:
            self.had_room = now
        elif now - self.had_room > SECONDS_WITHOUT_ROOM:
            raise RunError(
                "The cluster has lost the room for a trial. Add nodes and run the same command again."
            )

    def on_trial_complete(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        self.watch(trial.config["trial"], 1.0, [])

    on_trial_error = on_trial_complete


def run_trials(work: Work, watch: Watch) -> dict[int, Failure]:
    """Returns why each failed trial failed. `watch` gets a trial's index, share done and history."""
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
    results = tune.Tuner(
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
            callbacks=[_Watcher(work, watch, settings.autoscale)],
            verbose=0,
        ),
    ).fit()
    failures = {}
    for position in range(len(results)):
        result = results[position]
        index, last = (result.config or {})["trial"], result.metrics or {}
        if result.error:
            failures[index] = Failure(explain_failure(result.error), diverged=False)
        elif "failure" in last:
            failures[index] = Failure(last["failure"], last["diverged"])
    return failures
