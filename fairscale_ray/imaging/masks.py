"""Lung masks, from a mask image or from a packed CheXmask row."""

import re

import cv2
import numpy as np
import pyarrow as pa

from fairscale_ray.imaging.decode import open_picture
from fairscale_ray.imaging.files import MASK_SEPARATOR, MOST_PIXELS, UnreadableImage, read_file, refuse_absurd

MARGIN_SIDE = 1024  # margins are given in pixels of an image of this size
TRIMMED = ",trimmed"  # ends a reference to a mask that was drawn on the image less its black border
_PACKED = re.compile(rf"(.+\.runs)#(\d+),(\d+),(\d+)({TRIMMED})?")


def pack_runs(height: str, width: str, runs: str, offset: int) -> tuple[bytes, str]:
    """A record for a `.runs` file at `offset`, and what to append to that file's path to refer to it."""
    text = f"{height} {width} {runs}".encode()
    record = pa.compress(text, "zstd", asbytes=True)
    return record, f"#{offset},{len(record)},{len(text)}"


def decode_runs(runs: np.ndarray, height: int, width: int) -> np.ndarray:
    """CheXmask's (start, length) pairs: counted from 1, row by row. Organs may overlap."""
    refuse_absurd((height, width), MOST_PIXELS)
    pixels = np.zeros(height * width, np.uint8)
    for start, length in runs.reshape(-1, 2).tolist():
        if start < 1 or start - 1 + length > pixels.size:
            raise UnreadableImage("its runs do not fit its Height and Width")
        pixels[start - 1 : start - 1 + length] = 1
    return pixels.reshape(height, width)


def read_mask(reference: str, image: np.ndarray | None = None) -> np.ndarray:
    """A 0/1 mask that spans the whole image, though not always at its size. Several files are joined."""
    if MASK_SEPARATOR in reference:
        first, *others = (read_mask(each, image) for each in reference.split(MASK_SEPARATOR))
        return np.maximum.reduce([first, *(resize_mask(each, first.shape) for each in others)])
    packed = _PACKED.fullmatch(reference)
    if not packed:
        picture = open_picture(read_file(reference))
        pixels = np.asarray(picture if len(picture.getbands()) == 1 else picture.convert("L"))
        return (pixels > (127 if picture.format == "JPEG" else 0)).astype(np.uint8)
    offset, length, text_length = (int(number) for number in packed.group(2, 3, 4))
    text = pa.decompress(read_file(packed[1], length, offset), text_length, "zstd", asbytes=True)
    numbers = np.array(text.split(), np.int64)
    mask = decode_runs(numbers[2:], int(numbers[0]), int(numbers[1]))
    if image is None or mask.shape != (MARGIN_SIDE, MARGIN_SIDE):
        return mask
    return _untrimmed(mask, image) if packed[5] else _unpadded(mask, image.shape)


def _unpadded(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """CheXmask's `Preprocessed` masks are for the image centre-padded to a square."""
    top, left = (round(MARGIN_SIDE * (1 - side / max(shape)) / 2) for side in shape)
    return mask[top : MARGIN_SIDE - top, left : MARGIN_SIDE - left]


def _untrimmed(mask: np.ndarray, image: np.ndarray) -> np.ndarray:
    """For MIMIC, CheXmask cut the image to the box of its pixels above 1 before padding it."""
    left, top, width, height = cv2.boundingRect((image > 1).view(np.uint8))
    if not width or (height, width) == image.shape:
        return _unpadded(mask, image.shape)
    box, whole = (height, width), np.zeros_like(image)
    whole[top : top + height, left : left + width] = resize_mask(_unpadded(mask, box), box)
    return whole


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)


def widened(mask: np.ndarray, margin: int, shape: tuple[int, ...]) -> np.ndarray:
    """The mask at `shape`, dilated by a disk. A distance transform costs the same for any radius."""
    side = min(MARGIN_SIDE, 4 * max(shape))
    distance = cv2.distanceTransform(1 - resize_mask(mask, (side, side)), cv2.DIST_L2, cv2.DIST_MASK_5)
    return (resize_mask(distance, shape) <= margin * side / MARGIN_SIDE).astype(np.uint8)


def crop_to_mask(pixels: np.ndarray, mask: np.ndarray, margin: int) -> np.ndarray:
    """The mask's bounding box, widened on the left and right only. An empty mask keeps everything."""
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return pixels
    rows = np.array([top, top + height]) / mask.shape[0]
    columns = np.array([left, left + width]) / mask.shape[1] + np.array([-margin, margin]) / MARGIN_SIDE
    spans = []
    for shares, side in zip((rows, columns), pixels.shape[:2], strict=True):
        start, stop = np.rint(shares.clip(0, 1) * side).astype(int)
        spans.append(slice(min(start, side - 1), max(stop, start + 1)))
    return pixels[tuple(spans)]
