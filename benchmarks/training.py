"""Training in its steady state, on all cores."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import timm
import torch

from benchmarks import plain
from benchmarks.timing import row, seconds
from fairscale_ray.feed.pipeline import pipeline
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.methods import METHODS
from fairscale_ray.models.backbones.registry import build_backbone, build_network
from fairscale_ray.models.devices import on_device, tune_device, uses_bf16
from fairscale_ray.training.feeds import PixelFeed
from fairscale_ray.training.loop import Loop
from tests import local

CPU, BATCH = local.CPU.device, 32


def apart(function, *arguments):
    """In a fresh process, so that a peer runs with the allocator as PyTorch leaves it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def our_loop(planned, steps):
    trial = planned.trial
    network = on_device(
        build_network(trial.model, build_backbone(trial.model, trial.preprocessing.shape), 2), CPU
    )
    scorer = Scorer(pipeline(CPU, plain.MEAN, plain.STD), uses_bf16("auto", CPU))
    rows, parts = trial.train.rows.take(np.arange(steps * BATCH)), [part.build() for part in trial.methods]
    return Loop(
        network,
        parts,
        rows,
        trial.validation.rows,
        PixelFeed(trial.train.shards, scorer, trial.distortions, local.CPU),
        local.CPU,
        trial.settings,
        0,
        "sex",
    )


def plain_epoch_seconds(name, files, size):
    network, labels = timm.create_model(name, in_chans=1, num_classes=2), torch.rand(len(files), 2).round()
    batches = plain.loader(
        files, size, [plain.transform(plain.A.OneOf(plain.distortions(), p=1))], BATCH, True
    )
    optimizer = torch.optim.Adam(network.parameters())
    return seconds(lambda: plain.train_epoch(network, optimizer, batches, labels), 1)


def steady_state(folder, study):
    for name, size, steps in (("resnet18", 128, 8), ("resnet18", 224, 4), ("densenet121", 224, 2)):
        settings = {
            "model": {"name": name, "pretrained": False},
            "data.image_size": size,
            "methods": ["augment"],
        }
        plan, (planned,) = local.plan(folder, settings, study)
        theirs = apart(
            plain_epoch_seconds, name, list(plan.table("train", None)["path"][: steps * BATCH]), size
        )
        loop = our_loop(planned, steps)
        ours = seconds(lambda loop=loop: loop.train_epoch(0), 1)
        yield row(
            f"Training {name}, {size} px",
            "float32 eager PyTorch with a DataLoader",
            ours,
            theirs,
            None,
            steps * BATCH,
        )


def every_method(folder, study):
    """Epochs alternate with bare steps, so that both meet the same noise."""
    names = [
        name
        for name, cls in METHODS.items()
        if not (cls.after_training or cls.overrides("second_stage") or name == "colour-jitter")
    ]
    settings = {
        "model": {"name": "resnet18", "pretrained": False},
        "data.image_size": 128,
        "methods": ["baseline", *names],
    }
    models = local.plan(folder, settings, study)[1]
    bare, images, index = our_loop(models[0], 1).step, torch.randn(BATCH, 1, 128, 128), torch.arange(BATCH)
    pairs = {}
    for planned in models:
        marks, loop = [], our_loop(planned, 7)
        loop.train_epoch(0, lambda _, marks=marks: marks.append(time.perf_counter()))
        pairs[planned.arm.name] = np.median(np.diff(marks)), seconds(lambda: bare(images, index), 2)
    slowest = min(pairs, key=lambda name: pairs[name][1] / pairs[name][0])
    peer = "our own step on one resident batch"
    yield row(
        f"Training resnet18, median of {len(pairs)} methods",
        peer,
        *np.median(list(pairs.values()), 0),
        None,
        BATCH,
    )
    yield row(f"The same, slowest method ({slowest})", peer, *pairs[slowest], None, BATCH)


def measure():
    tune_device(CPU)
    with tempfile.TemporaryDirectory() as folder:
        study = plain.phantom_study(folder, 512, 224, train=200, validation=4, test=4)
        for stage in (steady_state, every_method):
            yield from stage(folder, study)
