"""How long a step as quick as an A100's waits for the feed, and how much all workers read in an epoch.

The step sleeps. The warp runs on this machine's cores, where a GPU would run it itself.
"""

import os
import tempfile
import time
from dataclasses import replace

import numpy as np
import ray
import torch

from benchmarks.slow_bucket import slow_bucket
from benchmarks.timing import row
from fairscale_ray.cluster.connecting import connect
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.order import deal, worker_positions
from fairscale_ray.feed.pipeline import pipeline
from fairscale_ray.feed.ray_data import ResidentShards, StreamedShards
from fairscale_ray.feed.shards import Shards, write_shard
from fairscale_ray.inference.scoring import Scorer
from fairscale_ray.models.devices import tune_device
from fairscale_ray.training.feeds import PixelFeed
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_warp import KINDS, Distortions

CPU, SHAPE, BATCH, SHARD, WINDOW = torch.device("cpu"), (224, 224), 128, 256, 41
MIMIC = 450  # shards: 115,000 training images


def epoch(shards, step_seconds, rank=0, workers=1):
    """The seconds that it took, from drawing its order on, and those spent in steps."""
    began, stepping, slots = time.perf_counter(), 0.0, np.arange(len(shards.files) * SHARD)
    scorer, group = Scorer(pipeline(CPU, 0.5, 0.25), bf16=False), ProcessGroup(CPU, rank, workers)
    feed = PixelFeed(shards, scorer, Distortions(KINDS), group)
    slots = slots[feed.order(slots, np.random.default_rng(0), BATCH)]
    rows = Rows(slots, slots.astype(np.uint64), np.zeros((len(slots), 1)), ("label",), {}, {})
    for _ in feed.batches(rows, worker_positions(len(slots), BATCH, rank, workers), 0, 0):
        start = time.perf_counter()
        time.sleep(step_seconds)
        stepping += time.perf_counter() - start
    return time.perf_counter() - began, stepping


def waits(name, shards, images_per_second):
    whole, stepping = epoch(shards, BATCH / images_per_second)
    waited = f"waits {1 - stepping / whole:.1%} of the epoch"
    return row(name, "its steps alone", whole, stepping, waited, len(shards.files) * SHARD)


def reads(name, share):
    return row(name, None, None, None, f"reads {share:.2f}x the cohort")


def measure():
    tune_device(CPU)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        write_shard(
            file := Location(f"{folder}/shard"),
            np.random.default_rng(0).integers(0, 256, (SHARD, *SHAPE), np.uint8),
        )

        def streamed(count):
            return StreamedShards(tuple(f"s3://shards/{n}" for n in range(count)), SHAPE, SHARD, WINDOW)

        with slow_bucket(str(file), 0.03) as sent, connect(None):
            resident = ResidentShards.of(Shards((str(file),) * 120, SHAPE, SHARD, WINDOW))
            epoch(resident, 0)
            yield waits("ResNet-18 at 7,000 images/s, resident, 31,000 images", resident, 7000)
            resident = replace(resident, files=(str(file),) * MIMIC, blocks=(resident.blocks * 4)[:MIMIC])
            yield waits("ResNet-18 at 7,000 images/s, resident", resident, 7000)
            del resident
            epoch(streamed(10), 0)
            yield waits(
                "DenseNet-121 at 1,400 images/s, streamed with 30 ms of latency", streamed(MIMIC), 1400
            )
            sent.value, each_rank = 0, ray.remote(epoch)
            ray.get([each_rank.remote(streamed(100), 0, rank, 2) for rank in range(2)])
            yield reads("2 workers, streaming", sent.value / (100 * os.path.getsize(str(file))))
    for side, shard_rows, window in ((224, 256, 41), (512, 64, 32)):
        slots, shards = np.arange(MIMIC * SHARD), Shards((), (side, side), shard_rows, window)
        shard = deal(slots, shards, np.random.default_rng(0), BATCH, 32) // shard_rows
        read = sum(len(np.unique(shard[worker_positions(len(slots), BATCH, rank, 32)])) for rank in range(32))
        yield reads(f"32 simulated workers, {side} px", read / (shard.max() + 1))
