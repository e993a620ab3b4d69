"""MONAI's ResNets, for volumes."""

from collections.abc import Sequence

from fairscale_ray.common.errors import InputError
from fairscale_ray.models.backbones.base import Backbone, Request, with_fixed_design
from fairscale_ray.models.settings import ModelSettings

NAMES = ("resnet10", "resnet18", "resnet34", "resnet50")


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    if settings.name not in NAMES:
        raise InputError(f"model.name: {settings.name!r} cannot read volumes. Use small, {', '.join(NAMES)}.")
    return with_fixed_design(settings, "avg")


def build(request: Request) -> Backbone:
    from monai.networks import nets

    module = getattr(nets, request.settings.name)(
        spatial_dims=3, n_input_channels=request.channels, conv1_t_stride=(1, 2, 2), feed_forward=False
    )
    return Backbone(module, module.in_planes, unwrapped=request.fill(module))
