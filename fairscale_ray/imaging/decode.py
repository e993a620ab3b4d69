"""The bytes of a JPEG, PNG or DICOM file to 8-bit grey, bone white."""

import io
import warnings

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fairscale_ray.imaging.files import MOST_PIXELS, UnreadableImage, refuse_absurd


def decode(data: bytes, at_least: int | None = None) -> np.ndarray:
    """A JPEG comes at the smallest of the scales 1/8, 1/4, 1/2 and 1 that leaves `at_least` px a side."""
    if data[128:132] == b"DICM":
        from fairscale_ray.imaging.dicom import decode_dicom

        return decode_dicom(data)
    picture = open_picture(data)
    if at_least:
        picture.draft("L", (at_least, at_least))
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I"):
        pixels = np.asarray(picture)
        return cv2.convertScaleAbs(pixels, alpha=255 / white_level(int(pixels.max())))
    return np.asarray(picture if picture.mode == "L" else picture.convert("L"))


def open_picture(data: bytes) -> Image.Image:
    """Reads the header only."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(io.BytesIO(data), formats=["JPEG", "PNG"])
    except UnidentifiedImageError:
        raise UnreadableImage("it is not a JPEG, PNG or DICOM image") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(
            f"it is above the limit of {MOST_PIXELS:,} values; store a smaller copy"
        ) from None
    refuse_absurd(picture.size, MOST_PIXELS)
    return picture


def white_level(brightest: int) -> int:
    """16-bit files often hold a detector's 10, 12 or 14 bits, which would come out nearly black."""
    bits = max(8, brightest.bit_length())
    return 2 ** (bits + bits % 2) - 1
