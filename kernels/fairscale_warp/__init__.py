"""The fused warp: distort, resample and normalise 8-bit images or volumes in one pass.

`distortions` draws a row of coefficients per image, `geometry` says what they mean, and `cpu` (Numba) and
`gpu` (Triton) compile that one geometry. Nothing here imports the rest of the package.
"""

from importlib import import_module
from typing import Any

import numpy as np

from fairscale_warp.distortions import KINDS, Distortions, Jitter, identity
from fairscale_warp.geometry import COEFFICIENTS

__all__ = ["KINDS", "Distortions", "Jitter", "identity", "warp"]


def warp(images: Any, coefficients: Any, mean: float = 0.0, std: float = 1.0) -> Any:
    """(resampled / 255 − mean) / std as float32, with black outside the image.

    `images` is uint8, (n, height, width) or (n, depth, height, width): a NumPy array or a CUDA tensor.
    """
    back_end = import_module(f"{__name__}.{'cpu' if isinstance(images, np.ndarray) else 'gpu'}").warp_volumes
    # The kernels index raw memory, so nothing of another shape or type may reach them.
    if images.ndim not in (3, 4) or not str(images.dtype).endswith("uint8"):
        raise ValueError(f"expected a batch of uint8 images, not {images.dtype} {tuple(images.shape)}")
    if tuple(coefficients.shape) != (len(images), COEFFICIENTS):
        raise ValueError(f"expected {COEFFICIENTS} coefficients for each of {len(images)} images")
    volumes = images[:, None] if images.ndim == 3 else images
    return back_end(volumes, coefficients, 1 / (255 * std), -mean / std).reshape(images.shape)
