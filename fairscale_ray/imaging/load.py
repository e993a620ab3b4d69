"""A file to the 8-bit arrays that networks are fed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np

from fairscale_ray.errors import InputError
from fairscale_ray.imaging.decode import decode
from fairscale_ray.imaging.files import IMAGE_SUFFIXES, UnreadableImage, is_volume, read_file
from fairscale_ray.imaging.masks import crop_to_mask, read_mask, resize_mask, widened
from fairscale_ray.imaging.settings import Preprocessing

__all__ = ["IMAGE_SUFFIXES", "UnreadableImage", "load_mask", "load_view_mask", "load_views", "preprocess"]


def load_views(path: str, mask: str | None, views: Sequence[Preprocessing]) -> list[np.ndarray]:
    """One uint8 array per view. Each is the same whichever others are asked for."""
    if any(view.volumetric != is_volume(path) for view in views):
        found, wanted = ("a volume", "2D images") if is_volume(path) else ("not a NIfTI volume", "volumes")
        raise UnreadableImage(f"it is {found}, but this study or model takes {wanted}")
    if is_volume(path):
        return _load_volume(path, mask, views)
    if mask is None and any(view.needs_mask for view in views):
        raise InputError(
            "Lung masking and cropping need a mask for each image: set data.masks or a mask column."
        )
    with _reading():
        pixels = decode(read_file(path))
    with _reading("its mask: "):
        lungs = read_mask(str(mask), pixels) if any(view.needs_mask for view in views) else None
    return [preprocess(pixels, lungs, view) for view in views]


def preprocess(pixels: np.ndarray, mask: np.ndarray | None, view: Preprocessing) -> np.ndarray:
    """One view of an 8-bit X-ray. The mask spans the same field, at any size."""
    if mask is not None and view.lungs == "crop":
        pixels = crop_to_mask(pixels, (mask > 0).view(np.uint8), view.crop_margin)
    pixels = _resize(pixels, view.shape)
    if view.clahe:
        pixels = cv2.createCLAHE(view.clahe, (view.clahe_grid, view.clahe_grid)).apply(pixels)
    elif view.equalize:
        pixels = cv2.equalizeHist(pixels)
    if mask is not None and view.lungs == "mask":
        if not mask.any():
            raise UnreadableImage("its mask: it is empty, so masking would leave nothing")
        pixels *= widened((mask > 0).view(np.uint8), view.mask_margin, view.shape)
    return pixels


def load_mask(mask: str, shape: tuple[int, ...]) -> np.ndarray:
    """A boolean mask of this shape, over the whole X-ray or the brain's bounding box."""
    with _reading("its mask: "):
        if len(shape) == 2:
            return resize_mask(read_mask(mask), shape).astype(bool)
        from fairscale_ray.imaging import volumes

        brain = volumes.read_brain_mask(mask)
        return volumes.resize_volume(volumes.crop_to_brain(brain.astype(np.float32), brain), shape) > 0.5


def load_view_mask(path: str, mask: str, view: Preprocessing) -> np.ndarray:
    """A boolean mask that lies on this view of the image, also when it is cropped or the mask padded."""
    if view.volumetric:
        return load_mask(mask, view.shape)
    with _reading():
        lungs = read_mask(mask, decode(read_file(path)))
    if view.lungs == "crop":
        lungs = crop_to_mask(lungs, lungs, view.crop_margin)
    return resize_mask(lungs, view.shape).astype(bool)


def _resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Area averaging. Exact halving has a fast path, so it does most of the work."""
    while all(side % 2 == 0 and side >= 4 * wanted for side, wanted in zip(pixels.shape, shape, strict=True)):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinking = pixels.shape[0] >= shape[0] and pixels.shape[1] >= shape[1]
    return cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def _load_volume(path: str, mask: str | None, views: Sequence[Preprocessing]) -> list[np.ndarray]:
    from fairscale_ray.imaging import volumes  # loads torch

    with _reading():
        volume = volumes.read_volume(path)
    with _reading("its mask: "):
        brain = volumes.read_brain_mask(mask, volume) if mask else None
    voxels = volumes.crop_to_brain(np.asarray(volume.dataobj), brain)
    return [volumes.scale_volume(volumes.resize_volume(voxels, view.shape)) for view in views]


@contextmanager
def _reading(prefix: str = "") -> Iterator[None]:
    """Decoders answer a damaged file with errors of any type."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise UnreadableImage(prefix + (" ".join(str(error).split()) or type(error).__name__)) from error
