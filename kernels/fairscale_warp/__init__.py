"""The fused warp: distort, resample and normalise 8-bit images or volumes in one pass.

`distortions` draws a row of coefficients per image, `geometry` says what they mean, and `cpu` (Numba) and
`gpu` (Triton) compile that one geometry. Nothing here imports the rest of the package.
"""

from importlib import import_module
from typing import Any

import numpy as np

from fairscale_warp.distortions import KINDS, ColourJitter, Distortions, Jitter, identity
from fairscale_warp.geometry import COEFFICIENTS, TINT

__all__ = ["KINDS", "ColourJitter", "Distortions", "Jitter", "Level", "identity", "warp"]

Level = float | tuple[float, ...]
"""One value for grey, or one each for red, green and blue."""


def warp(images: Any, coefficients: Any, mean: Level = 0.0, std: Level = 1.0) -> Any:
    """(resampled / 255 − mean) / std as float32, with black outside the image.

    `images` is uint8, (n, height, width) or (n, depth, height, width): a NumPy array or a CUDA tensor. With three
    means and deviations they are in colour, (n, 3, height, width).
    """
    back_end = import_module(f"{__name__}.{'cpu' if isinstance(images, np.ndarray) else 'gpu'}")
    gain, bias = 1 / (255 * np.asarray(std, float)), -np.asarray(mean, float) / std
    # The kernels index raw memory, so nothing of another shape or type may reach them.
    if images.ndim not in (3, 4) or not str(images.dtype).endswith("uint8"):
        raise ValueError(f"expected a batch of uint8 images, not {images.dtype} {tuple(images.shape)}")
    widths = (COEFFICIENTS, COEFFICIENTS + TINT) if bias.ndim else (COEFFICIENTS,)
    if tuple(coefficients.shape) not in [(len(images), width) for width in widths]:
        raise ValueError(f"expected {COEFFICIENTS} coefficients for each of {len(images)} images")
    if not bias.ndim:
        volumes = images[:, None] if images.ndim == 3 else images
        return back_end.warp_volumes(volumes, coefficients, float(gain), float(bias)).reshape(images.shape)
    if not (images.ndim == 4 and images.shape[1:2] == bias.shape == (3,)):
        raise ValueError(f"expected three means and images (n, 3, height, width), not {tuple(images.shape)}")
    return back_end.warp_colours(images, coefficients, np.broadcast_to(gain, 3).tolist(), bias.tolist())
