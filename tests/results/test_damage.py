"""An empty or cut-short file under `work/` is redone, and never published."""

import shutil

import local
import pytest
import safetensors.torch

from fairscale_ray.common.storage import Location
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.models.backbones.registry import build_backbone
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.training.worker import run_trial

SETTINGS = {"methods": ["dfr"], "data.phantom": {"train": 30, "validation": 12, "test": 8}, "train.epochs": 2}
FILES = [
    "cohorts/*/manifest.csv",
    "cohorts/*/images/P1_0.png",
    "shards/*/*/*.parquet",
    "shards/*/*/*.json",
    "trials/*/model.json",
    "trials/*/history.json",
    "trials/*/weights.safetensors",
    "trials/*/*/model.json",
    "trials/*/*/weights.safetensors",
    "trials/*/*/scores-*.npz",
]


def cut(file, share):
    content = file.read_bytes()
    file.write_bytes(content[: int(share * len(content))])


def published(out):
    files = (*out.glob("models/**/*.*"), *out.glob("predictions/**/*.parquet"))
    return {file.relative_to(out): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    local.publish(out := tmp_path_factory.mktemp("damage"), SETTINGS)
    return out


@pytest.mark.parametrize("share", [0, 0.6, 0.99])
@pytest.mark.parametrize("pattern", FILES)
def test_the_rerun_publishes_the_same(finished, tmp_path, pattern, share):
    out = shutil.copytree(finished, tmp_path / "out")
    file = sorted((out / "work").glob(pattern))[0]
    cut(file, share)
    damaged = file.read_bytes()
    local.publish(out, SETTINGS)
    assert file.read_bytes() != damaged and published(out) == published(finished)


def test_a_damaged_checkpoint_or_first_weights_start_afresh(tmp_path):
    file = tmp_path / "start.safetensors"
    safetensors.torch.save_file(
        build_backbone(ModelSettings(name="small"), (32, 32)).module.state_dict(), file
    )
    settings = SETTINGS | {"model.weights": str(file)}
    (model,) = local.publish(tmp_path, settings)[1]
    expected = published(tmp_path)
    shutil.rmtree(tmp_path / "work" / "trials")
    run_trial([model.evaluation], local.CPU, until_epoch=1)
    for pattern in ("trials/*/checkpoints/0.pt", "backbones/*"):
        (damaged,) = (tmp_path / "work").glob(pattern)
        assert is_whole(Location.of(damaged))
        cut(damaged, 0.5)
    local.publish(tmp_path, settings)
    assert published(tmp_path) == expected
