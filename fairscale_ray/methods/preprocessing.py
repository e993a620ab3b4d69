"""Contrast and lung preprocessing, from the preprocessing paper."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods.base import Method, method


@method("clahe")
class Clahe(Method):
    """Contrast-limited adaptive histogram equalisation."""

    pictures_only = True
    clip_limit: PositiveFloat = 2.0
    grid: PositiveInt = 8

    def preprocess(self, view: Preprocessing) -> Preprocessing:
        return view.model_copy(update={"clahe": self.clip_limit, "clahe_grid": self.grid})


def _keeping(lungs: str, margin: int, view: Preprocessing) -> Preprocessing:
    if view.lungs != "whole":
        raise ValueError("mask and crop are alternatives; use one of them")
    return view.model_copy(update={"lungs": lungs, f"{lungs}_margin": margin})


@method("mask")
class Mask(Method):
    """Blank everything beyond a margin around the lungs and heart."""

    pictures_only = True
    margin: NonNegativeInt = 60

    def preprocess(self, view: Preprocessing) -> Preprocessing:
        return _keeping("mask", self.margin, view)


@method("crop")
class Crop(Method):
    """Crop to the box around the lungs and heart."""

    pictures_only = True
    margin: NonNegativeInt = 50

    def preprocess(self, view: Preprocessing) -> Preprocessing:
        return _keeping("crop", self.margin, view)
