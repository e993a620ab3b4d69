"""The time and disk that a run still needs, from the work that is left and from timing a little of it here."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np
import torch

from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.imaging.files import UnreadableImage
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.models.backbones.registry import build_backbone, build_network, outline
from fairscale_ray.models.devices import on_device, tune_device, uses_bf16
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.models.winograd import fast_convolutions
from fairscale_ray.planning.plan import Plan, PlannedModel
from fairscale_ray.training.embedding import evaluation_needs, for_encoder, training_needs
from fairscale_ray.training.heads import acts_by_steps
from fairscale_ray.training.trial import Evaluation, Trial

# Rough allowances for two cores. They matter only in a short run.
SECONDS_FOR_REPORT, SECONDS_PER_MODEL = 10.0, 0.25
SECONDS_PER_HEAD, SECONDS_PER_HEAD_FEATURE, SECONDS_FOR_STEPS = 0.1, 7e-8, 1.0
HEADS_PER_REPAIR = 2
IMAGES_TIMED, PIXELS_TIMED, SECONDS_TIMED = 4, {"cpu": 2**19, "cuda": 2**22}, 2.0


class Work(NamedTuple):
    """What is left, with each trial and each image's features counted once."""

    trained: Counter[Trial]
    """Images through a training step."""
    embedded: Counter[Trial]
    """Images through a network's forward pass; for a frozen encoder, under one of its trials."""
    stored: Counter[Trial]
    """Those of them whose features are kept."""
    heads: Counter[Trial]


def work_left(plan: Plan, models: Sequence[PlannedModel]) -> Work:
    work = Work(Counter(), Counter(), Counter(), Counter())
    by_trial: dict[object, list[Evaluation]] = {}
    for evaluation in dict.fromkeys(model.evaluation for model in models):
        if evaluation.missing():
            by_trial.setdefault(evaluation.trial.folder, []).append(evaluation)
    by_encoder: dict[object, list[Evaluation]] = {}
    for evaluations in by_trial.values():
        trial = evaluations[0].trial
        work.heads[trial] += HEADS_PER_REPAIR * any(each.refits for each in evaluations)
        if trial.encoder:
            by_encoder.setdefault(trial.encoder, []).extend(evaluations)
            work.heads[trial] += not trial.is_trained()
            continue
        if not trial.is_trained():
            work.trained[trial] += trial.settings.epochs * len(trial.train.rows)
            work.embedded[trial] += trial.settings.epochs * len(trial.validation.rows)
        if not trial.is_trained() or not (trial.folder / "features").exists():
            work.stored[trial] += _count_views(evaluations)
    for evaluations in by_encoder.values():
        trial = evaluations[0].trial
        if trial.encoder and trial.encoder.weights:
            can_look = plan.is_decoded and is_whole(trial.encoder.weights)
            work.stored[trial] += (
                sum(each.passes for each in for_encoder(evaluations))
                if can_look
                else _count_views(evaluations)
            )
    work.embedded.update(work.stored)
    return work


def _count_views(evaluations: Sequence[Evaluation]) -> int:
    """The distinct images × views that these need, whether or not they are stored."""
    slots: dict[object, dict[object, np.ndarray]] = {}
    for each in evaluations:
        for images, views in (
            *evaluation_needs(each),
            *(training_needs(each.trial) if each.trial.encoder else ()),
        ):
            for view in views:
                slots.setdefault((images.shards, view), {})[images] = images.rows.slots
    return sum(len(np.unique(np.concatenate(list(each.values())))) for each in slots.values())


def feature_bytes(work: Work) -> int:
    return sum(4 * count * _width(trial) for trial, count in work.stored.items())


def seconds_left(
    plan: Plan, work: Work, models: int, device: torch.device, machines: float, cpus: float
) -> float:
    """`machines` is how many times this machine's CPUs, or one of its GPUs, the run has for its networks."""
    on_networks = 0.0
    for counts, trains in ((work.trained, True), (work.embedded, False)):
        for trial, count in (+counts).items():
            design = (trial.model, trial.preprocessing, trial.settings.precision)
            on_networks += count * _seconds_per_image(*design, device, trains)
    on_heads, given = 0.0, next(iter(plan.cohorts.values())).features
    for trial, count in (+work.heads).items():
        values = len(trial.train.rows) * (len(given.names) if given else _width(trial))
        on_heads += count * (SECONDS_PER_HEAD + SECONDS_PER_HEAD_FEATURE * values)
        on_heads += SECONDS_FOR_STEPS * acts_by_steps([spec.build() for spec in trial.methods])
    on_images = on_networks / machines + _decoding_seconds(plan) / cpus
    on_report = SECONDS_FOR_REPORT + SECONDS_PER_MODEL * models
    return on_images + on_heads + on_report


def _width(trial: Trial) -> int:
    network = outline(trial.model, trial.preprocessing, 1)
    return (network.hidden[0] if trial.encoder and network.hidden else network.head).in_features  # type: ignore[return-value]


def _decoding_seconds(plan: Plan) -> float:
    total = 0.0
    for sharded in (each for each in plan.sharded.values() if not each.decoded):
        rows = sharded.listed.rows[sharded.listed.has_file]
        files = (
            rows[["path", "mask"]].iloc[:: max(1, len(rows) // IMAGES_TIMED)].to_numpy(object, na_value=None)
        )
        times = []
        for path, mask in files:
            with suppress(UnreadableImage):
                times.append(_timed(partial(load_preprocessed, path, mask, list(sharded.shards))))
        total += len(rows) * float(np.median(times)) if times else 0
    return total


@cache
def _seconds_per_image(
    model: ModelSettings, preprocessing: Preprocessing, precision: str, device: torch.device, trains: bool
) -> float:
    """With random weights, on all this machine's threads or on one GPU."""
    shape, channels = preprocessing.shape, preprocessing.channels
    tune_device(device)
    with torch.random.fork_rng(devices=[]):
        network = on_device(build_network(model, build_backbone(model, shape, channels), 1), device).train(
            trains
        )
        rows = max(2, PIXELS_TIMED[device.type] // prod(shape))
        images = torch.randn(rows, channels, *shape, device=device)
        bf16 = uses_bf16(precision, device)

        def step() -> None:
            with (
                torch.set_grad_enabled(trains),
                torch.autocast(device.type, torch.bfloat16, bf16),
                fast_convolutions(device, bf16),
            ):
                total = network(images).logits.sum()
            if trains:
                total.backward()
            total.item()  # waits for a GPU

        times = [_timed(step)]
        while len(times) < 4 and sum(times) < SECONDS_TIMED:  # the first also warms up
            times.append(_timed(step))
        return min(times) / rows


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
