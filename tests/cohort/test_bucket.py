import threading
import time
import uuid

import cv2
import driving
import layouts
import local
import numpy as np
import pytest

from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common import storage
from fairscale_ray.common.errors import InputError, RunError, StorageError
from fairscale_ray.common.storage import Location
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.feed.shards import ShardJob, ensure_shards, read_receipt, write_shard
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.results import lock


@pytest.fixture(scope="module")
def server():
    with driving.s3_bucket() as found:
        yield found


@pytest.fixture
def bucket(server, monkeypatch):
    client, variables = server
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    driving.fail_requests(variables, 0)
    client.create_bucket(Bucket=(name := uuid.uuid4().hex))
    return Location.of(f"s3://{name}")


@pytest.mark.slow
def test_a_bucket_gives_the_cohort_and_pixels_of_a_disk(bucket, tmp_path):
    layouts.write_chexpert(tmp_path / "data", patients=6, size=32, chexmask=True)
    (tmp_path / "tested.csv").write_text("patient\npatient00002\n")
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        (bucket / path.relative_to(tmp_path).as_posix()).write_bytes(path.read_bytes())
    results = []
    for place in (Location.of(tmp_path), bucket):
        data = {"format": "chexpert", "root": str(place / "data"), "masks": {"chexmask": "chexmask.csv"}}
        settings = DataSettings.parse(data | {"split": {"test_patients": "../tested.csv"}})
        rows = local.cohort(settings, place / "cache").rows
        pixels = load_preprocessed(
            rows["path"][2], rows["mask"][2], [Preprocessing(shape=(16, 16), lungs="mask")]
        )
        results.append((rows.drop(columns=["path", "stamp", "mask"]), pixels))
    assert rows["mask"][2].startswith(f"{bucket}/cache/")
    assert results[0][0].equals(results[1][0])
    assert np.array_equal(results[0][1], results[1][1])


@pytest.mark.slow
def test_short_reads_outlive_errors_that_are_longer_than_they(server, bucket):
    write_shard(shard := bucket / "a.parquet", np.zeros((2, 8, 8), np.uint8))
    (note := bucket / "note").write_text("ok")
    before = driving.fail_requests(server[1], 0.2).get("failed", 0)
    assert all(is_whole(shard) and note.read_bytes() == b"ok" for _ in range(20))
    assert driving.fail_requests(server[1], 0)["failed"] > before + 10


@pytest.mark.slow
def test_an_outage_makes_no_image_unreadable(server, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "PAUSES", ())
    (image := bucket / "a.png").write_bytes(cv2.imencode(".png", np.eye(8, dtype=np.uint8))[1].tobytes())
    job = ShardJob(Location.of(tmp_path), "name", [str(image), f"{bucket}/lost.png"], [None, None])
    driving.fail_requests(server[1], 1)
    with pytest.raises(StorageError, match="Run the same command again"):
        ensure_shards(job, [plain := Preprocessing(shape=(8, 8))])
    driving.fail_requests(server[1], 0)
    assert read_receipt(job, plain) is None
    ensure_shards(job, [plain])
    assert read_receipt(job, plain).unreadable == {"1": "the file is missing"}


@pytest.mark.slow
def test_a_lease_outlives_an_outage_and_its_holder_stops_once_it_is_taken(server, bucket, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.2)
    monkeypatch.setattr(storage, "PAUSES", ())
    lease, gave_up = bucket / "work" / "lease", threading.Event()
    read = Location.read_bytes

    def noting(location):
        try:
            return read(location)
        except OSError:
            gave_up.set()
            raise

    with pytest.raises(RunError, match="Another run has taken over"), lock.lock(bucket):
        monkeypatch.setattr(Location, "read_bytes", noting)
        driving.fail_requests(server[1], 1)
        assert gave_up.wait(60)
        driving.fail_requests(server[1], 0)
        with pytest.raises(InputError, match="Another run is using"), lock.lock(bucket):
            pass
        for _ in range(200):  # again, in case a beat was between its read and its write
            lease.write_text("another run")
            time.sleep(0.05)
    assert lease.read_bytes() == b"another run"
