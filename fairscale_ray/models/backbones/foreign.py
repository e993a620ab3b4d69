"""A module that knows nothing of this package, as a backbone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.models.backbones.base import Backbone, Request


class Normalise(nn.Module):
    """From 0 to 1, to a network's own scale. Grey is repeated for each of its channels."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], axes: int) -> None:
        super().__init__()
        self.mean, self.std = (
            nn.Buffer(torch.as_tensor(each).float().reshape(-1, *[1] * axes), persistent=False)
            for each in (mean, std)
        )

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class _Adapted(nn.Module):
    def __init__(
        self, normalise: Normalise, encoder: nn.Module, features: Callable[[Any, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.normalise, self.encoder, self.features = normalise, encoder, features

    def forward(self, images: Tensor) -> Tensor:
        return self.features(self.encoder, self.normalise(images))


def adapted(
    request: Request,
    encoder: nn.Module,
    features: Callable[[Any, Tensor], Tensor],
    mean: Sequence[float],
    std: Sequence[float],
) -> Backbone:
    """`features` gives a vector per image from the encoder and its input, which has a channel per entry of `mean`."""
    name, channels = request.settings.name, int(request.channels)
    if channels > len(mean):
        raise InputError(f"{name} takes grey, and these images are in colour. Set data.colour to false.")
    unwrapped = request.fill(encoder)
    module = _Adapted(Normalise(mean, std, len(request.shape)), encoder, features).requires_grad_()
    try:
        with torch.enable_grad():
            found = module.eval()(torch.zeros(1, channels, *request.shape))
            _set_aside_unused(module, found)
    except Exception as error:
        size = " × ".join(map(str, (len(mean), *request.shape)))
        raise InputError(f"{name} cannot turn an image of {size} into features: {error!s:.300}") from None
    mean_level, std_level = request.levels([0.0], [1.0])
    return Backbone(module.train(), found.shape[1], mean_level, std_level, unwrapped)


def _set_aside_unused(module: nn.Module, features: Tensor) -> None:
    """DDP would wait for ever for the gradient of a mask token or a pooler, so they become buffers."""
    reached, waiting = set(), [features.grad_fn]
    while waiting:
        if (step := waiting.pop()) is not None and step not in reached:
            reached.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    used = {id(step.variable) for step in reached if hasattr(step, "variable")}
    for layer in module.modules():
        for name, parameter in list(layer.named_parameters(recurse=False)):
            if id(parameter) not in used:
                delattr(layer, name)
                layer.register_buffer(name, parameter.detach())
