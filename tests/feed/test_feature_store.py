import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.features import FeatureStore

HASHES = np.random.default_rng(0).integers(2**64, size=30, dtype=np.uint64)
VECTORS = np.random.default_rng(1).normal(size=(30, 500)).astype(np.float32)
Picks = st.lists(st.integers(0, 29), min_size=1, max_size=40)


@given(st.lists(Picks, min_size=1, max_size=4), Picks)
def test_whatever_parts_overlap_each_hash_gets_its_own_vector(tmp_path_factory, parts, wanted):
    store, wanted = FeatureStore(Location.of(tmp_path_factory.mktemp("store"))), np.array(wanted)
    for part in parts:
        store.add(HASHES[part], VECTORS[part])
    held = np.isin(wanted, np.concatenate(parts))
    np.testing.assert_array_equal(store.lacks(HASHES[wanted]), ~held)
    if held.any():
        np.testing.assert_array_equal(store.read(HASHES[wanted[held]]), VECTORS[wanted[held]])


def test_a_damaged_part_is_never_read(tmp_path):
    store = FeatureStore(Location.of(tmp_path))
    store.add(HASHES, VECTORS)
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-100])
    assert store.lacks(HASHES).all()
    file.write_bytes(whole[:30_000] + b"flip" + whole[30_004:])
    with pytest.raises(RunError, match="damaged"):
        store.read(HASHES)
    assert store.lacks(HASHES).all()
