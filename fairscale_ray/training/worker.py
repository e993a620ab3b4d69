"""What each worker of a trial does: train unless that is done, then finish every arm."""

import time
from collections.abc import Callable, Sequence
from importlib.metadata import version

import numpy as np
import safetensors.torch
import torch

from fairscale_ray import __version__
from fairscale_ray.errors import RunError
from fairscale_ray.feed.pipeline import pipeline
from fairscale_ray.feed.shards import Shards
from fairscale_ray.small_cells import enough
from fairscale_ray.training.backbones import build_backbone, build_network
from fairscale_ray.training.card import ModelCard
from fairscale_ray.training.finishing import finish_arm
from fairscale_ray.training.loop import History, Loop
from fairscale_ray.training.model import CARD, WEIGHTS, Model
from fairscale_ray.training.network import Network
from fairscale_ray.training.routes import routing_attributes, split_by_route
from fairscale_ray.training.scoring import Scorer
from fairscale_ray.training.step import place, tune_device, uses_bf16
from fairscale_ray.training.team import Team
from fairscale_ray.training.trial import Finish, Trial

SECONDS_BETWEEN_PROGRESS = 2.0


def run_trial(
    finishes: Sequence[Finish],
    team: Team,
    serve: Callable[[Shards], Shards] = lambda shards: shards,
    report: Callable[[dict[str, float]], None] = lambda entry: None,
) -> None:
    """`finishes` share one trial. `serve` says where shards come from; `report` hears of each epoch."""
    trial = finishes[0].trial
    tune_device(team.device)
    if team.leaders(trial.history_file.exists()):
        model = Model.load(trial.folder, team.device)
    else:
        model = _train(trial, team, serve(trial.train.shards), report)
    for finish in finishes:
        finish_arm(finish, model, _scorer(trial, team, model.card), serve)


def _scorer(trial: Trial, team: Team, card: ModelCard) -> Scorer:
    feed = pipeline(team.device, card.mean, card.std)
    return Scorer(team, feed, uses_bf16(trial.settings.precision, team.device))


def _train(trial: Trial, team: Team, shards: Shards, report: Callable[[dict[str, float]], None]) -> Model:
    train, validation = trial.train.rows, trial.validation.rows
    route_by = routing_attributes(trial.parts)
    routes = split_by_route(train, validation, route_by)
    if not routes:
        raise RunError(f"No training row has a {' and '.join(route_by)} to stratify by.")
    networks, history = list[Network](), History()
    last_written, last_reported = 0.0, 0

    def observe(epochs_done: float, latest: History) -> None:
        nonlocal last_written, last_reported
        if team.leads and time.monotonic() - last_written > SECONDS_BETWEEN_PROGRESS:
            share = (len(networks) + epochs_done / trial.settings.epochs) / len(routes)
            trial.progress_file.write_json({"done": share, "history": history + _shareable(latest, loop)})
            last_written = time.monotonic()
        if len(history) + len(latest) > last_reported:
            last_reported = len(history) + len(latest)
            report({**latest[-1], "epoch": last_reported})

    for own_train, own_validation in routes.values():
        torch.manual_seed(trial.seed)
        backbone = build_backbone(trial.model, trial.view.shape)
        if trial.start:
            backbone.module.load_state_dict(safetensors.torch.load(trial.start.file.read_bytes()))
        network = build_network(trial.model, backbone, len(train.label_names))
        card = ModelCard(
            labels=train.label_names,
            exclusive=trial.exclusive,
            network=trial.model.model_copy(update={"weights": None}),
            preprocessing=trial.view,
            brain_masks=trial.brain_masks,
            mean=backbone.mean,
            std=backbone.std,
            precision=trial.settings.precision,
            route_by=route_by,
            routes=tuple(routes),
            provenance={"workers": team.size, "device": team.device.type, "versions": _versions()},
        )
        loop = Loop(
            place(network, team.device),
            [part.build() for part in trial.parts],
            own_train,
            own_validation if enough(own_validation.count_patients()) else validation,
            shards,
            _scorer(trial, team, card),
            trial.settings,
            trial.seed,
            trial.attribute,
            trial.exclusive,
        )
        history += _shareable(loop.run(trial.folder / "checkpoints" / f"{len(networks)}.pt", observe), loop)
        networks.append(network)
    model = Model(card, networks)
    if team.leads:
        (trial.folder / WEIGHTS).write_bytes(model.weights())
        (trial.folder / CARD).write_json(card.model_dump())
        trial.history_file.write_json(history)
        (trial.folder / "checkpoints").remove()
    return model


def _shareable(history: History, loop: Loop) -> History:
    """A history goes into the report and MLflow, so a loss that rests on too few patients is left out."""
    sources = {"train-loss": loop.train, "loss": loop.validation}
    hidden = {name: np.nan for name, rows in sources.items() if not enough(rows.count_patients())}
    return [epoch | hidden for epoch in history]


def _versions() -> dict[str, str]:
    return {"fairscale-ray": __version__} | {
        name: version(name) for name in ("torch", "timm", "numpy", "numba")
    }
