import boto3
import layouts
import local
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Preprocessing


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name, value in {
        "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    boto3.Session().client("s3").create_bucket(Bucket="cohorts")
    yield Location.of("s3://cohorts")
    server.stop()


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
    assert rows["mask"][2].startswith("s3://cohorts/cache/")
    assert results[0][0].equals(results[1][0])
    assert np.array_equal(results[0][1], results[1][1])
