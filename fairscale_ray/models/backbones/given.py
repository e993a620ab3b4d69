"""No backbone at all, for a study whose features are given."""

from collections.abc import Sequence

from torch import nn

from fairscale_ray.models.backbones.base import Backbone, Request
from fairscale_ray.models.settings import ModelSettings


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    return settings


def build(request: Request) -> Backbone:
    """Only the features themselves say how wide they are."""
    return Backbone(nn.Identity(), width=1)
