import os
from pathlib import Path

import pytest
from hypothesis import settings

from fairscale_ray.common.quiet import NO_TELEMETRY

os.environ.update(NO_TELEMETRY, OMP_NUM_THREADS="1")  # the networks here are too small to gain from threads
os.environ["HF_HUB_ETAG_TIMEOUT"] = "60"  # the hub's client overflows on a very large one
os.environ.update(RAY_worker_niceness="0")  # or the other process's tests would starve Ray's workers
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):  # never a cluster or a server of the user's
    os.environ.pop(name, None)
# Nor a real bucket, or the metadata address that AWS's client asks for credentials.
os.environ.update(
    AWS_ENDPOINT_URL="http://127.0.0.1:9", AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1"
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Whole studies first, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "studies")


@pytest.fixture(scope="session")
def shared_data():
    """Third-party data, kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder


@pytest.fixture(scope="module")
def no_ray():
    """For tests that are not about Ray: all of a study's trials run as a single small one does, in the driver."""
    from fairscale_ray.cluster import connecting, driver

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "MOST_TRIALS", 1000)
        patch.setattr(driver, "MOST_IMAGES", 10_000)
        patch.setattr(connecting, "expected_nodes", lambda: [{"CPU": 1, "memory": 2**32}])
        yield
