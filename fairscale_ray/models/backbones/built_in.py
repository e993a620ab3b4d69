"""A quick CNN for pictures or volumes, and the two networks of Kwasniewska and Szankin."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from torch import nn

from fairscale_ray.models.backbones.base import Backbone, Request, with_fixed_design
from fairscale_ray.models.settings import ModelSettings

HIDDEN_LAYERS = {"shallow": (256, 84), "shallow-wide": (64,)}


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    return with_fixed_design(settings, "avg")


def build(request: Request) -> Backbone:
    layers, width = NETWORKS[request.settings.name](request.channels, request.shape)
    module = nn.Sequential(*layers, nn.Flatten())
    return Backbone(module, width, *request.levels([0.5], [0.25]), unwrapped=request.fill(module))


def _small(channels: int, shape: Sequence[int]) -> tuple[list[nn.Module], int]:
    convolution, norm, pool = (
        getattr(nn, f"{kind}{len(shape)}d") for kind in ("Conv", "BatchNorm", "AdaptiveAvgPool")
    )
    layers: list[nn.Module] = []
    for narrow, wide in pairwise((channels, 16, 32, 32, 64)):
        layers += [
            convolution(narrow, wide, 3, stride=2, padding=1, bias=False),
            norm(wide),
            nn.ReLU(inplace=True),
        ]
    return [*layers, pool(1)], 64


def _shallow(channels: int, shape: Sequence[int]) -> tuple[list[nn.Module], int]:
    layers = [nn.Conv2d(channels, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(32, 48, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return layers, 48 * prod(((side - 4) // 2 - 4) // 2 for side in shape)


def _shallow_wide(channels: int, shape: Sequence[int]) -> tuple[list[nn.Module], int]:
    layers = [
        nn.Conv2d(channels, 64, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(64, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    return layers, 32 * prod((side - 2) // 2 for side in shape)


NETWORKS = {"small": _small, "shallow": _shallow, "shallow-wide": _shallow_wide}
