import os
import shutil
import threading

import cv2
import driving
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.feed import shards as shard_files
from fairscale_ray.feed.order import deal, gather, shuffle, worker_positions
from fairscale_ray.feed.pipeline import DaliPipeline, DirectPipeline
from fairscale_ray.feed.shards import ShardJob, Shards, ensure_shards, read_receipt
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_warp import KINDS, Distortions, warp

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


@given(st.integers(300, 900), st.integers(2, 70), st.integers(2, 32), st.integers(1, 3), st.integers(0, 100))
def test_workers_share_out_the_shards_of_a_large_cohort(count, batch_size, workers, window, seed):
    slots, shards = np.random.default_rng(seed).integers(0, 900, count), Shards((), (1, 1), 9, window)
    order = deal(slots, shards, np.random.default_rng(seed), batch_size, workers)
    assert sorted(order) == list(range(count))
    read = [
        slots[order][worker_positions(count, batch_size, rank, workers)].ravel() // 9
        for rank in range(workers)
    ]
    assert sum(len(set(own)) for own in read) < len(set(slots // 9)) + workers


def test_a_cohort_of_one_window_is_dealt_alike_to_any_number_of_workers():
    slots, shards = np.arange(90), Shards((), (1, 1), 9, 10)
    one, five = (deal(slots, shards, np.random.default_rng(0), 16, workers) for workers in (1, 5))
    assert list(one) == list(five) != list(slots)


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
    os.utime(f"{file}.json", (0, 0))  # the clock may not have ticked since
    file.write_bytes(damage(whole)) if damage else file.remove()
    ensure_shards(jobs[0], [PLAIN])
    assert file.read_bytes() == whole


def test_an_untouched_shard_is_not_read_and_rot_is_found_on_use(numbered):
    jobs, shards = numbered
    whole = (file := Location(shards.files[0])).read_bytes()
    file.write_bytes(rotten := whole[:99] + b"\xff" + whole[100:])
    os.utime(str(file), (0, 0))
    ensure_shards(jobs[0], [PLAIN])
    assert file.read_bytes() == rotten
    with pytest.raises(RunError, match="was damaged"):
        list(gather(shards, np.arange(3), 3))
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


def some_batches(count, shape=(17, 23), channels=()):
    random = np.random.default_rng(0)
    for epoch in range(count):
        rows = 5 if epoch < count - 1 else 2
        images = random.integers(0, 256, (rows, *channels, *shape), np.uint8)
        yield images, Distortions(KINDS).draw(np.arange(rows), shape, 0, epoch)


STREAMS = pytest.mark.parametrize("kind", [DaliPipeline, DirectPipeline])
CPU = torch.device("cpu")


@STREAMS
@pytest.mark.parametrize("count", [0, 1, 2, 9])
@pytest.mark.parametrize(
    "shape, channels", [((17, 23), ()), ((600, 700), ()), ((6, 7, 8), ()), ((17, 23), (3,))]
)
def test_a_stream_gives_the_kernels_batches_in_order_and_they_survive(kind, count, shape, channels):
    levels = ((0.4, 0.5, 0.6), (0.2, 0.3, 0.4)) if channels else (0.5, 0.25)
    for dtype in (torch.float32, torch.bfloat16):
        found = list(kind(CPU, *levels).stream(some_batches(count, shape, channels), dtype))
        for inputs, source in zip(found, some_batches(count, shape, channels), strict=True):
            expected = torch.from_numpy(warp(*source, *levels)).reshape(len(inputs), -1, *shape)
            assert inputs.dtype == dtype and torch.equal(inputs, expected.to(dtype))


@STREAMS
def test_a_stream_works_ahead_but_not_far_and_ends_when_dropped(kind):
    drawn, before = [], set(threading.enumerate())
    stream = kind(CPU, 0.5, 0.25).stream(
        drawn.append(each) or each for each in some_batches(100, (1024, 1024))
    )
    next(stream)
    driving.wait_for(lambda: len(drawn) > 3, 20)
    stream.close()
    driving.wait_for(
        lambda: not [each for each in set(threading.enumerate()) - before if "Pool" in each.name], 20
    )
    assert len(drawn) < 10


@STREAMS
def test_an_error_in_reading_reaches_the_loop_as_it_is(kind):
    def failing():
        yield from some_batches(4)
        raise RunError("damaged")

    with pytest.raises(RunError, match=r"^damaged$"):
        list(kind(CPU, 0.5, 0.25).stream(failing()))
