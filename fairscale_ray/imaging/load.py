"""A file to the 8-bit arrays that networks are fed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np

from fairscale_ray.common.errors import InputError, StorageError
from fairscale_ray.imaging.decode import decode
from fairscale_ray.imaging.files import UnreadableImage, is_volume, read_file
from fairscale_ray.imaging.masks import crop_to_mask, read_mask, resize_mask, widened
from fairscale_ray.imaging.settings import Channels, Preprocessing


def load_preprocessed(
    path: str, mask: str | None, preprocessings: Sequence[Preprocessing]
) -> list[np.ndarray]:
    """One uint8 array per preprocessing. Each is the same whichever others are asked for."""
    if any(preprocessing.volumetric != is_volume(path) for preprocessing in preprocessings):
        found, wanted = ("a volume", "2D images") if is_volume(path) else ("not a NIfTI volume", "volumes")
        raise UnreadableImage(f"it is {found}, but this study or model takes {wanted}")
    if is_volume(path):
        return _load_volume(path, mask, preprocessings)
    needs_mask = any(preprocessing.needs_mask for preprocessing in preprocessings)
    if needs_mask and mask is None:
        raise InputError(
            "Lung masking and cropping need a mask for each image: set data.masks or a mask column."
        )
    with _reading():
        data = read_file(path)
        decoded = {colour: decode(data, colour) for colour in {each.is_colour for each in preprocessings}}
    with _reading("its mask: "):
        lungs = read_mask(str(mask), as_grey(decoded[min(decoded)])) if needs_mask else None
    return [preprocess(decoded[each.is_colour], lungs, each) for each in preprocessings]


def preprocess(pixels: np.ndarray, mask: np.ndarray | None, preprocessing: Preprocessing) -> np.ndarray:
    """A decoded picture as a network gets it. The mask spans the same field, at any size."""
    if mask is not None and preprocessing.lungs == "crop":
        pixels = crop_to_mask(pixels, (mask > 0).view(np.uint8), preprocessing.crop_margin)
    pixels = _resize(pixels, preprocessing.shape)
    if preprocessing.clahe or preprocessing.equalize:
        pixels = _equalised(pixels, preprocessing)
    if preprocessing.is_colour:
        pixels = (
            np.ascontiguousarray(np.moveaxis(pixels, 2, 0)) if pixels.ndim == 3 else np.stack([pixels] * 3)
        )
    if mask is not None and preprocessing.lungs == "mask":
        if not mask.any():
            raise UnreadableImage("its mask: it is empty, so masking would leave nothing")
        pixels *= widened((mask > 0).view(np.uint8), preprocessing.mask_margin, preprocessing.shape)
    return pixels


def _equalised(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    if pixels.ndim == 3:  # channel by channel would change the hues
        brightness, *hues = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
        return cv2.cvtColor(cv2.merge([_equalised(brightness, preprocessing), *hues]), cv2.COLOR_YCrCb2RGB)
    if preprocessing.clahe:
        tiles = (preprocessing.clahe_grid, preprocessing.clahe_grid)
        return cv2.createCLAHE(preprocessing.clahe, tiles).apply(pixels)
    return cv2.equalizeHist(pixels)


def as_grey(decoded: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(decoded, cv2.COLOR_RGB2GRAY) if decoded.ndim == 3 else decoded


def load_mask(mask: str, shape: tuple[int, ...]) -> np.ndarray:
    """A boolean mask of this shape, over the whole X-ray or the brain's bounding box."""
    with _reading("its mask: "):
        if len(shape) == 2:
            return resize_mask(read_mask(mask), shape).astype(bool)
        from fairscale_ray.imaging import volumes

        brain = volumes.read_brain_mask(mask)
        return volumes.resize_volume(volumes.crop_to_brain(brain.astype(np.float32), brain), shape) > 0.5


def load_preprocessed_mask(path: str, mask: str, preprocessing: Preprocessing) -> np.ndarray:
    """A boolean mask that lies on the preprocessed image, also when it is cropped or the mask padded."""
    if preprocessing.volumetric:
        return load_mask(mask, preprocessing.shape)
    with _reading():
        lungs = read_mask(mask, decode(read_file(path)))
    if preprocessing.lungs == "crop":
        lungs = crop_to_mask(lungs, lungs, preprocessing.crop_margin)
    return resize_mask(lungs, preprocessing.shape).astype(bool)


def has_colour_axis(pixels: np.ndarray) -> bool:
    """No side of a preprocessed volume is as short as three."""
    return pixels.ndim == 3 and len(pixels) == Channels.COLOUR


def as_picture(pixels: np.ndarray) -> np.ndarray:
    """A 2D image with any colour last; of a RAS volume, the middle axial slice with the face up."""
    if has_colour_axis(pixels):
        return np.moveaxis(pixels, 0, 2)
    return pixels if pixels.ndim == 2 else np.rot90(pixels[:, :, pixels.shape[2] // 2]).copy()


def _resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Area averaging. Exact halving has a fast path, so it does most of the work."""
    while all(
        side % 2 == 0 and side >= 4 * wanted for side, wanted in zip(pixels.shape[:2], shape, strict=True)
    ):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinking = pixels.shape[0] >= shape[0] and pixels.shape[1] >= shape[1]
    return cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def _load_volume(path: str, mask: str | None, preprocessings: Sequence[Preprocessing]) -> list[np.ndarray]:
    from fairscale_ray.imaging import volumes  # loads torch

    with _reading():
        volume = volumes.read_volume(path)
    with _reading("its mask: "):
        brain = volumes.read_brain_mask(mask, volume) if mask else None
    voxels = volumes.crop_to_brain(np.asarray(volume.dataobj), brain)
    return [
        volumes.scale_volume(volumes.resize_volume(voxels, preprocessing.shape))
        for preprocessing in preprocessings
    ]


@contextmanager
def _reading(prefix: str = "") -> Iterator[None]:
    """Decoders answer a damaged file with errors of any type."""
    try:
        yield
    except (MemoryError, StorageError):
        raise
    except Exception as error:
        raise UnreadableImage(prefix + (" ".join(str(error).split()) or type(error).__name__)) from error
