"""An epoch of distorted batches with no network behind them, on all cores."""

import os
import tempfile

import cv2
import numpy as np
import torch

from benchmarks import plain
from benchmarks.timing import row, seconds
from fairscale_ray.cluster.connecting import connect
from fairscale_ray.cohort.phantom import draw_chest
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.order import gather, shuffle
from fairscale_ray.feed.pipeline import pipeline
from fairscale_ray.feed.ray_data import ResidentShards, StreamedShards
from fairscale_ray.feed.shards import Shards, write_shard
from fairscale_ray.models.devices import tune_device
from fairscale_warp import KINDS, Distortions

SIZE, BATCH, SHARD, ROWS = 224, 32, 256, 256 * 48


def epoch(shards):
    slots, feed = np.arange(ROWS), pipeline(torch.device("cpu"), plain.MEAN, plain.STD)
    slots = slots[shuffle(slots, shards, np.random.default_rng(0))]
    draws = np.split(Distortions(KINDS).draw(slots, shards.shape, 0, 0), ROWS // BATCH)
    return sum(map(len, feed.stream(zip(gather(shards, slots, BATCH), draws, strict=True))))


def peer_seconds(source):
    """For ROWS images, with the better of no workers and one per core."""
    distort = [plain.transform(plain.A.OneOf(plain.distortions(), p=1))]
    loaders = (plain.loader(source, SIZE, distort, BATCH, True, workers) for workers in (0, os.cpu_count()))
    return min(seconds(lambda each=each: sum(1 for _ in each), 1) for each in loaders) * ROWS / len(source)


def measure():
    cv2.setNumThreads(1)
    tune_device(torch.device("cpu"))
    with tempfile.TemporaryDirectory() as folder:
        chests = [draw_chest(1024, [seed])[0] for seed in range(16)]
        small = [cv2.resize(chest, (SIZE, SIZE), interpolation=cv2.INTER_AREA) for chest in chests]
        for number in range(16):
            cv2.imwrite(f"{folder}/{number}.png", chests[number])
            cv2.imwrite(f"{folder}/{number}.jpg", small[number])
        np.save(f"{folder}/all.npy", np.resize(small, (4096, SIZE, SIZE)))
        peers = {
            "1024 px PNG files": peer_seconds([f"{folder}/{n % 16}.png" for n in range(320)]),
            "JPEG files resized beforehand": peer_seconds([f"{folder}/{n % 16}.jpg" for n in range(4096)]),
            "a memory-mapped array": peer_seconds(np.load(f"{folder}/all.npy", mmap_mode="r")),
        }
        shards = Shards(tuple(f"{folder}/{n}.parquet" for n in range(ROWS // SHARD)), (SIZE, SIZE), SHARD, 40)
        for file in shards.files:
            write_shard(Location(file), np.resize(small, (SHARD, SIZE, SIZE)))
        with connect(None):
            for mode, served in (
                ("materialised", ResidentShards.of(shards)),
                ("streamed", StreamedShards(**vars(shards))),
            ):
                ours, whole = seconds(lambda served=served: epoch(served)), epoch(served) == ROWS
                for name, theirs in peers.items():
                    stage = f"Shards → Ray Data → DALI → tensor, {mode}"
                    yield row(
                        stage,
                        f"DataLoader and Albumentations over {name}",
                        ours,
                        theirs,
                        whole and "same rows",
                        ROWS,
                    )
