"""Geometric distortions during training and at prediction time (Wang et al.)."""

from dataclasses import asdict, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods.base import Method, method
from fairscale_warp import KINDS, ColourJitter, Distortions, Jitter

Kinds = Annotated[tuple[Literal["rotation", "shear", "scale", "fisheye"], ...], Field(min_length=1)]
Strength = Annotated[float, Field(gt=0, le=1.5)]  # beyond this a scaled or sheared image collapses
Share = Annotated[float, Field(ge=0, le=1)]


@method("augment")
class Augment(Method):
    """One of rotation, shear, scale and fisheye per training image."""

    kinds: Kinds = KINDS  # type: ignore[assignment]
    strength: Strength = 1.0
    fixed: bool = False

    def distort(self, distortions: Distortions) -> Distortions:
        if distortions.kinds and (distortions.strength, distortions.fixed) != (self.strength, self.fixed):
            raise ValueError("distortions in one arm must share their strength and their `fixed` setting")
        kinds = tuple(kind for kind in KINDS if kind in (*distortions.kinds, *self.kinds))
        return replace(distortions, kinds=kinds, strength=self.strength, fixed=self.fixed)


for kind in KINDS:
    fields = {
        "__annotations__": {"kinds": Kinds},
        "kinds": (kind,),
        "__doc__": f"`augment` with {kind} alone.",
    }
    method(kind)(type(kind.title(), (Augment,), {**fields, "__module__": __name__}))


@method("jitter")
class LightAugment(Method):
    """Light flips, turns, shifts and zooms, by default those of Kwasniewska and Szankin."""

    horizontal_flip: Share = 0.5
    vertical_flip: Share = 0.0
    degrees: Annotated[float, Field(ge=0, le=180)] = 5.0
    shift_x: Share = 0.1
    shift_y: Share = 0.05
    zoom: Annotated[float, Field(ge=0, le=0.9)] = 0.15

    def distort(self, distortions: Distortions) -> Distortions:
        return replace(distortions, jitter=Jitter(**asdict(self)))


@method("colour-jitter")
class LightColour(Method):
    """Light changes of brightness, contrast, saturation and hue."""

    brightness: Share = 0.2
    contrast: Share = 0.2
    saturation: Share = 0.2
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.02

    def preprocess(self, preprocessing: Preprocessing) -> Preprocessing:
        if not preprocessing.is_colour:
            raise ValueError("colour-jitter is for colour images, and these are grey")
        return preprocessing

    def distort(self, distortions: Distortions) -> Distortions:
        return replace(distortions, colour=ColourJitter(**asdict(self)))


@method("tta")
class TestTimeAugment(Method):
    """Average the probabilities of 12 distorted views of each image."""

    after_training = True
    kinds: Kinds = KINDS  # type: ignore[assignment]
    strength: Strength = 1.0
    per_kind: Annotated[int, Field(ge=1, le=100)] = 3

    def views(self, shape: tuple[int, ...]) -> np.ndarray:
        return Distortions(self.kinds, self.strength).views(self.per_kind, shape)
