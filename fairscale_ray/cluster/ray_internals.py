"""Every private name of Ray's that we use, but `HEAD_NODE`. They are why Ray is pinned to one minor version."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import ray_constants
from ray._private.utils import get_num_cpus


def local_cpus() -> float:
    """As many as a Ray started here would have, within any container's limit."""
    return get_num_cpus()


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray read this switch from the environment when it was imported, perhaps long ago in a notebook."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before
