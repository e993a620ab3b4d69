"""Brain MRI: reorient, mask, crop to the brain, resize, scale."""

import gzip
import io

import nibabel as nib
import numpy as np
from monai.transforms import Resize
from monai.transforms.utils import generate_spatial_bounding_box
from nibabel.processing import resample_from_to

from fairscale_ray.imaging.files import MASK_SEPARATOR, MOST_VOXELS, UnreadableImage, read_file, refuse_absurd

BRIGHTEST_PERCENTILE = 99.9  # a few bright vessels would otherwise take most of the 256 levels
HEAD_LEVEL = 0.1  # without a mask, what is this bright relative to the brightest is the head


def read_volume(path: str) -> nib.Nifti1Image:
    """With its axes in RAS order."""
    data = read_file(path)
    stream = gzip.open(io.BytesIO(data)) if path.lower().endswith(".gz") else io.BytesIO(data)  # noqa: SIM115
    header = stream.read(nib.Nifti2Header.sizeof_hdr)
    stream.seek(0)
    kinds = [
        kind for kind in (nib.Nifti1Image, nib.Nifti2Image) if kind.header_class.may_contain_header(header)
    ]
    if not kinds:
        raise UnreadableImage("it is not a NIfTI volume")
    volume = kinds[0].from_stream(stream)
    refuse_absurd(volume.shape, MOST_VOXELS)
    if volume.ndim < 3 or np.prod(volume.shape[3:]) != 1:
        raise UnreadableImage(f"its shape is {volume.shape}, not that of one 3D volume")
    voxels = np.nan_to_num(volume.get_fdata(dtype=np.float32), posinf=0, neginf=0).reshape(volume.shape[:3])
    return nib.as_closest_canonical(nib.Nifti1Image(voxels, volume.affine))


def read_brain_mask(reference: str, grid: nib.Nifti1Image | None = None) -> np.ndarray:
    """One rule serves masks, segmentations and tissue probability maps: their sum exceeds a half."""
    layers = [read_volume(path) for path in reference.split(MASK_SEPARATOR)]
    grid = layers[0] if grid is None else grid
    total = np.zeros(grid.shape, np.float32)
    for layer in layers:
        aligned = layer.shape == grid.shape and np.allclose(layer.affine, grid.affine, atol=1e-3)
        total += np.asarray((layer if aligned else resample_from_to(layer, grid, order=0)).dataobj)
    if not (total > 0.5).any():
        raise UnreadableImage("it is empty or lies outside the volume")
    return total > 0.5


def crop_to_brain(voxels: np.ndarray, brain: np.ndarray | None) -> np.ndarray:
    """Zero outside the brain, and cut to its bounding box. Without a mask, cut to the head."""
    voxels = voxels - min(0, voxels.min())
    if brain is not None:
        voxels = voxels * brain
    if not voxels.any():
        raise UnreadableImage("the volume is blank")
    if brain is None:
        brain = voxels > HEAD_LEVEL * _brightest(voxels)
    starts, stops = generate_spatial_bounding_box(brain[None])
    return voxels[tuple(slice(*ends) for ends in zip(starts, stops, strict=True))]


def resize_volume(voxels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    resize = Resize(shape, mode="trilinear", align_corners=False, anti_aliasing=True)
    return np.asarray(resize(np.ascontiguousarray(voxels[None], np.float32))[0])  # type: ignore[arg-type]


def scale_volume(voxels: np.ndarray) -> np.ndarray:
    return np.rint(255 * (voxels / _brightest(voxels)).clip(0, 1)).astype(np.uint8)


def _brightest(voxels: np.ndarray) -> float:
    return float(np.percentile(voxels[voxels > 0], BRIGHTEST_PERCENTILE))
