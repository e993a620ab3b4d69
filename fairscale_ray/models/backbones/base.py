"""What every family of backbones is asked for, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.imaging.settings import Channels
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.models.weights import Loader, fill, load_by_name
from fairscale_warp import Level

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(NamedTuple):
    module: nn.Module
    """From images to a vector of features."""
    width: int
    mean: Level = 0.5
    std: Level = 0.25
    unwrapped: bool = False
    """`model.weights` held it inside a larger network."""


@dataclass(frozen=True)
class Request:
    settings: ModelSettings
    shape: tuple[int, ...]
    channels: Channels
    initialise: bool
    """Load the pretrained or local weights. Otherwise they are random."""

    @property
    def pretrained(self) -> bool:
        return self.initialise and self.settings.pretrained and not self.settings.weights

    def levels(self, mean: Sequence[float], std: Sequence[float]) -> tuple[Level, Level]:
        """A network's own normalisation, for these images. Grey gets the mean over its channels."""
        if self.channels is Channels.COLOUR:
            return tuple(np.broadcast_to(mean, 3).tolist()), tuple(np.broadcast_to(std, 3).tolist())
        return float(torch.tensor(mean).mean()), float(torch.tensor(std).mean())

    def fill(self, module: nn.Module, load: Loader = load_by_name) -> bool:
        """Load `model.weights` if that is asked for, and say whether it had to be unwrapped."""
        file = self.settings.weights
        return fill(module, file, load) if file and self.initialise else False


def with_fixed_design(settings: ModelSettings, pooling: str) -> ModelSettings:
    """For a backbone that pools in one way and takes the image as it comes."""
    if settings.input_size:
        raise InputError(f"model.input_size is for timm backbones, not {settings.name}. Remove it.")
    if settings.pooling not in ("native", pooling):
        raise InputError(f"model.pooling: {settings.name} can only pool in its own way. Remove the setting.")
    return settings.pooled(pooling)
