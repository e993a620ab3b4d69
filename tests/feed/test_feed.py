import shutil

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray.common.storage import Location
from fairscale_ray.feed import shards as shard_files
from fairscale_ray.feed.order import gather, shuffle, worker_positions
from fairscale_ray.feed.pipeline import DaliPipeline, DirectPipeline
from fairscale_ray.feed.shards import ShardJob, Shards, ensure_shards, read_receipt
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_warp import KINDS, Distortions

PLAIN = Preprocessing(shape=(8, 8))


@given(st.integers(1, 200), st.integers(2, 40), st.integers(1, 7))
def test_any_number_of_workers_sees_the_same_global_batches(count, batch_size, workers):
    together = np.hstack([worker_positions(count, batch_size, rank, workers) for rank in range(workers)])
    expected = np.split(np.arange(count), range(batch_size, count, batch_size))
    assert [list(step[: len(batch)]) for step, batch in zip(together, expected, strict=True)] == list(
        map(list, expected)
    )
    assert together.min() >= 0 and together.max() < count


@given(st.integers(1, 500), st.integers(1, 30), st.integers(1, 5), st.integers(0, 100))
def test_a_shuffle_keeps_every_row_and_few_shards_open(count, rows, window, seed):
    slots = np.random.default_rng(seed).integers(0, 500, count)
    order = shuffle(slots, Shards((), (1, 1), rows, window), np.random.default_rng(seed))
    assert sorted(order) == list(range(count))
    visited = slots[order] // rows
    assert max(len(set(visited[: at + 1]) & set(visited[at:])) for at in range(count)) <= window


@pytest.fixture
def numbered(tmp_path):
    """Shards of 30 and 10 images, each image filled with its own number."""
    paths = [str(tmp_path / f"{number}.png") for number in range(40)]
    for number, path in enumerate(paths):
        cv2.imwrite(path, np.full((8, 8), number, np.uint8))
    parts = {"first": paths[:30], "second": paths[30:]}
    jobs = [ShardJob(Location.of(tmp_path), name, part, [None] * len(part)) for name, part in parts.items()]
    for job in jobs:
        ensure_shards(job, [PLAIN])
    return jobs, Shards(tuple(str(job.file(PLAIN)) for job in jobs), (8, 8), 30, 1)


def test_batches_hold_the_slots_asked_for(numbered):
    slots = np.array([39, 0, 31, 31, 29, 30, 7])
    batches = list(gather(numbered[1], slots, 4))
    assert [list(batch[:, 0, 0]) for batch in batches] == [[39, 0, 31, 31], [29, 30, 7]]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:99] + b"\xff" + data[100:], None]
)
def test_a_damaged_or_lost_shard_is_rebuilt(numbered, tmp_path, damage):
    jobs, shards = numbered
    file = Location(shards.files[0])
    whole = file.read_bytes()
    file.write_bytes(damage(whole)) if damage else file.remove()
    ensure_shards(jobs[0], [PLAIN])
    assert file.read_bytes() == whole


def test_an_image_is_decoded_once_for_all_preprocessings_and_never_again(numbered, monkeypatch):
    calls, load = [], shard_files.load_preprocessed
    monkeypatch.setattr(shard_files, "load_preprocessed", lambda *given: calls.append(given) or load(*given))
    wanted = [PLAIN, Preprocessing(shape=(8, 8), clahe=2), Preprocessing(shape=(8, 8), equalize=True)]
    for _ in range(2):
        ensure_shards(numbered[0][1], wanted)
    assert [given[2] for given in calls] == [wanted[1:]] * 10


def test_an_unreadable_image_is_named_and_tried_again(tmp_path):
    image = tmp_path / "late.png"
    job = ShardJob(Location.of(tmp_path), "name", [str(image)], [None])
    ensure_shards(job, [PLAIN])
    assert read_receipt(job, PLAIN).unreadable == {"0": "the file is missing"}
    cv2.imwrite(str(image), np.ones((8, 8), np.uint8))
    assert read_receipt(job, PLAIN) is None
    ensure_shards(job, [PLAIN])
    assert read_receipt(job, PLAIN).unreadable == {}


def test_other_files_with_the_same_names_and_stamps_are_not_taken_for_moved_ones(numbered, tmp_path):
    job = numbered[0][1]
    moved = job._replace(paths=[shutil.copy(path, f"{path}.moved.png") for path in job.paths])
    assert read_receipt(moved, PLAIN) and read_receipt(job._replace(paths=job.paths[::-1]), PLAIN) is None


def test_dali_equals_the_direct_call_and_earlier_batches_survive():
    pytest.importorskip("nvidia.dali")
    dali, direct = (kind(torch.device("cpu"), 0.5, 0.25) for kind in (DaliPipeline, DirectPipeline))
    random = np.random.default_rng(0)
    inputs = [
        (
            random.integers(0, 256, (count, *shape), np.uint8),
            Distortions(KINDS).draw(np.arange(count), shape, 0, 0),
        )
        for count, *shape in [(5, 17, 23), (5, 17, 23), (2, 17, 23), (3, 6, 7, 8)]
    ]
    for found, given_ in zip([dali(*each) for each in inputs], inputs, strict=True):
        assert found[:, 0].shape == given_[0].shape and torch.equal(found, direct(*given_))
