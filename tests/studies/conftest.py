import pytest

from fairscale_ray.cluster.connecting import connect


@pytest.fixture(scope="module")
def ray_here():
    """One private Ray for a module's studies, which join it as they would a notebook's."""
    with connect(None):
        yield
