"""Our distortions as a careful user's OpenCV loop."""

import cv2
import numpy as np

MEAN, STD = 0.449, 0.226
TABLE = ((np.arange(256) / 255 - MEAN) / STD).astype(np.float32)


def affine_matrices(coefficients):
    """(n, 2, 3) from output (x, y) to source (x, y)."""
    return np.ascontiguousarray(coefficients[:, [[12, 11, 13], [7, 6, 8]]])


def fisheye_maps(c, size):
    axis = np.arange(size, dtype=np.float32)
    with np.errstate(divide="ignore"):
        zoom = 1 / ((1 - c[19] * (axis - c[16]) ** 2)[:, None] - c[20] * (axis - c[17]) ** 2)
    return (axis + c[13]) * zoom + c[14], (axis + c[8])[:, None] * zoom + c[9]


def with_opencv(images, coefficients):
    out, size = np.empty(images.shape, np.float32), images.shape[1]
    for image, c, matrix, target in zip(
        images, coefficients, affine_matrices(coefficients), out, strict=True
    ):
        if c[20]:
            warped = cv2.remap(image, *fisheye_maps(c, size), cv2.INTER_LINEAR)
        else:
            warped = cv2.warpAffine(
                image, matrix, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            )
        cv2.LUT(warped, TABLE, target)
    return out
