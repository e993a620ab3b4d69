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

    def preprocess(self, preprocessing: Preprocessing) -> Preprocessing:
        return preprocessing.model_copy(update={"clahe": self.clip_limit, "clahe_grid": self.grid})


def _keeping(lungs: str, margin: int, preprocessing: Preprocessing) -> Preprocessing:
    if preprocessing.lungs != "whole":
        raise ValueError("mask and crop are alternatives; use one of them")
    return preprocessing.model_copy(update={"lungs": lungs, f"{lungs}_margin": margin})


@method("mask")
class Mask(Method):
    """Blank everything beyond a margin around the lungs and heart."""

    pictures_only = True
    margin: NonNegativeInt = 60

    def preprocess(self, preprocessing: Preprocessing) -> Preprocessing:
        return _keeping("mask", self.margin, preprocessing)


@method("crop")
class Crop(Method):
    """Crop to the box around the lungs and heart."""

    pictures_only = True
    margin: NonNegativeInt = 50

    def preprocess(self, preprocessing: Preprocessing) -> Preprocessing:
        return _keeping("crop", self.margin, preprocessing)
