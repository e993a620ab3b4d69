"""A model card says how its backbone pools and what size it sees, and the backbone does so."""

import pytest
import timm
import torch

from fairscale_ray import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.models.backbones.registry import build_backbone, settled
from fairscale_ray.models.card import CARD, WEIGHTS
from fairscale_ray.models.model import Model, pack_weights
from fairscale_ray.models.network import Network
from fairscale_ray.models.settings import ModelSettings

POOLS = {
    "token": lambda tokens: tokens[:, 0],
    "avg": lambda tokens: tokens[:, 1:].mean(1),
    "max": lambda tokens: tokens[:, 1:].amax(1),
}


@pytest.mark.parametrize(("asked", "done"), [("native", "token"), *zip(POOLS, POOLS, strict=True)])
def test_a_vit_pools_as_its_settings_say(asked, done):
    settings, images = ModelSettings(name="test_vit", pooling=asked), torch.randn(2, 1, 32, 32)
    vit = build_backbone(settings, (32, 32)).module.eval()
    assert settled(settings, (32, 32)).pooling == done
    torch.testing.assert_close(vit(images), vit.fc_norm(POOLS[done](vit.forward_features(images))))


def test_a_cnn_has_no_token():
    with pytest.raises(InputError, match="does not pool by token"):
        settled(ModelSettings(name="resnet18", pooling="token"), (32, 32))


@pytest.mark.parametrize(
    ("name", "shape", "seen"),
    [
        ("eva02_tiny_patch14_224", (64, 64), (70, 70)),
        ("test_vit", (33, 48), (48, 48)),
        ("coat_lite_tiny", (40, 40), (64, 64)),
    ],
)
def test_every_pixel_reaches_a_network_of_patches(name, shape, seen):
    settings, image = ModelSettings(name=name), torch.randn(1, 1, *shape, requires_grad=True)
    build_backbone(settings, shape).module.eval()(image)[0, 0].backward()
    assert image.grad.all() and settled(settings, shape).input_size == seen


@pytest.mark.parametrize(
    ("name", "pooling", "options", "done"),
    [
        ("vit_tiny_patch16_224", "avg", {"img_size": 40}, "token"),
        ("vit_tiny_patch16_224", "max", {"img_size": 40, "global_pool": "max"}, "max"),
        ("test_vit3", "avg", {"img_size": 40}, "native"),
        ("test_resnet", "avg", {}, "avg"),
    ],
)
def test_a_model_of_format_1_scores_as_it_did(name, pooling, options, done, tmp_path):
    backbone, folder = timm.create_model(name, in_chans=1, num_classes=0, **options), Location.of(tmp_path)
    network, images = Network(backbone, backbone.head_hidden_size, 1).eval(), torch.randn(2, 1, 40, 40)
    (folder / WEIGHTS).write_bytes(pack_weights(torch.nn.ModuleList([network])))
    card = {"format_version": 1, "labels": ["a"], "network": {"name": name, "pooling": pooling}}
    (folder / CARD).write_json(card | {"preprocessing": {"shape": [40, 40]}, "mean": 0.5, "std": 0.5})
    for _ in range(2):  # a study that is extended saves the migrated card
        model = Model.load(folder, torch.device("cpu"))
        assert model.card.network.pooling == done
        torch.testing.assert_close(model.networks[0](images)[0], network(images)[0])
        (folder / CARD).write_json(model.card.model_dump())
