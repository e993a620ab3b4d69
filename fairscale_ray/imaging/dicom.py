"""A DICOM radiograph as a viewer shows it: rescale, then VOI LUT or window, then polarity."""

import io

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

from fairscale_ray.imaging.decode import white_level
from fairscale_ray.imaging.files import MOST_PIXELS, UnreadableImage, refuse_absurd


def decode_dicom(data: bytes) -> np.ndarray:
    dataset = pydicom.dcmread(io.BytesIO(data))
    if "PixelData" not in dataset:
        raise UnreadableImage("this DICOM file holds no pixels; it is a report or is cut short")
    refuse_absurd((dataset.Rows, dataset.Columns), MOST_PIXELS)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnreadableImage("this DICOM file has several frames; convert volumes to NIfTI")
    if dataset.PhotometricInterpretation == "PALETTE COLOR" or dataset.BitsAllocated > 16:
        raise UnreadableImage("this DICOM file is not a radiograph of up to 16 bits")
    stored = dataset.pixel_array
    if stored.ndim == 3:
        stored = cv2.cvtColor(stored, cv2.COLOR_RGB2GRAY)
    # The display pipeline runs once per grey level, not once per pixel.
    lowest = min(0, int(stored.min()))
    levels = np.arange(lowest, int(stored.max()) + 1)
    brightness = _brightness(levels, dataset)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        brightness = 1 - brightness
    shades = np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)
    return shades[stored.astype(np.int32) - lowest if lowest else stored]


def _brightness(levels: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """From 0 to 1 for each stored level."""
    values = apply_modality_lut(levels, dataset)
    if dataset.get("VOILUTSequence"):
        bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        return apply_voi(np.rint(values).astype(np.int64), dataset) / (2**bits - 1)
    if dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        centre, width = (float(np.ravel(value)[0]) for value in (dataset.WindowCenter, dataset.WindowWidth))
        black, white = apply_windowing(centre + np.array([-10.0, 10.0]) * width, dataset)
        return (apply_windowing(values, dataset) - black) / (white - black)
    if levels[0] < 0 or dataset.get("ModalityLUTSequence"):
        return (values - values.min()) / max(np.ptp(values), 1e-9)
    brightness = levels / min(white_level(int(levels[-1])), 2**dataset.BitsStored - 1)
    return brightness if values[-1] >= values[0] else 1 - brightness
