"""Training a trial's networks, one per route, and saving them as its model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import safetensors.torch
import torch
from torch import nn

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.versions import MODEL_LIBRARIES, versions
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.methods.base import FirstStage, Method
from fairscale_ray.models.backbones.base import Backbone
from fairscale_ray.models.backbones.registry import build_backbone, build_network
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.devices import on_device
from fairscale_ray.models.model import Model, pack_weights, unpack_weights
from fairscale_ray.models.network import Network
from fairscale_ray.training.cached import Memory, TrialFeatures, read_only
from fairscale_ray.training.converged import fit_head
from fairscale_ray.training.feeds import FeatureFeed, Feed, PixelFeed
from fairscale_ray.training.loop import Loop, Paused
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.progress import Progress
from fairscale_ray.training.routes import split_by_route
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.trial import HISTORY, SECONDS, Trial

Serve = Callable[[Shards], Shards]
"""Says where shards come from."""


@dataclass
class Trainer:
    """A frozen trial's networks begin at its cached features, and so does what is saved of them."""

    trial: Trial
    group: ProcessGroup
    serve: Serve
    memory: Memory

    def train(self, until_epoch: int | None = None) -> Model | None:
        """None if it has paused."""
        trial, is_leader = self.trial, self.group.is_leader
        began = time.monotonic()
        routes = split_by_route(trial.train.rows, trial.validation.rows, trial.route_by)
        if not routes:
            raise RunError(f"No training row has a {' and '.join(trial.route_by)} to stratify by.")
        if is_leader:  # whatever is left there was made from weights that are lost
            for name in trial.folder.listing().keys() - {trial.checkpoints.name}:
                (trial.folder / name).remove()
        progress, networks, ridges = Progress(trial, len(routes), is_leader), [], []
        for index, (train, validation) in enumerate(routes.values()):
            progress.begin(train, validation)
            if trial.converges:
                network = self._new_network()
                network.head, ridge, history = fit_head(
                    self._features, train, validation, trial.settings.ridge
                )
                ridges.append(ridge)
            else:
                loop = self._loop(
                    self._prepared_methods(index, train, validation), train, validation, trial.settings
                )
                try:
                    history = loop.run(trial.checkpoints / f"{index}.pt", progress.observe, until_epoch)
                except Paused:
                    progress.pause()
                    return None
                network = loop.network
            progress.end(history)
            networks.append(network)
        model = Model(self._card(tuple(routes), ridges), networks)
        progress.finish()
        if is_leader:
            (trial.folder / SECONDS).write_json(time.monotonic() - began)
            model.save(trial.folder)
            (trial.folder / HISTORY).write_json(progress.history)
            trial.checkpoints.remove()
            trial.progress_file.remove()
        return model

    @cached_property
    def _features(self) -> TrialFeatures:
        return TrialFeatures(self.trial, self.memory)

    def _new_network(self) -> Network:
        trial = self.trial
        torch.manual_seed(trial.seed or 0)
        if trial.encoder:
            width = self._features.read(trial.validation).shape[1]
            self.backbone = Backbone(nn.Identity(), width, *trial.encoder.normalisation)
        else:
            self.backbone = build_backbone(
                trial.model, trial.preprocessing.shape, trial.preprocessing.channels
            )
            if trial.initial_weights:
                self.backbone.module.load_state_dict(unpack_weights(trial.initial_weights.file))
        network = build_network(trial.model, self.backbone, len(trial.train.rows.label_names))
        return on_device(network, self.group.device)

    def _loop(
        self, methods: Sequence[Method], train: Rows, validation: Rows, settings: TrainSettings
    ) -> Loop:
        trial, group, network = self.trial, self.group, self._new_network()
        feed: Feed = FeatureFeed(self._features, group.device)
        if trial.encoder is None:
            scorer = Scorer.of(group.device, self.backbone.mean, self.backbone.std, settings.precision)
            feed = PixelFeed(self.serve(trial.train.shards), scorer, trial.distortions, group)
        return Loop(
            network,
            methods,
            train,
            validation,
            feed,
            group,
            settings,
            trial.seed or 0,
            trial.attribute,
            trial.task,
        )

    def _prepared_methods(self, route: int, train: Rows, validation: Rows) -> list[Method]:
        """Those with a second stage have seen the first. Its weights are kept, so a resumed trial sees the same."""
        trial, group = self.trial, self.group
        methods = [spec.build() for spec in trial.methods]
        if not (later := [method for method in methods if method.overrides("second_stage")]):
            return methods
        others = [spec.build() for spec in trial.methods if not spec.kind.overrides("second_stage")]
        epochs = max(getattr(method, "first_epochs", trial.settings.epochs) for method in later)
        loop = self._loop(others, train, validation, trial.settings.model_copy(update={"epochs": epochs}))
        file = trial.checkpoints / f"first-{route}.safetensors"
        if saved := group.broadcast(file.read_bytes() if group.is_leader and is_whole(file) else None):
            loop.network.load_state_dict(safetensors.torch.load(saved))
        else:
            loop.run(trial.checkpoints / f"first-{route}.pt", lambda *_: None)
            if group.is_leader:
                file.write_bytes(pack_weights(loop.network))
        outputs = partial(loop.feed.outputs, loop.network, train)
        first = FirstStage(
            train, train.log_odds(outputs().numpy()), lambda: read_only(outputs(features=True).numpy())
        )
        for method in later:
            method.second_stage(first)
        return methods

    def _card(self, routes: tuple[str, ...], ridges: list[float]) -> ModelCard:
        trial = self.trial
        return ModelCard(
            labels=trial.train.rows.label_names,
            task=trial.task,
            network=trial.model.model_copy(update={"weights": None}),
            encoder=trial.encoder.name if trial.encoder else None,
            preprocessing=trial.preprocessing,
            brain_masks=trial.brain_masks,
            mean=self.backbone.mean,
            std=self.backbone.std,
            precision=trial.settings.precision,
            route_by=trial.route_by,
            routes=routes,
            provenance={
                "workers": self.group.size,
                "device": self.group.device.type,
                "curves by": trial.attribute,
                "versions": versions(MODEL_LIBRARIES),
                **({"ridge": ridges} if ridges else {}),
            },
        )
