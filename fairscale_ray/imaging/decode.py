"""The bytes of a JPEG, PNG or DICOM file to 8-bit grey, bone white, or to colour."""

import io
import warnings

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fairscale_ray.imaging.files import MOST_PIXELS, UnreadableImage, is_dicom, refuse_absurd
from fairscale_ray.imaging.levels import count_levels, extremes, to_shades, white_level

PNG_DEPTH_AT = 24  # the byte of the header that holds the bits per sample


def decode(data: bytes, colour: bool = False) -> np.ndarray:
    """(rows, columns) or, if `colour` is wanted and the file has channels, (rows, columns, 3).

    At full size: a JPEG's reduced scales are quicker, but would score unlike its lossless copy.
    """
    if is_dicom(data):
        from fairscale_ray.imaging.dicom import decode_dicom

        return decode_dicom(data, colour)
    picture = open_picture(data)
    if picture.format == "PNG" and data[PNG_DEPTH_AT] == 16:
        return _decode_deep_png(data, colour and Image.getmodebase(picture.mode) != "L")
    ImageOps.exif_transpose(picture, in_place=True)
    mode = "RGB" if colour and Image.getmodebase(picture.mode) != "L" else "L"
    return np.asarray(picture if picture.mode == mode else picture.convert(mode))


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


def _decode_deep_png(data: bytes, colour: bool) -> np.ndarray:
    """Through OpenCV, because Pillow drops the low byte of 16-bit colour."""
    channels = cv2.IMREAD_COLOR_RGB if colour else cv2.IMREAD_GRAYSCALE
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), channels | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise UnreadableImage("this PNG file is damaged or cut short")
    levels, counts = count_levels(pixels)
    shades = to_shades(levels / white_level(extremes(levels, counts)[1]), counts)
    return shades[np.asarray(pixels, np.uint16)]
