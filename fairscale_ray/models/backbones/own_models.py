"""A user's own encoder as a backbone."""

import hashlib
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.models.backbones.base import IMAGENET, Backbone, Request, with_fixed_design
from fairscale_ray.models.backbones.foreign import adapted
from fairscale_ray.models.own_encoders import OwnEncoder
from fairscale_ray.models.settings import OWN, ModelSettings


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    if settings.module is None:
        raise InputError(
            f"This model's encoder, {settings.name}, is your own code, which a saved model does not hold. Name the "
            "file that defines it with --encoder; from Python, `encoder` takes the module too."
        )
    if settings.keep_classifier:
        raise InputError("model.keep_classifier is not for your own encoder. Remove it.")
    settings = with_fixed_design(settings, "native")
    return settings if settings.design else settings.model_copy(update={"design": _design(settings.module)})


def build(request: Request) -> Backbone:
    encoder = request.settings.module.build()
    usual = IMAGENET if len(request.shape) == 2 else ((0.5,), (0.25,))
    stated = (getattr(encoder, name, value) for name, value in zip(("mean", "std"), usual, strict=True))
    mean, std = (torch.as_tensor(each).flatten().tolist() for each in stated)
    return adapted(request, encoder, _features, mean, std)


@cache
def _design(encoder: OwnEncoder) -> str:
    """With its weights, since its code may load them from a file that changes."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        try:
            state = encoder.build().state_dict()
        except Exception as error:
            raise InputError(
                f"model.name: cannot build {encoder.name}: {type(error).__name__}: {error}"
            ) from None
    digest = hashlib.sha256(encoder.code.encode())
    for weights in state.values():
        digest.update(weights.cpu().double().contiguous().numpy().tobytes())
    return OWN + digest.hexdigest()[:16]


def _features(encoder: nn.Module, images: Tensor) -> Tensor:
    """A feature map is averaged. Three axes could be tokens or channels first, so they are refused."""
    found = encoder(images)
    if not isinstance(found, Tensor) or found.ndim not in (2, images.ndim):
        raise TypeError(
            "it must return one tensor: a vector for each image, or a feature map with channels first"
        )
    return found if found.ndim == 2 else found.flatten(2).mean(2)
