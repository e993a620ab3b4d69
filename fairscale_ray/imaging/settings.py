"""How a file becomes a network's input. Saved with every model."""

from enum import IntEnum
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from fairscale_ray.common.settings import Settings


class Channels(IntEnum):
    GREY = 1
    COLOUR = 3

    def before(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one image's array. Grey has no axis of its own."""
        return shape if self is Channels.GREY else (int(self), *shape)


class Preprocessing(Settings):
    """In order: crop, resize, contrast, mask. Volumes use `shape` alone."""

    shape: tuple[PositiveInt, ...] = Field((224, 224), min_length=2, max_length=3)
    """Rows and columns of an X-ray, or the three sides of a volume in RAS order."""
    channels: Channels = Channels.GREY
    """Colour is red, green and blue, before the rows. Only its brightness is ever equalised."""
    equalize: bool = False
    """Equalise the histogram after resizing."""
    clahe: PositiveFloat | None = None
    """The clip limit of CLAHE, which replaces plain equalisation."""
    clahe_grid: PositiveInt = 8
    """CLAHE's tiles per side."""
    lungs: Literal["whole", "mask", "crop"] = "whole"
    """Keep the whole image, blank what lies outside the lungs and heart, or crop to them."""
    mask_margin: NonNegativeInt = 60
    """How far `mask` reaches beyond the lungs and heart, in pixels of a 1024 px image."""
    crop_margin: NonNegativeInt = 50
    """What `crop` adds on the left and right, in pixels of a 1024 px image."""

    @property
    def volumetric(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_colour(self) -> bool:
        return self.channels is Channels.COLOUR

    @property
    def array_shape(self) -> tuple[int, ...]:
        return self.channels.before(self.shape)

    @property
    def needs_mask(self) -> bool:
        return self.lungs != "whole" and not self.volumetric
