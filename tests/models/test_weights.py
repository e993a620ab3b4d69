"""`model.weights` fills the whole backbone or is refused."""

import argparse
import pathlib
import shutil

import local
import pytest
import safetensors.torch
import timm
import torch
import torchvision

from fairscale_ray import InputError
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.models.backbones.registry import build_backbone, build_network
from fairscale_ray.models.model import pack_weights
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.planning.initial_weights import fetch_initial_weights, find_initial_weights
from fairscale_ray.results.format_1.faults import faults

SHAPE = (32, 32)


def disturbed(module):
    """So that no tensor equals its initial value."""
    for value in module.state_dict().values():
        if value.is_floating_point():
            value += 0.02 * torch.rand_like(value)
    return module.eval()


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def started(folder, shape=SHAPE, **model):
    """The backbone as a worker gets it."""
    settings, work = ModelSettings(**model), Location.of(folder)
    fetch_initial_weights(settings, Preprocessing(shape=shape), work)
    module = build_backbone(settings, shape).module
    module.load_state_dict(
        safetensors.torch.load(
            find_initial_weights(settings, Preprocessing(shape=shape), work).file.read_bytes()
        )
    )
    return module.eval()


CHECKPOINTS = {
    "plain": lambda state: state,
    "DataParallel": lambda state: under("module.", state),
    "nested": lambda state: {"epoch": 3, "model_state_dict": under("module._orig_mod.", state)},
    "Lightning": lambda state: {
        "state_dict": under("net.encoder.", state) | {"loss.pos_weight": torch.ones(3)},
        "hyper_parameters": {
            "root": pathlib.Path("data"),
            "args": argparse.Namespace(),
            "loss": torch.nn.BCELoss(),
        },
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2)}}}],
    },
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
@pytest.mark.parametrize("name", ["resnet18", "torchvision/resnet18"])
def test_a_colour_classifiers_checkpoint_gives_its_features(name, kind, tmp_path):
    source = disturbed(torchvision.models.resnet18(num_classes=14))
    torch.save(CHECKPOINTS[kind](source.state_dict()), file := tmp_path / "last.ckpt")
    source.fc, grey = torch.nn.Identity(), torch.randn(2, 1, *SHAPE)
    found = started(tmp_path, name=name, weights=str(file))(grey)
    torch.testing.assert_close(found, source(grey.expand(-1, 3, -1, -1)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ({"name": "small", "hidden": (8, 8)}, SHAPE),
        ({"name": "shallow"}, SHAPE),
        ({"name": "resnet10"}, (16, 16, 16)),
        ({"name": "test_resnet"}, SHAPE),
        ({"name": "test_resnet", "keep_classifier": True}, SHAPE),
        ({"name": "test_vit"}, (40, 64)),
        ({"name": "test_vit", "pooling": "avg"}, SHAPE),
        ({"name": "torchvision/shufflenet_v2_x0_5"}, SHAPE),
    ],
    ids=str,
)
def test_a_studys_own_weights_start_another(model, shape, tmp_path):
    settings = ModelSettings(**model)
    network = disturbed(build_network(settings, build_backbone(settings, shape), 2))
    (file := tmp_path / "weights.safetensors").write_bytes(pack_weights(torch.nn.ModuleList([network])))
    found = started(tmp_path, shape, **model, weights=str(file))
    torch.testing.assert_close(found.state_dict(), network.backbone.state_dict(), rtol=0, atol=0)


def test_a_vit_takes_weights_of_another_size_and_pooling(tmp_path):
    state = disturbed(timm.create_model("test_vit")).state_dict()
    torch.save({"state_dict": under("model.", state)}, file := tmp_path / "last.ckpt")
    found = started(tmp_path, name="test_vit", pooling="avg", weights=str(file))
    assert torch.equal(found.fc_norm.weight, state["norm.weight"])
    assert torch.equal(found.pos_embed[:, 0], state["pos_embed"][:, 0])


@pytest.mark.parametrize("name", ["resnet18", "torchvision/resnet18"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            lambda state: {k: v for k, v in state.items() if k != "bn1.running_var"},
            "lacks bn1.running_var\\.",
        ),
        (lambda state: timm.create_model("test_vit").state_dict(), "lacks conv1.weight"),
        (lambda state: state | {"bn1.bias": torch.ones(3)}, "size mismatch for bn1.bias"),
        (lambda state: timm.create_model("resnet34").state_dict(), "deeper.*layer1.2.conv1.weight"),
        (lambda state: under("student.", state) | under("teacher.", state), "'student.', 'teacher.'"),
        (lambda state: torch.nn.Linear(2, 2), "no weights that can be read safely"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cause(name, content, cause, tmp_path):
    torch.save(content(timm.create_model("resnet18").state_dict()), file := tmp_path / "own.pt")
    with pytest.raises(InputError, match=cause):
        started(tmp_path, name=name, weights=str(file))


def test_a_checkpoint_runs_no_code(tmp_path):
    class Copier:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "copied"))

    state = disturbed(build_backbone(ModelSettings(name="small"), SHAPE).module).state_dict()
    torch.save({"state_dict": state, "callback": Copier()}, file := tmp_path / "last.ckpt")
    torch.testing.assert_close(started(tmp_path, name="small", weights=str(file)).state_dict(), state)
    assert not (tmp_path / "copied").exists()


@pytest.mark.parametrize(("kind", "was_right"), [("plain", True), ("DataParallel", True), ("nested", False)])
def test_a_trial_of_format_1_is_kept_only_if_its_weights_were_loaded(kind, was_right, tmp_path):
    torch.save(CHECKPOINTS[kind](timm.create_model("test_resnet").state_dict()), file := tmp_path / "own.pt")
    few = {"data.phantom": {"train": 12, "validation": 6, "test": 4}}
    (planned,) = local.plan(tmp_path, few | {"model": {"name": "test_resnet", "weights": str(file)}})[1]
    assert any(faults(planned.trial, workers=1)) != was_right
