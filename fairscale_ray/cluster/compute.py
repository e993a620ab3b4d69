"""The two jobs that need Ray: building shards and running trials. Ray starts with the first that has work to do."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import accumulate, chain
from typing import TYPE_CHECKING

from fairscale_ray.cluster.resources import Layout, lay_out
from fairscale_ray.common.errors import Failure, RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.feed.layout import with_receipts
from fairscale_ray.feed.shards import Shards
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.initial_weights import fetch_for
from fairscale_ray.planning.plan import Plan, PlannedModel, count_trials
from fairscale_ray.planning.preparing import Sharded
from fairscale_ray.training.trial import History

if TYPE_CHECKING:
    from fairscale_ray.cluster.connecting import Cluster

Watch = Callable[[PlannedModel, History], None]
"""Follows a model's curves while it trains."""


class Compute(ExitStack):
    """A context that holds the connection to Ray, and the shards that it keeps in memory."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal
        self._connection: tuple[Cluster, Layout] | None = None
        self._served: dict[Shards, Shards] = {}
        self._shards_checked = False

    def decode(self, plan: Plan) -> Sharded:
        """The plan's cohorts with all their shards built."""
        self._build_shards(plan)
        sharded = {name: with_receipts(each) for name, each in plan.sharded.items()}
        if not all(each.decoded for each in sharded.values()):
            raise RunError(f"Shards that the workers wrote are not in {plan.work}. Is that folder shared?")
        return sharded

    def train(
        self,
        plan: Plan,
        models: Iterable[PlannedModel],
        title: str,
        watch: Watch = lambda model, history: None,
        stop_early: bool = False,
    ) -> dict[PlannedModel, Failure]:
        """Train and score those that are unfinished. With `stop_early` some may be left so, without failing."""
        by_trial: dict[Location, list[PlannedModel]] = {}
        for model in models:
            if model.evaluation.missing():
                by_trial.setdefault(model.trial.folder, []).append(model)
        if not (trials := list(by_trial.values())):
            return {}
        from fairscale_ray.cluster.trainable import Work
        from fairscale_ray.cluster.tuning import run_trials, serve

        fetch_for((first.candidate for first, *_ in trials if not first.trial.is_trained()), plan.work)
        self._build_shards(plan)
        cluster, layout = self._connect(plan)
        evaluations = [[model.evaluation for model in trial] for trial in trials]
        needed = {images.shards for each in chain(*evaluations) for images in each.targets.values()}
        size = sum(each.bytes for each in plan.sharded.values())
        self._served |= serve(needed - self._served.keys(), size, plan.study.feed, cluster)
        shares = [0.0] * len(trials)
        with self._terminal.progress(f"{title}, {len(trials)} trial(s)", len(trials)) as update:

            def follow(index: int, share: float, history: History) -> None:
                shares[index] = share
                update(sum(shares))
                for model in trials[index]:
                    watch(model, history)

            failures = run_trials(Work(evaluations, self._served, layout, cluster, stop_early), follow)
        return {model: failure for index, failure in failures.items() for model in trials[index]}

    def _connect(self, plan: Plan) -> "tuple[Cluster, Layout]":
        from fairscale_ray.cluster.connecting import connect

        if self._connection is None:
            present = (cohort.rows["path"][cohort.rows["stamp"].notna()] for cohort in plan.cohorts.values())
            # Train frees the workers of a trial that was stopped early only if it can ask the dashboard about it.
            dashboard = plan.study.train.workers > 1 and any(arm.stop_early for arm in plan.arms)
            cluster = self.enter_context(
                connect(plan.work, [path for paths in present for path in paths[:1]], dashboard)
            )
            layout = lay_out(plan.study.train, cluster.nodes(), count_trials(plan.study, plan.arms))
            self._terminal.say(f"Trials: {layout}")
            self._connection = cluster, layout
        return self._connection

    def _build_shards(self, plan: Plan) -> None:
        """Once in a run, read every shard through, and build those that are missing or damaged."""
        from fairscale_ray.feed.ray_data import build_shards

        if self._shards_checked:
            return
        self._connect(plan)
        for name, sharded in plan.sharded.items():
            images = len(sharded.listed.rows)
            title = f"Preparing {images:,} images" + ("" if name == OWN else f" of {name}")
            with self._terminal.progress(title, images) as update:
                for done in accumulate(build_shards(sharded.jobs, list(sharded.shards))):
                    update(done)
        self._shards_checked = True
