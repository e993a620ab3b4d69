"""Backbones by name. To add a family, write a module with `settled` and `build`, and list it in FAMILIES."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import torch

from fairscale_ray.imaging.settings import Channels, Preprocessing
from fairscale_ray.models.backbones import built_in
from fairscale_ray.models.backbones.base import Backbone, Request
from fairscale_ray.models.network import Network
from fairscale_ray.models.settings import GIVEN_FEATURES, OWN, ModelSettings


class Family(NamedTuple):
    name: str
    """Its module, which is imported on first use, since some libraries take seconds."""
    takes: Callable[[str, int], bool]
    """Whether it serves a name, for images with this many axes."""
    has_pretrained_weights: bool

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__package__}.{self.name}")


# The first that takes a name builds it.
FAMILIES = (
    Family("given", lambda name, axes: name == GIVEN_FEATURES, False),
    Family(
        "built_in", lambda name, axes: name in built_in.NETWORKS and (axes == 2 or name == "small"), False
    ),
    Family("monai_models", lambda name, axes: axes == 3, False),
    Family("torchvision_models", lambda name, axes: name.startswith("torchvision/"), True),
    Family(
        "transformers_models",
        lambda name, axes: "/" in name and not name.startswith(("hf-hub:", "hf_hub:")),
        True,
    ),
    Family("timm_models", lambda name, axes: True, True),
)
_OWN_FAMILY = Family("own_models", lambda name, axes: True, True)


def family_of(settings: ModelSettings, shape: Sequence[int]) -> Family:
    if settings.module is not None or str(settings.design).startswith(OWN):
        return _OWN_FAMILY
    return next(family for family in FAMILIES if family.takes(settings.name, len(shape)))


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    """With the pooling and the input size that the backbone will really have. Refuses what cannot be built."""
    return family_of(settings, shape).module.settled(settings, shape)


def for_linear_head(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    """With the pooling that serves a linear head best, where the family has a choice and the study makes none."""
    choose = getattr(family_of(settings, shape).module, "for_linear_head", None)
    return choose(settings) if choose else settings


def build_backbone(
    settings: ModelSettings,
    shape: Sequence[int],
    channels: Channels = Channels.GREY,
    initialise: bool = False,
) -> Backbone:
    """With `initialise`, load the pretrained or local weights; otherwise they are random."""
    # A given input size stands, because a saved model must be fed as it was trained.
    checked = settled(settings, shape)
    checked = checked.model_copy(update={"input_size": settings.input_size or checked.input_size})
    return family_of(settings, shape).module.build(Request(checked, tuple(shape), channels, initialise))


def hidden_layers(settings: ModelSettings) -> tuple[int, ...]:
    return settings.hidden or built_in.HIDDEN_LAYERS.get(settings.name, ())


def build_network(settings: ModelSettings, backbone: Backbone, outputs: int) -> Network:
    hidden = hidden_layers(settings)
    penalties = (settings.l1, settings.l2, settings.activity_l2)
    return Network(
        backbone.module, backbone.width, outputs, hidden, settings.dropout, penalties, settings.frozen
    )


@cache
def outline(settings: ModelSettings, preprocessing: Preprocessing, outputs: int) -> Network:
    """The network's layers, to be looked at. Building it leaves the random state as it was."""
    with torch.random.fork_rng(devices=[]):
        backbone = build_backbone(settings, preprocessing.shape, preprocessing.channels)
        return build_network(settings, backbone, outputs).to("meta")
