"""What each worker of a trial does: train unless that is done, then evaluate every arm."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import safetensors.torch
import torch

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.small_cells import enough
from fairscale_ray.common.versions import MODEL_LIBRARIES, versions
from fairscale_ray.feed.pipeline import pipeline
from fairscale_ray.feed.shards import Shards
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.models.backbones.base import Backbone
from fairscale_ray.models.backbones.registry import build_backbone, build_network
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.devices import on_device, tune_device, uses_bf16
from fairscale_ray.models.model import Model
from fairscale_ray.training.evaluation import Evaluator, Serve
from fairscale_ray.training.loop import Loop
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.routes import routing_attributes, split_by_route
from fairscale_ray.training.trial import HISTORY, Evaluation, History, Trial

SECONDS_BETWEEN_PROGRESS = 2.0
Report = Callable[[dict[str, float]], None]
"""Hears of each epoch."""


def run_trial(
    evaluations: Sequence[Evaluation],
    group: ProcessGroup,
    serve: Serve = lambda shards: shards,
    report: Report = lambda epoch: None,
) -> None:
    """`evaluations` share one trial."""
    trial = evaluations[0].trial
    tune_device(group.device)
    if group.broadcast(trial.is_trained()):
        model = Model.load(trial.folder, group.device)
    else:
        model = _train(trial, group, serve(trial.train.shards), report)
    for evaluation in evaluations:
        Evaluator(evaluation, _scorer(model.card, group), group, serve).run(model)


def _scorer(card: ModelCard, group: ProcessGroup) -> Scorer:
    return Scorer(pipeline(group.device, card.mean, card.std), uses_bf16(card.precision, group.device))


def _train(trial: Trial, group: ProcessGroup, shards: Shards, report: Report) -> Model:
    route_by = routing_attributes(trial.methods)
    routes = split_by_route(trial.train.rows, trial.validation.rows, route_by)
    if not routes:
        raise RunError(f"No training row has a {' and '.join(route_by)} to stratify by.")
    if group.is_leader:  # whatever is left there was made from weights that are lost
        for name in trial.folder.listing().keys() - {trial.checkpoints.name}:
            (trial.folder / name).remove()
    progress, networks = _Progress(trial, len(routes), group.is_leader, report), []
    for index, (train, validation) in enumerate(routes.values()):
        torch.manual_seed(trial.seed)
        backbone = _backbone(trial)
        card = _card(trial, backbone, tuple(routes), group)
        network = on_device(build_network(trial.model, backbone, len(card.labels)), group.device)
        loop = Loop(
            network=network,
            methods=[spec.build() for spec in trial.methods],
            train=train,
            validation=validation,
            shards=shards,
            scorer=_scorer(card, group),
            group=group,
            settings=trial.settings,
            seed=trial.seed,
            attribute=trial.attribute,
            task=trial.task,
        )
        progress.begin(train, validation)
        progress.end(loop.run(trial.checkpoints / f"{index}.pt", progress.observe))
        networks.append(network)
    model = Model(card, networks)
    if group.is_leader:
        model.save(trial.folder)
        (trial.folder / HISTORY).write_json(progress.history)
        trial.checkpoints.remove()
        trial.progress_file.remove()
    return model


def _backbone(trial: Trial) -> Backbone:
    backbone = build_backbone(trial.model, trial.preprocessing.shape, trial.preprocessing.channels)
    if trial.initial_weights:
        backbone.module.load_state_dict(safetensors.torch.load(trial.initial_weights.file.read_bytes()))
    return backbone


def _card(trial: Trial, backbone: Backbone, routes: tuple[str, ...], group: ProcessGroup) -> ModelCard:
    return ModelCard(
        labels=trial.train.rows.label_names,
        task=trial.task,
        network=trial.model.model_copy(update={"weights": None}),
        preprocessing=trial.preprocessing,
        brain_masks=trial.brain_masks,
        mean=backbone.mean,
        std=backbone.std,
        precision=trial.settings.precision,
        route_by=routing_attributes(trial.methods),
        routes=routes,
        provenance={
            "workers": group.size,
            "device": group.device.type,
            "curves by": trial.attribute,
            "versions": versions(MODEL_LIBRARIES),
        },
    )


@dataclass
class _Progress:
    """Tells the driver and Tune how far a trial is. The curves of its networks follow one another."""

    trial: Trial
    networks: int
    writes: bool
    report: Report
    history: History = field(default_factory=list)
    hidden: dict[str, float] = field(default_factory=dict)
    networks_done: int = 0
    epochs_reported: int = 0
    last_written: float = 0.0

    def begin(self, train: Rows, validation: Rows) -> None:
        """A history goes into the report and MLflow, so a loss that rests on too few patients is left out."""
        sources = {"train-loss": train, "loss": validation}
        self.hidden = {name: np.nan for name, rows in sources.items() if not enough(rows.count_patients())}

    def observe(self, epochs_done: float, latest: History) -> None:
        if self.writes and time.monotonic() - self.last_written > SECONDS_BETWEEN_PROGRESS:
            share = (self.networks_done + epochs_done / self.trial.settings.epochs) / self.networks
            self.trial.progress_file.write_json({"done": share, "history": self._with(latest)})
            self.last_written = time.monotonic()
        if (epochs := len(self.history) + len(latest)) > self.epochs_reported:
            self.epochs_reported = epochs
            self.report({**latest[-1], "epoch": epochs})

    def end(self, latest: History) -> None:
        self.history = self._with(latest)
        self.networks_done += 1

    def _with(self, latest: History) -> History:
        return [*self.history, *(epoch | self.hidden for epoch in latest)]
