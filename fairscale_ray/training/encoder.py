"""A frozen backbone, whose features every trial that uses it shares."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.feed.features import FeatureStore, View
from fairscale_ray.imaging.settings import Channels
from fairscale_ray.models.backbones.base import Backbone
from fairscale_ray.models.backbones.registry import build_backbone
from fairscale_ray.models.model import unpack_weights
from fairscale_ray.models.settings import ModelSettings, Precision
from fairscale_warp import Level


@dataclass(frozen=True)
class Encoder:
    root: Location
    """Of the stores."""
    design: ModelSettings
    """Without the layers that follow it."""
    shape: tuple[int, ...]
    channels: Channels
    precision: Precision
    weights: Location | None
    """The driver writes this file before anything is embedded. None if the features are given."""
    seed: int | None = None
    """Of the weights, if they are random."""

    @cached_property
    def name(self) -> str | None:
        """Its file's name among the published models."""
        if self.weights is None:
            return None
        return f"encoder-{hashlib.sha256(self.weights.read_bytes()).hexdigest()[:16]}.safetensors"

    @cached_property
    def normalisation(self) -> tuple[Level, Level]:
        """The mean and standard deviation that it expects of pixels."""
        backbone = build_backbone(self.design, self.shape, self.channels)
        return backbone.mean, backbone.std

    def store(self, view: View) -> FeatureStore:
        if self.weights is None:
            return FeatureStore(self.root)
        name = fingerprint(self.name, self.design.stated(), self.channels.before(self.shape), self.precision)
        return FeatureStore(self.root / name / view.name)

    def load(self) -> Backbone:
        assert self.weights
        backbone = build_backbone(self.design, self.shape, self.channels)
        backbone.module.load_state_dict(unpack_weights(self.weights))
        return backbone
