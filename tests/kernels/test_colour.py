"""The colour warp, against SciPy."""

import colorsys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from fairscale_ray.feed.pipeline import pipeline
from fairscale_warp import KINDS, ColourJitter, Distortions, Jitter, identity, warp
from fairscale_warp.grids import sampling_grid

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pictures(seed, count=4, shape=(23, 41)):
    return np.random.default_rng(seed).integers(0, 256, (count, 3, *shape), np.uint8)


def with_scipy(images, coefficients):
    y, x = np.indices(images.shape[2:], float)
    for image, c in zip(images, coefficients.astype(float), strict=True):
        divisor = 1 - c[19] * (y - c[16]) ** 2 - c[20] * (x - c[17]) ** 2
        at = [(c[i + 1] * y + c[i + 2] * x + c[i + 3]) / divisor + c[i + 4] for i in (5, 10)]
        levels = np.stack([map_coordinates(plane, at, float, 1, "grid-constant") for plane in image], -1)
        if len(tint := c[21:].reshape(-1, 4)):
            levels = np.clip(levels @ tint[:, :3].T + tint[:, 3], 0, 255)
        yield np.moveaxis((levels / 255 - MEAN) / STD, -1, 0)


@given(st.integers(0, 999), st.booleans())
def test_it_matches_scipy(seed, tinted):
    distortions = Distortions(
        KINDS, jitter=Jitter(0.5, 0.5, 10), colour=ColourJitter(0.4, 0.4, 0.4, 0.1) if tinted else None
    )
    images, coefficients = pictures(seed), distortions.draw(np.arange(4), (23, 41), seed, 0)
    np.testing.assert_allclose(
        warp(images, coefficients, MEAN, STD), list(with_scipy(images, coefficients)), atol=5e-3
    )


def test_dali_gives_the_kernels_pixels():
    images = pictures(0)
    coefficients = Distortions(KINDS, colour=ColourJitter(0.3)).draw(np.arange(4), (23, 41), 0, 0)
    found = pipeline(torch.device("cpu"), MEAN, STD)(images, coefficients)
    np.testing.assert_array_equal(found, warp(images, coefficients, MEAN, STD))


def test_a_third_of_a_turn_of_hue_takes_red_to_green_and_leaves_grey():
    draws = np.array([[0.5, 0.5, 0.5, 1.0]])
    weights = ColourJitter(hue=1 / 3).tints(draws).reshape(3, 4)[:, :3]
    np.testing.assert_allclose(weights @ [1, 0, 0], colorsys.hsv_to_rgb(1 / 3, 1, 1), atol=1e-9)
    np.testing.assert_allclose(
        ColourJitter(saturation=0.9, hue=0.2).tints(draws**0).reshape(3, 4) @ [9, 9, 9, 1], 9
    )


def test_colour_leaves_the_geometry_of_a_draw_alone():
    plain, tinted = (
        Distortions(KINDS, colour=each).draw(np.arange(9), (8, 8), 1, 2) for each in (None, ColourJitter(0.2))
    )
    np.testing.assert_array_equal(plain, tinted[:, :21])


@pytest.mark.parametrize("shape", [(23, 41), (9, 12, 15)])
def test_the_sampling_grid_is_the_same_warp(shape):
    images = np.random.default_rng(0).integers(0, 256, (8, *shape), np.uint8)
    coefficients = Distortions(KINDS).views(2, shape)
    grid = torch.from_numpy(sampling_grid(coefficients, shape))
    found = torch.nn.functional.grid_sample(
        torch.from_numpy(images[:, None] / 255), grid, align_corners=False
    )
    np.testing.assert_allclose(found[:, 0], warp(images, coefficients), atol=1e-3)


def test_other_shapes_never_reach_the_kernel():
    for images, coefficients in (
        (pictures(0)[:, :2], identity(4)),
        (pictures(0)[:, 0], identity(4)),
        (pictures(0), identity(4)[:, :9]),
    ):
        with pytest.raises(ValueError, match="expected"):
            warp(images, coefficients, MEAN, STD)
