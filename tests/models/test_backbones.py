import local
import pytest
import safetensors.torch
import timm
import torch

from fairscale_ray import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.settings import Channels
from fairscale_ray.models.backbones import built_in
from fairscale_ray.models.backbones.registry import build_backbone, build_network
from fairscale_ray.models.model import Model
from fairscale_ray.models.settings import ModelSettings

FEW = {"data.phantom": {"train": 12, "validation": 6, "test": 4}, "train.epochs": 1, "train.batch_size": 8}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        {"name": "densenet121", "pooling": "max"},
        {"name": "densenet121", "keep_classifier": True},
        {"name": "resnet50"},
        {"name": "efficientnet_b1", "hidden": [32], "dropout": 0.2, "l2": 0.01},
        {"name": "torchvision/resnet18"},
        {"name": "vit_tiny_patch16_224"},
    ],
    ids=str,
)
def test_a_backbone_trains_saves_and_loads(tmp_path, model):
    (planned,) = local.train(
        tmp_path, FEW | {"model": model | {"pretrained": False}, "train.learning_rate": 1e-4}
    )[1]
    (network,) = Model.load(planned.trial.folder, torch.device("cpu")).networks
    logits = network(torch.randn(3, 1, 32, 32))[0]
    assert logits.shape == (3, 2) and logits.isfinite().all()


def test_local_weights_load_and_a_frozen_backbone_keeps_them_and_its_statistics(tmp_path):
    given = timm.create_model("resnet10t").state_dict()
    safetensors.torch.save_file(given, file := tmp_path / "own.safetensors")
    (planned,) = local.publish(
        tmp_path, FEW | {"model": {"name": "resnet10t", "weights": str(file), "frozen": True}}
    )[1]
    kept = (
        Model.load(Location.of(tmp_path / "models" / planned.path), torch.device("cpu"))
        .networks[0]
        .backbone.state_dict()
    )
    assert torch.equal(kept.pop("conv1.0.weight"), given["conv1.0.weight"].sum(1, keepdim=True))
    assert all(torch.equal(value, given[name]) for name, value in kept.items())


def test_the_shallow_network_has_the_published_size_and_regularisers():
    settings = ModelSettings(name="shallow", l1=1e-5, l2=1e-4)
    network = build_network(settings, build_backbone(settings, (128, 128)), 2)
    assert sum(parameter.numel() for parameter in network.parameters()) == 10_395_502
    expected = sum(
        1e-5 * layer.weight.abs().sum() + 1e-4 * (layer.weight**2).sum() for layer in network.hidden
    )
    assert network(torch.zeros(1, 1, 128, 128))[1].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("channels", Channels)
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, (32, 32)) for name in (*built_in.NETWORKS, "torchvision/resnet18", "test_resnet")),
        *((name, (16, 16, 16)) for name in ("small", "resnet10")),
    ],
)
def test_every_family_takes_grey_and_colour(name, shape, channels):
    backbone = build_backbone(ModelSettings(name=name), shape, channels)
    assert backbone.module(torch.zeros(2, channels, *shape)).shape == (2, backbone.width)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'densenet121'"):
        build_backbone(ModelSettings(name="densnet121"), (32, 32))
    with pytest.raises(InputError, match="Invalid pretrained tag"):
        build_backbone(ModelSettings(name="densenet121.tv_in2k"), (32, 32))
