"""Encoders from the hub, a plugin or Python: their features, and saving and loading them."""

import json
from pathlib import Path

import local
import numpy as np
import photographs
import pytest
import timm
import torch
from torch import nn

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.settings import Channels
from fairscale_ray.models.backbones.registry import build_backbone, for_linear_head, settled
from fairscale_ray.models.model import Model
from fairscale_ray.models.settings import ModelSettings

pytestmark = pytest.mark.slow
PLUGIN = Path(__file__).parents[2] / "docs" / "examples" / "own_encoder.py"
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "patch_size": 8,
    "image_size": 32,
}
CONFIGS = {
    "vit": SMALL,
    "dinov2": SMALL,
    "dinov2_with_registers": SMALL | {"num_register_tokens": 2},
    "clip": {
        "vision_config": SMALL,
        "text_config": {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2},
    },
    "siglip_vision_model": SMALL,
    "convnext": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
    "resnet": {"hidden_sizes": [8, 16], "depths": [1, 1], "embedding_size": 8},
}


def described(kind, **settings):
    """As if the hub had been asked already."""
    design = {"config": CONFIGS[kind] | {"model_type": kind}, "mean": [0.5] * 3, "std": [0.25] * 3}
    return {"name": f"nobody/{kind}", "pretrained": False, "design": json.dumps(design), **settings}


def from_hub(name):
    try:
        return settled(for_linear_head(ModelSettings(name=name), (224, 224)), (224, 224))
    except InputError as error:
        if "cannot fetch" not in str(error):
            raise
        pytest.skip("needs the Hugging Face hub")


def features(settings, pixels):
    backbone = build_backbone(settings, pixels.shape[2:], Channels.COLOUR, initialise=True)
    mean, std = (torch.tensor(each)[:, None, None] for each in (backbone.mean, backbone.std))
    return backbone.module.eval()((pixels / 255 - mean) / std)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    photographs.write_photographs(folder := tmp_path_factory.mktemp("photographs"), count=160)
    return folder


@torch.no_grad()
def test_dinov2_gives_what_transformers_itself_does():
    from transformers import AutoImageProcessor, AutoModel

    settings, pixels = (
        from_hub("facebook/dinov2-small"),
        torch.randint(0, 256, (2, 3, 224, 224), dtype=torch.uint8),
    )
    inputs = AutoImageProcessor.from_pretrained(settings.name)(
        list(pixels), do_resize=False, do_center_crop=False, return_tensors="pt"
    )
    tokens = AutoModel.from_pretrained(settings.name)(**inputs).last_hidden_state
    torch.testing.assert_close(
        features(settings, pixels), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), atol=1e-3, rtol=0
    )


@torch.no_grad()
def test_a_hub_name_gives_timms_own_network():
    pixels = torch.randint(0, 256, (2, 3, 224, 224))
    found = features(from_hub("hf-hub:timm/resnet18.a1_in1k"), pixels)
    torch.testing.assert_close(found, features(ModelSettings(name="resnet18.a1_in1k"), pixels))


@pytest.mark.parametrize("channels", Channels)
@pytest.mark.parametrize("kind", CONFIGS)
def test_every_parameter_of_a_transformers_model_gets_a_gradient(kind, channels):
    """Or DDP would wait for it."""
    backbone = build_backbone(ModelSettings(**described(kind)), (44, 52), channels)
    found = backbone.module(torch.rand(2, channels, 44, 52))
    found.sum().backward()
    assert found.shape == (2, backbone.width) and all(
        each.grad is not None for each in backbone.module.parameters()
    )


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("source", ["transformers", "plugin", "module"])
def test_it_is_saved_and_scores_raw_files_as_it_did_in_the_study(root, tmp_path, source, frozen):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
    settings, code = {
        "transformers": ({"model": described("dinov2")}, None),
        "plugin": ({"model": {"name": "two-layers"}, "plugins": [str(PLUGIN)]}, PLUGIN),
        "module": ({"model": {"module": module}}, nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())),
    }[source]
    before = module[0].weight.clone()
    plan, (model,) = local.publish(
        tmp_path, {"model.frozen": frozen, "train.epochs": 2}, photographs.study(root, **settings)
    )
    folder, files = tmp_path / "models/baseline/seed-0", plan.table("test")[["path"]]
    found = fairscale_ray.predict(folder, files, encoder=code)
    np.testing.assert_allclose(found[list(photographs.HUES)], model.evaluation.read("test").values, atol=0.01)
    assert torch.equal(module[0].weight, before)
    if code is not None:
        assert "def forward" not in (folder / "model.json").read_text()
        with pytest.raises(InputError, match="--encoder"):
            fairscale_ray.predict(folder, files)


def test_other_weights_or_other_code_are_another_trial(root, tmp_path):
    def key(**settings):
        return local.plan(tmp_path, study=photographs.study(root, **settings))[1][0].trial.key.digest

    module = nn.Sequential(nn.Conv2d(3, 8, 3))
    assert (
        key(model={"module": module})
        == key(model={"module": module})
        != key(model={"module": nn.Sequential(nn.Conv2d(3, 8, 3))})
    )
    keys = []
    for old, new in (("", ""), ("# a feature", "# the feature"), ("relu()  #", "tanh()  #")):
        Location.of(tmp_path / "own.py").write_text(PLUGIN.read_text().replace(old, new))
        keys.append(key(model={"name": "two-layers"}, plugins=[str(tmp_path / "own.py")]))
    assert keys[0] == keys[1] != keys[2]


def test_a_module_that_cannot_take_the_images_is_refused_before_training(root, tmp_path):
    grey = nn.Conv2d(1, 4, 3)
    with pytest.raises(InputError, match="cannot turn an image of 3 × 24 × 24 into features"):
        local.train(tmp_path, study=photographs.study(root, model={"module": grey}))
    grey.mean, grey.std = [0.5], [0.25]
    with pytest.raises(InputError, match=r"data\.colour"):
        local.train(tmp_path, study=photographs.study(root, model={"module": grey}))


@torch.no_grad()
def test_a_trial_starts_from_the_pretrained_weights_that_timm_gives(tmp_path):
    from_hub("hf-hub:timm/resnet18.a1_in1k")  # or skip
    settings = {
        "model": {"name": "resnet18"},
        "train.epochs": 0,
        "data.phantom": {"train": 8, "validation": 4, "test": 4},
    }
    (planned,) = local.train(tmp_path, settings)[1]
    ours = Model.load(planned.trial.folder, local.CPU.device).networks[0].backbone
    images, theirs = torch.randn(2, 1, 32, 32), timm.create_model("resnet18", True, num_classes=0).eval()
    torch.testing.assert_close(ours(images), theirs(images.expand(-1, 3, -1, -1)), atol=1e-4, rtol=1e-3)
