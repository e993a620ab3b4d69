"""What each worker of a trial does: train unless that is done, embed what its arms need, then evaluate them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.threads import one_blas_thread
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.models.devices import tune_device
from fairscale_ray.models.model import Model, read_card
from fairscale_ray.training.cached import Memory
from fairscale_ray.training.embedding import for_own_networks
from fairscale_ray.training.evaluation import Evaluator
from fairscale_ray.training.fitting import Serve, Trainer
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.trial import Evaluation


def run_trial(
    evaluations: Sequence[Evaluation],
    group: ProcessGroup,
    serve: Serve = lambda shards: shards,
    until_epoch: int | None = None,
    memory: Memory | None = None,
) -> None:
    """`evaluations` share one trial. A frozen backbone's features must be there already.

    Evaluating needs neither pixels nor collectives, so several workers leave it to a later call with one. A trial that
    has more epochs to train than `until_epoch` pauses there, and a later call goes on.
    """
    trial, memory, model = evaluations[0].trial, memory or Memory(), None
    if not trial.converges:
        tune_device(group.device)
    if not group.broadcast(trial.is_trained()):
        model = Trainer(trial, group, serve, memory).train(until_epoch)
        if model is None:
            return
    if trial.encoder is None:
        _embed(evaluations, model, group, serve)
    elif group.is_leader and read_card(trial.folder).encoder not in (None, trial.encoder.name):
        raise RunError(f"The encoder's weights have changed since it was trained. Delete {trial.folder}.")
    if group.size == 1:
        evaluator = Evaluator(trial, memory)
        with one_blas_thread():
            for evaluation in evaluations:
                evaluator.run(evaluation)


def needs_workers(evaluations: Sequence[Evaluation]) -> bool:
    """Whether the trial has epochs to train or images to embed. If not, the driver finishes it in a moment."""
    trial = evaluations[0].trial
    if not trial.is_trained():
        return not trial.converges
    return trial.encoder is None and any(for_own_networks(evaluations, read_card(trial.folder)))


def _embed(evaluations: Sequence[Evaluation], model: Model | None, group: ProcessGroup, serve: Serve) -> None:
    """Each worker stores its own share, so that no features are gathered."""
    folder = evaluations[0].trial.folder
    by_route = group.broadcast(for_own_networks(evaluations, read_card(folder)) if group.is_leader else [])
    if not any(by_route):
        return
    model = model or Model.load(folder, group.device, evaluations[0].trial.model.module)
    card = model.card
    scorer = Scorer.of(group.device, card.mean, card.std, card.precision)
    for network, embeddings in zip(model.networks, by_route, strict=True):
        for embedding in embeddings:
            if len(mine := np.array_split(np.arange(len(embedding.slots)), group.size)[group.rank]):
                replace(embedding.take(mine), shards=serve(embedding.shards)).run(network, scorer)
    group.gather(None)  # the trial ends only once every share is stored
