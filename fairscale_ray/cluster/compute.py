"""Building shards, embedding and running trials. Ray starts with the first of these that has work for it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, chain
from typing import TYPE_CHECKING

from fairscale_ray.cluster.driver import run_here
from fairscale_ray.cluster.resources import Layout, encoder_copies
from fairscale_ray.common.errors import Failure, RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.feed.features import PLAIN
from fairscale_ray.feed.layout import with_receipts
from fairscale_ray.feed.shards import Shards
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.given_features import store_given_features
from fairscale_ray.planning.initial_weights import draw_encoder, fetch_for
from fairscale_ray.planning.plan import Plan, PlannedModel, count_trials
from fairscale_ray.planning.preparing import Sharded
from fairscale_ray.planning.workers import refuse_small_shares
from fairscale_ray.training.embedding import for_encoder
from fairscale_ray.training.encoder import Encoder
from fairscale_ray.training.trial import Evaluation, History
from fairscale_ray.training.worker import needs_workers

if TYPE_CHECKING:
    from fairscale_ray.cluster.connecting import Cluster, Patience

Watch = Callable[[PlannedModel, History], None]
"""Follows a model's curves while it trains."""
Trials = Sequence[Sequence[PlannedModel]]
"""The models that share each trial."""


class Compute(ExitStack):
    """A context that holds the connection to Ray, and the shards that it keeps in memory."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal
        self._cluster: Cluster | None = None
        self._layout: Layout | None = None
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
        trials = list(by_trial.values())
        refuse_small_shares(first.candidate for first, *_ in trials if not first.trial.is_trained())
        fetch_for(
            (first.candidate for first, *_ in trials if first.trial.encoder or not first.trial.is_trained()),
            plan.work,
        )
        self._embed(plan, _evaluations(chain(*trials)))
        on_workers = [trial for trial in trials if needs_workers(_evaluations(trial))]
        failures = self._tune(plan, on_workers, title, watch, stop_early) if on_workers else {}
        unfinished = [trial for trial in trials if any(each.missing() for each in _evaluations(trial))]
        here = [
            trial
            for trial in unfinished
            if trial[0] not in failures and not needs_workers(_evaluations(trial))
        ]
        if here:
            with self._terminal.progress(
                f"Fitting on cached features, {len(here)} trial(s)", len(here)
            ) as update:
                failures |= _by_model(here, run_here(list(map(_evaluations, here)), update))
        return failures

    def _embed(self, plan: Plan, evaluations: Iterable[Evaluation]) -> None:
        """Give each frozen encoder's store all that these need."""
        by_encoder: dict[Encoder, list[Evaluation]] = {}
        for evaluation in evaluations:
            if evaluation.trial.encoder:
                by_encoder.setdefault(evaluation.trial.encoder, []).append(evaluation)
        for encoder, users in by_encoder.items():
            if encoder.weights is None:
                store_given_features(plan, encoder.store(PLAIN))
                continue
            draw_encoder(encoder)
            if not (embeddings := for_encoder(users)):
                continue
            from fairscale_ray.cluster.embedding import embed

            self._build_shards(plan)
            settings, passes = plan.study.train, sum(each.passes for each in embeddings)
            cluster = self._connect(plan)
            alone = settings.model_copy(update={"workers": 1})
            layout = cluster.lay_out(alone, encoder_copies(passes), self._patience(plan))
            with self._terminal.progress(f"Embedding {passes:,} images", passes) as update:
                for done in accumulate(embed(encoder, embeddings, layout, cluster, settings.autoscale)):
                    update(done)

    def _tune(
        self, plan: Plan, trials: Trials, title: str, watch: Watch, stop_early: bool
    ) -> dict[PlannedModel, Failure]:
        from fairscale_ray.cluster.trainable import Work
        from fairscale_ray.cluster.tuning import run_trials, serve

        cluster, evaluations = self._connect(plan), list(map(_evaluations, trials))
        layout = self._lay_out(plan, cluster)
        with_pixels = (each for each in chain(*evaluations) if each.trial.encoder is None)
        if needed := {images.shards for each in with_pixels for images in each.targets.values()}:
            self._build_shards(plan)
        size = sum(each.bytes for each in plan.sharded.values())
        self._served |= serve(needed - self._served.keys(), size, plan.study.feed, cluster)
        shares = [0.0] * len(trials)
        with self._terminal.progress(f"{title}, {len(trials)} trial(s)", len(trials)) as update:

            def follow(index: int, share: float, history: History) -> None:
                shares[index] = share
                update(sum(shares))
                for model in trials[index]:
                    watch(model, history)

            work = Work(evaluations, self._served, layout, cluster, stop_early)
            return _by_model(trials, run_trials(work, follow, self._patience(plan)))

    def _lay_out(self, plan: Plan, cluster: "Cluster") -> Layout:
        if self._layout is None:
            trials = count_trials(plan.study, plan.arms)
            self._layout = cluster.lay_out(plan.study.train, trials, self._patience(plan))
            self._terminal.say(f"Trials: {self._layout}")
        return self._layout

    def _patience(self, plan: Plan) -> "Patience":
        from fairscale_ray.cluster.connecting import Patience

        return Patience(self._terminal.say, plan.study.train.wait_minutes)

    def _connect(self, plan: Plan) -> "Cluster":
        from fairscale_ray.cluster.connecting import connect

        if self._cluster is None:
            present = (cohort.rows["path"][cohort.has_file] for cohort in plan.cohorts.values())
            # Train frees the workers of a trial that was stopped early only if it can ask the dashboard about it.
            dashboard = plan.study.train.workers > 1 and any(arm.stop_early for arm in plan.arms)
            self._cluster = self.enter_context(
                connect(plan.work, [path for paths in present for path in paths[:1]], dashboard)
            )
            if not all(each.converges for arm in plan.arms for each in arm.candidates):
                self._lay_out(plan, self._cluster)  # which may refuse, and should before any decoding
            else:
                self._cluster.await_any(self._patience(plan))
        return self._cluster

    def _build_shards(self, plan: Plan) -> None:
        """Once in a run, build the shards that are missing or damaged."""
        from fairscale_ray.feed.ray_data import build_shards

        if self._shards_checked:
            return
        self._connect(plan)
        for name, sharded in plan.sharded.items():
            if not (jobs := sharded.unchecked()):
                continue
            images = sum(len(job.paths) for job in jobs)
            title = f"Preparing {images:,} images" + ("" if name == OWN else f" of {name}")
            with self._terminal.progress(title, images) as update:
                for done in accumulate(build_shards(jobs, list(sharded.shards))):
                    update(done)
        self._shards_checked = True


def _evaluations(models: Iterable[PlannedModel]) -> list[Evaluation]:
    """Seeds that share a model share its evaluation."""
    return list(dict.fromkeys(model.evaluation for model in models))


def _by_model(trials: Trials, failures: Mapping[int, Failure]) -> dict[PlannedModel, Failure]:
    return {model: failure for index, failure in failures.items() for model in trials[index]}
