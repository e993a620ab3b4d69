"""What every family of backbones is asked for, and what it returns."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.imaging.settings import Channels
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.models.weights import Loader, fill, load_by_name


class Backbone(NamedTuple):
    module: nn.Module
    """From images to a vector of features."""
    width: int
    mean: float = 0.5
    std: float = 0.25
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
