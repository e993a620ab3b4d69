"""The warp's geometry for runtimes that have only `grid_sample`."""

from collections.abc import Sequence

import numpy as np

from fairscale_warp.geometry import LENS, PER_AXIS, magnification, source


def sampling_grid(coefficients: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """(n, *shape, axes), with the last axis first and the image's edges at −1 and 1."""
    z, y, x = np.indices([1, *shape][-3:], float)
    c = coefficients.T[..., None, None, None]
    cz, cy, cx, kz, ky, kx = c[LENS : LENS + 6]
    zoom = magnification(z - cz, y - cy, x - cx, kz, ky, kx, 1)
    axes = []
    for axis, side in zip((2, 1, 0), shape[::-1], strict=False):
        mz, my, mx, shift, origin = c[axis * PER_AXIS :][:PER_AXIS]
        position = np.clip(source(z, y, x, mz, my, mx, shift, origin, zoom), -1, side)
        axes.append((2 * position + 1) / side - 1)
    return np.stack(axes, -1).reshape(len(coefficients), *shape, len(shape))
