"""A DICOM radiograph as a viewer shows it: rescale, then VOI LUT or window, then polarity."""

import io

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_windowing
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from fairscale_ray.imaging.files import MOST_PIXELS, UnreadableImage, refuse_absurd
from fairscale_ray.imaging.jpeg_codecs import register_decoders
from fairscale_ray.imaging.levels import count_levels, extremes, to_shades, white_level

LEAST_CONTRAST = 1 / 8  # a window or VOI LUT that leaves less was meant for other values


def decode_dicom(data: bytes, colour: bool = False) -> np.ndarray:
    dataset = _read(data)
    register_decoders(dataset.file_meta.TransferSyntaxUID)
    stored = dataset.pixel_array
    if stored.ndim == 3 and colour and stored.dtype == np.uint8:
        return stored
    if stored.ndim == 3 and not colour:
        stored = cv2.cvtColor(stored, cv2.COLOR_RGB2GRAY)
    # The display pipeline runs once per grey level, not once per pixel.
    levels, counts = count_levels(stored)
    padding = _is_padding(levels, dataset)
    counts[padding] = 0
    if not counts.any():
        raise UnreadableImage("this DICOM file holds nothing but padding")
    brightness = _as_displayed(levels, dataset)
    if brightness is None or np.ptp(extremes(brightness, counts)) < LEAST_CONTRAST:
        brightness = _by_range(levels, counts, dataset)
    shades = to_shades(np.where(padding, 0, brightness), counts)
    return shades[stored - levels[0] if levels[0] else stored]


def _read(data: bytes) -> pydicom.Dataset:
    dataset = pydicom.dcmread(io.BytesIO(data), force=True)
    if "PixelData" not in dataset:
        raise UnreadableImage("this DICOM file holds no pixels; it is a report or is cut short")
    refuse_absurd((dataset.Rows, dataset.Columns), MOST_PIXELS)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise UnreadableImage("this DICOM file has several frames; convert volumes to NIfTI")
    if dataset.PhotometricInterpretation == "PALETTE COLOR" or dataset.BitsAllocated > 16:
        raise UnreadableImage("this DICOM file is not a radiograph of up to 16 bits")
    if "TransferSyntaxUID" not in dataset.file_meta:  # a bare data set, as older archives export
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    dataset.VOILUTFunction = dataset.get("VOILUTFunction") or "LINEAR"
    return dataset


def _is_padding(levels: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    if dataset.get("PixelPaddingValue") is None:
        return np.zeros(len(levels), bool)
    given = [dataset.PixelPaddingValue, dataset.get("PixelPaddingRangeLimit")]
    # Some writers give a signed image's padding as an unsigned number.
    kind = np.int16 if dataset.PixelRepresentation else np.uint16
    ends = np.array([end for end in given if end is not None]).astype(kind)
    return (levels >= ends.min()) & (levels <= ends.max())


def _as_displayed(levels: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray | None:
    """From 0 to 1 for each stored level, if the file has a VOI LUT or a window."""
    if dataset.SamplesPerPixel > 1:
        return None
    if dataset.get("ModalityLUTSequence"):
        values = _look_up(levels, dataset.ModalityLUTSequence[0])
    else:
        slope, intercept = (
            float(dataset.get("RescaleSlope") or 1),
            float(dataset.get("RescaleIntercept") or 0),
        )
        values = levels * slope + intercept
    if dataset.get("VOILUTSequence"):
        lut = dataset.VOILUTSequence[0]
        # A table may declare more bits than its entries use, or fewer.
        top, declared = int(_entries(lut).max()), 2 ** lut.LUTDescriptor[2] - 1
        brightness = _look_up(values, lut) / min(white_level(top), max(top, declared))
    elif dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        centre, width = (float(np.ravel(value)[0]) for value in (dataset.WindowCenter, dataset.WindowWidth))
        black, white = apply_windowing(centre + np.array([-10.0, 10.0]) * width, dataset)
        brightness = (apply_windowing(values, dataset) - black) / (white - black)
    else:
        return None
    return 1 - brightness if dataset.PhotometricInterpretation == "MONOCHROME1" else brightness


def _by_range(levels: np.ndarray, counts: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """From 0 to 1 for each stored level, by the range that the picture uses."""
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    bits, signed = dataset.BitsStored, dataset.PixelRepresentation
    if dataset.get("ModalityLUTSequence"):
        lut = dataset.ModalityLUTSequence[0]
        levels, bits, signed = _look_up(levels, lut), lut.LUTDescriptor[2], False
    elif float(dataset.get("RescaleSlope") or 1) < 0:
        inverted = not inverted
    # Turned before it is scaled, so that both polarities of a picture get one scale.
    if inverted and signed:
        levels = -1 - levels
    elif inverted:
        levels = (2**bits - 1 if bits < 16 else white_level(extremes(levels, counts)[1])) - levels
    if signed:
        levels = levels - _black_level(levels, counts, bits)
    return levels / min(white_level(extremes(levels, counts)[1]), 2**bits - 1)


def _black_level(levels: np.ndarray, counts: np.ndarray, bits: int) -> float:
    """Of signed pixels: the floor of their range if they come near it, else the lowest of them, or 0."""
    darkest, brightest = extremes(levels, counts)
    lowest = max(levels[counts > 0].min(), darkest - (brightest - darkest) / 32)  # a stray counts for little
    floor = -(2 ** (bits - 1))
    return float(np.interp(lowest, [floor / 2, floor / 4, 0], [floor, floor / 4, 0]))


def _look_up(values: np.ndarray, lut: pydicom.Dataset) -> np.ndarray:
    """pydicom indexes a table of 8-bit entries with 8-bit numbers, which wrap after 256."""
    return _entries(lut).take(np.rint(values).astype(int) - lut.LUTDescriptor[1], mode="clip")


def _entries(lut: pydicom.Dataset) -> np.ndarray:
    count, data = lut.LUTDescriptor[0] or 2**16, lut.LUTData
    order = "<" if lut.original_encoding[1] else ">"
    words = np.frombuffer(data, f"{order}u2") if isinstance(data, bytes) else np.array(data, ndmin=1)
    if lut.LUTDescriptor[2] == 8 and len(words) < count:  # two entries to a word
        words = words.astype("<u2").view(np.uint8)
    if len(words) < count:
        raise UnreadableImage("this DICOM file's lookup table is cut short")
    return words[:count].astype(int)
