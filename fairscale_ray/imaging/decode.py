"""The bytes of a JPEG, PNG or DICOM file to 8-bit grey, bone white."""

import io
import warnings

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fairscale_ray.imaging.files import MOST_PIXELS, UnreadableImage, is_dicom, refuse_absurd
from fairscale_ray.imaging.levels import count_levels, extremes, to_shades, white_level

PNG_DEPTH_AT = 24  # the byte of the header that holds the bits per sample


def decode(data: bytes) -> np.ndarray:
    """At full size. A JPEG's reduced scales are quicker, but would score unlike its lossless copy."""
    if is_dicom(data):
        from fairscale_ray.imaging.dicom import decode_dicom

        return decode_dicom(data)
    picture = open_picture(data)
    if picture.format == "PNG" and data[PNG_DEPTH_AT] == 16:
        return _decode_deep_png(data)
    ImageOps.exif_transpose(picture, in_place=True)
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


def _decode_deep_png(data: bytes) -> np.ndarray:
    """Through OpenCV, because Pillow drops the low byte of 16-bit colour."""
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise UnreadableImage("this PNG file is damaged or cut short")
    levels, counts = count_levels(pixels)
    shades = to_shades(levels / white_level(extremes(levels, counts)[1]), counts)
    return shades[np.asarray(pixels, np.uint16)]
