"""Which level is white, in a picture of more than 8 bits that does not say."""

import cv2
import numpy as np

STRAY_SHARE = 0.005  # markers and hot pixels, which must not set the scale


def count_levels(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each level from 0, or from the lowest if that is negative, and its number of pixels."""
    levels = np.arange(min(0, int(pixels.min())), int(pixels.max()) + 1)
    if pixels.dtype.kind == "i":  # OpenCV counts only unsigned numbers, but much faster than NumPy
        pixels = (pixels - levels[0]).astype(np.uint16)
    return levels, cv2.calcHist([pixels], [0], None, [len(levels)], [0, len(levels)]).ravel().astype(int)


def extremes(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, strays aside."""
    shares = [STRAY_SHARE, 1 - STRAY_SHARE]
    least, greatest = np.quantile(values, shares, weights=counts, method="inverted_cdf")
    return float(least), float(greatest)


def white_level(brightest: float) -> float:
    """16-bit files often hold a detector's 10, 12 or 14 bits, which would come out nearly black.

    A picture that reaches the upper half of such a range has that range, as its 8-bit copy would. In between,
    white rises steadily from one range to the next, so that like pictures never come out unlike.
    """
    bits = np.log2(max(brightest, 0) + 1)
    return 2 ** float(np.interp(bits, [8, 9, 10, 11, 12, 13, 14, 15], [8, 10, 10, 12, 12, 14, 14, 16])) - 1


def to_shades(brightness: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each level's 8-bit shade, from its brightness between 0 and 1."""
    if np.count_nonzero(counts) <= 256:
        # Widened from 8 bits. Equal bins undo that exactly, be it by shifting or by scaling; rounding does not.
        return np.floor(256 * brightness).clip(0, 255).astype(np.uint8)
    return np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)
