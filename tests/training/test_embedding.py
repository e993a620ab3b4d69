"""Storing the features of a cohort's images, against the network called on each alone."""

import numpy as np
import pytest
import torch
from torch import nn

from fairscale_ray.common.storage import Location
from fairscale_ray.feed.features import PLAIN, FeatureStore
from fairscale_ray.feed.shards import Shards, write_shard
from fairscale_ray.inference import scoring
from fairscale_ray.models.devices import torch_threads
from fairscale_ray.models.network import Network
from fairscale_ray.training import embedding

ROWS, SHAPE, WIDTH = 47, (8, 8), 64


@pytest.mark.parametrize("cores", [1, 3])
@torch.no_grad()
def test_each_image_gets_its_own_features_from_the_weights_of_the_moment(tmp_path, monkeypatch, cores):
    monkeypatch.setitem(scoring.PIXELS_PER_BATCH, "cpu", 5 * 8 * 8)
    monkeypatch.setattr(embedding, "MOST_PART_BYTES", 3 * 5 * WIDTH * 4)
    torch.manual_seed(0)
    random, folder = np.random.default_rng(0), Location.of(tmp_path)
    images, hashes = random.integers(256, size=(ROWS, *SHAPE), dtype=np.uint8), random.permutation(ROWS)
    write_shard(shard := folder / "0.parquet", images)
    convolutions = nn.Conv2d(1, WIDTH, 3), nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
    network = Network(nn.Sequential(*convolutions, nn.AdaptiveMaxPool2d(1), nn.Flatten()), WIDTH, 1)
    scorer = scoring.Scorer.of(torch.device("cpu"), 0.0, 1.0, "float32")
    shards, hashes = Shards((str(shard),), SHAPE, ROWS, 1), hashes.astype(np.uint64)

    for name in ("before", "after"):
        store = FeatureStore(folder / name)
        with torch_threads(cores):
            embedding.Embedding(shards, np.arange(ROWS), hashes, {PLAIN: store}).run(network, scorer)
        expected = torch.cat(
            [network.backbone(torch.tensor(image / 255).float()[None, None]) for image in images]
        )
        np.testing.assert_allclose(store.read(hashes), expected, atol=1e-4)
        convolutions[1].reset_parameters()
