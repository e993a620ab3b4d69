"""Backbones by name. Each maps one grey channel to a vector of features."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairscale_ray.errors import InputError, suggest
from fairscale_ray.training.network import Network
from fairscale_ray.training.settings import ModelSettings
from fairscale_ray.training.weights import fill

BUILT_IN = ("small", "shallow", "shallow-wide")
VOLUME_RESNETS = ("resnet10", "resnet18", "resnet34", "resnet50")
IMAGENET_GREY = (0.449, 0.226)


class Backbone(NamedTuple):
    module: nn.Module
    width: int
    mean: float = 0.5
    std: float = 0.25
    unwrapped: bool = False  # `model.weights` holds it inside a larger network


def build_backbone(settings: ModelSettings, shape: Sequence[int], initialise: bool = False) -> Backbone:
    """With `initialise`, load the pretrained or local weights; otherwise they are random."""
    name, pretrained = settings.name, initialise and settings.pretrained and not settings.weights
    file = settings.weights if initialise else None
    if is_timm(name, shape):
        # A given input size stands, because a saved model must be fed as it was trained.
        return _timm(settings if settings.input_size else settled(settings, shape), shape, pretrained, file)
    if name == "small":
        backbone = _small(len(shape))
    elif len(shape) == 3:
        backbone = _volume_resnet(name)
    elif name in BUILT_IN:
        backbone = _shallow(name, shape)
    else:
        return _torchvision(settings, pretrained, file)
    return backbone._replace(unwrapped=fill(backbone.module, file)) if file else backbone


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    """With the pooling and the input size that the backbone will really have, for trials and model cards."""
    if is_timm(settings.name, shape):
        import timm

        from fairscale_ray.training import timm_models

        if not timm.is_model(settings.name):
            names = [*BUILT_IN, *timm.list_models()]
            raise InputError(f"model.name: unknown {settings.name!r}. {suggest(settings.name, names)}")
        return timm_models.settled(settings, shape)
    if settings.input_size:
        raise InputError(f"model.input_size is for timm backbones, not {settings.name}. Remove it.")
    native = "token" if settings.name.startswith("torchvision/vit_") else "avg"
    if settings.pooling not in ("native", native):
        raise InputError(f"model.pooling: {settings.name} can only pool in its own way. Remove the setting.")
    return settings.pooled(native)


def build_network(settings: ModelSettings, backbone: Backbone, outputs: int) -> Network:
    hidden = settings.hidden or {"shallow": (256, 84), "shallow-wide": (64,)}.get(settings.name, ())
    penalties = (settings.l1, settings.l2, settings.activity_l2)
    return Network(
        backbone.module, backbone.width, outputs, hidden, settings.dropout, penalties, settings.frozen
    )


def starts_from_weights(settings: ModelSettings, shape: Sequence[int]) -> bool:
    return bool(settings.weights) or (
        settings.pretrained and len(shape) == 2 and settings.name not in BUILT_IN
    )


def is_timm(name: str, shape: Sequence[int]) -> bool:
    return len(shape) == 2 and name not in BUILT_IN and not name.startswith("torchvision/")


def _small(dimensions: int) -> Backbone:
    convolution, norm, pool = (
        getattr(nn, f"{kind}{dimensions}d") for kind in ("Conv", "BatchNorm", "AdaptiveAvgPool")
    )
    layers: list[nn.Module] = []
    for narrow, wide in pairwise((1, 16, 32, 32, 64)):
        layers += [
            convolution(narrow, wide, 3, stride=2, padding=1, bias=False),
            norm(wide),
            nn.ReLU(inplace=True),
        ]
    return Backbone(nn.Sequential(*layers, pool(1), nn.Flatten()), 64)


def _shallow(name: str, shape: Sequence[int]) -> Backbone:
    if name == "shallow":
        layers = [
            nn.Conv2d(1, 32, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(32, 48, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
        width = 48 * prod(((side - 4) // 2 - 4) // 2 for side in shape)
    else:
        layers = [nn.Conv2d(1, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
        width = 32 * prod((side - 2) // 2 for side in shape)
    return Backbone(nn.Sequential(*layers, nn.Flatten()), width)


def _volume_resnet(name: str) -> Backbone:
    if name not in VOLUME_RESNETS:
        raise InputError(f"model.name: {name!r} cannot read volumes. Use small, {', '.join(VOLUME_RESNETS)}.")
    from monai.networks import nets

    module = getattr(nets, name)(
        spatial_dims=3, n_input_channels=1, conv1_t_stride=(1, 2, 2), feed_forward=False
    )
    return Backbone(module, module.in_planes)


class _GreyToColour(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.expand(-1, 3, -1, -1)


def _torchvision(settings: ModelSettings, pretrained: bool, file: str | None) -> Backbone:
    from torchvision import models

    name, names = settings.name.removeprefix("torchvision/"), models.list_models(models)
    if name not in names:
        raise InputError(f"model.name: torchvision has no {name!r}. {suggest(name, names)}")
    module = models.get_model(name, weights="DEFAULT" if pretrained else None)
    path, last = [(path, layer) for path, layer in module.named_modules() if isinstance(layer, nn.Linear)][-1]
    if settings.keep_classifier:
        whole, width = nn.Sequential(_GreyToColour(), module, nn.ReLU()), last.out_features
    else:
        module.set_submodule(path, nn.Identity())
        whole, width = nn.Sequential(_GreyToColour(), module), last.in_features
    return Backbone(whole, width, *IMAGENET_GREY, unwrapped=fill(module, file) if file else False)


def _timm(settings: ModelSettings, shape: Sequence[int], pretrained: bool, file: str | None) -> Backbone:
    from fairscale_ray.training import timm_models

    module = timm_models.create(settings, shape, pretrained)
    unwrapped = fill(module, file, partial(timm_models.load, settings, shape)) if file else False
    mean, std = (float(torch.tensor(module.pretrained_cfg[key]).mean()) for key in ("mean", "std"))
    if settings.keep_classifier:
        return Backbone(nn.Sequential(module, nn.ReLU()), module.num_classes, mean, std, unwrapped)
    return Backbone(module, module.head_hidden_size, mean, std, unwrapped)
