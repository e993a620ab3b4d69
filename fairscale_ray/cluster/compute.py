"""Building shards, embedding and running trials. Ray starts with the first of these that has work for it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, chain
from typing import TYPE_CHECKING

from fairscale_ray.cluster.driver import embed_here, layout_here, run_here
from fairscale_ray.cluster.resources import Layout, encoder_copies
from fairscale_ray.cluster.watching import Follower
from fairscale_ray.common.errors import Failure, RunError
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.storage import Location
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.feed.features import PLAIN
from fairscale_ray.feed.layout import with_receipts
from fairscale_ray.feed.shards import ShardJob, Shards, ensure_shards
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.models.devices import torch_threads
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
    from fairscale_ray.cluster.trainable import Work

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
        until_epoch: int | None = None,
    ) -> dict[PlannedModel, Failure]:
        """Train and score those that are unfinished. With `until_epoch`, those that have further to go pause there."""
        by_trial: dict[Location, list[PlannedModel]] = {}
        for model in models:
            if model.evaluation.missing() and not model.trial.is_paused_at(until_epoch):
                by_trial.setdefault(model.trial.folder, []).append(model)
        trials = list(by_trial.values())
        refuse_small_shares(first.candidate for first, *_ in trials if not first.trial.is_trained())
        fetch_for(
            (first.candidate for first, *_ in trials if first.trial.encoder or not first.trial.is_trained()),
            plan.work,
        )
        self._embed(plan, _evaluations(chain(*trials)))
        on_workers = [trial for trial in trials if needs_workers(_evaluations(trial))]
        failures = self._by_epochs(plan, on_workers, title, watch, until_epoch) if on_workers else {}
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
            self._build_shards(plan)
            passes = sum(each.passes for each in embeddings)
            if here := layout_here(plan, passes):
                parts = embed_here(encoder, embeddings, here)
            else:
                from fairscale_ray.cluster.embedding import embed

                settings, cluster = plan.study.train, self._connect(plan)
                alone = settings.model_copy(update={"workers": 1})
                layout = cluster.lay_out(alone, encoder_copies(passes), self._patience(plan))
                parts = embed(encoder, embeddings, layout, cluster, settings.autoscale)
            with self._terminal.progress(f"Embedding {passes:,} images", passes) as update:
                for done in accumulate(parts):
                    update(done)

    def _by_epochs(
        self, plan: Plan, trials: Trials, title: str, watch: Watch, until_epoch: int | None
    ) -> dict[PlannedModel, Failure]:
        evaluations = list(map(_evaluations, trials))
        if any(first.trial.encoder is None for first, *_ in trials):
            self._build_shards(plan)

        def curves(index: int, history: History) -> None:
            for model in trials[index]:
                watch(model, history)

        with self._terminal.progress(f"{title}, {len(trials)} trial(s)", len(trials)) as update:
            follower = Follower([first.trial for first, *_ in trials], update, curves)
            with follower.following():
                if here := layout_here(plan):
                    follower.running = list(range(len(trials)))
                    with torch_threads(here.cpus):  # as a worker would have, since results depend on it
                        failures = run_here(evaluations, lambda done: None, until_epoch)
                else:
                    from fairscale_ray.cluster.tuning import run_trials

                    work = self._for_tune(plan, evaluations, until_epoch)
                    failures = run_trials(work, follower, self._patience(plan))
        return _by_model(trials, failures)

    def _for_tune(
        self, plan: Plan, trials: Sequence[Sequence[Evaluation]], until_epoch: int | None
    ) -> "Work":
        from fairscale_ray.cluster.trainable import Work
        from fairscale_ray.cluster.tuning import serve

        cluster = self._connect(plan)
        layout = self._lay_out(plan, cluster)
        with_pixels = (each for each in chain(*trials) if each.trial.encoder is None)
        needed = {images.shards for each in with_pixels for images in each.targets.values()}
        self._served |= serve(needed - self._served.keys(), plan.shard_bytes, plan.study.feed, cluster)
        return Work(trials, self._served, layout, cluster, until_epoch)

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
            self._cluster = self.enter_context(
                connect(plan.work, [path for paths in present for path in paths[:1]])
            )
            if not all(each.converges for arm in plan.arms for each in arm.candidates):
                self._lay_out(plan, self._cluster)  # which may refuse, and should before any decoding
            else:
                self._cluster.await_any(self._patience(plan))
        return self._cluster

    def _build_shards(self, plan: Plan) -> None:
        """Once in a run, build the shards that are missing or damaged."""
        if self._shards_checked:
            return
        build = _build_in_threads
        if not layout_here(plan):
            from fairscale_ray.feed.ray_data import build_shards as build

            self._connect(plan)
        for name, sharded in plan.sharded.items():
            if not (jobs := sharded.unchecked()):
                continue
            images = sum(len(job.paths) for job in jobs)
            title = f"Preparing {images:,} images" + ("" if name == OWN else f" of {name}")
            with self._terminal.progress(title, images) as update:
                for done in accumulate(build(jobs, list(sharded.shards))):
                    update(done)
        self._shards_checked = True


def _build_in_threads(jobs: Sequence[ShardJob], preprocessings: Sequence[Preprocessing]) -> Iterator[int]:
    side_by_side(lambda job: ensure_shards(job, preprocessings), jobs)
    return (len(job.paths) for job in jobs)


def _evaluations(models: Iterable[PlannedModel]) -> list[Evaluation]:
    """Seeds that share a model share its evaluation."""
    return list(dict.fromkeys(model.evaluation for model in models))


def _by_model(trials: Trials, failures: Mapping[int, Failure]) -> dict[PlannedModel, Failure]:
    return {model: failure for index, failure in failures.items() for model in trials[index]}
