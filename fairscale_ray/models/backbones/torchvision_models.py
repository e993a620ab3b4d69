"""torchvision's networks, which all take colour."""

from collections.abc import Sequence

from torch import Tensor, nn
from torchvision import models

from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.imaging.settings import Channels
from fairscale_ray.models.backbones.base import IMAGENET, Backbone, Request, with_fixed_design
from fairscale_ray.models.settings import ModelSettings

IMAGENET_GREY = (0.449, 0.226)


class _ToColour(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.expand(-1, Channels.COLOUR, -1, -1)


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    name, names = settings.name.removeprefix("torchvision/"), models.list_models(models)
    if name not in names:
        raise InputError(f"model.name: torchvision has no {name!r}. {suggest(name, names)}")
    return with_fixed_design(settings, "token" if name.startswith("vit_") else "avg")


def build(request: Request) -> Backbone:
    name = request.settings.name.removeprefix("torchvision/")
    module = models.get_model(name, weights="DEFAULT" if request.pretrained else None)
    path, last = [(path, layer) for path, layer in module.named_modules() if isinstance(layer, nn.Linear)][-1]
    if request.settings.keep_classifier:
        whole, width = nn.Sequential(_ToColour(), module, nn.ReLU()), last.out_features
    else:
        module.set_submodule(path, nn.Identity())
        whole, width = nn.Sequential(_ToColour(), module), last.in_features
    mean, std = IMAGENET if request.channels is Channels.COLOUR else IMAGENET_GREY
    return Backbone(whole, width, mean, std, unwrapped=request.fill(module))
