"""The distortions against the published oracles and independent constructions, and pixels against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from fairscale_warp import KINDS, Distortions, Jitter, distortions, geometry, identity, warp


def sources(coefficients, shape):
    """(axes, *shape): where each output pixel comes from."""
    c = np.asarray(coefficients, float)
    z, y, x = np.indices([1, *shape][-3:], float)
    zoom = geometry.magnification(z - c[15], y - c[16], x - c[17], *c[18:], 1)
    every = [geometry.source(z, y, x, *c[at : at + 5], zoom).reshape(shape) for at in (0, 5, 10)]
    return np.array(every[-len(shape) :])


@pytest.mark.parametrize(
    ("centre", "expected", "in_bounds"),
    [
        (
            (112, 112),
            {(60, 60): (49, 49), (150, 100): (152, 99), (180, 180): (208, 208), (30, 112): (7, 112)},
            26563,
        ),
        (
            (133, 164),
            {(60, 60): (4, 4), (150, 100): (156, 98), (180, 180): (185, 185), (30, 112): None},
            24604,
        ),
    ],
)
def test_fisheye_matches_the_authors_indices(centre, expected, in_bounds):
    found = np.trunc(sources(distortions.fisheye(np.array([[0.0, *centre]]), 0.4, (224, 224))[0], (224, 224)))
    inside = ((found >= 0) & (found < 224)).all(0)
    assert inside.sum() == in_bounds
    assert {at: tuple(found[:, *at]) if inside[at] else None for at in expected} == expected


@pytest.mark.parametrize("degrees", [-80, -45, 10, 30, 90])
def test_rotation_is_a_counter_clockwise_turn_and_then_a_zoom(degrees):
    size, zoom = 64, 1 + np.sin(np.radians(min(abs(degrees), 90 - abs(degrees))))
    found = sources(distortions.rotation(np.radians([[degrees] * 3]), (size, size))[0], (size, size))
    for ramp, axis in zip(np.indices((size, size), float), found, strict=True):
        turned = ndimage.rotate(ramp, degrees, reshape=False, order=1)
        expected = ndimage.affine_transform(turned, [1 / zoom] * 2, size / 2 * (1 - 1 / zoom), order=1)
        np.testing.assert_allclose(axis[8:-8, 8:-8], expected[8:-8, 8:-8], atol=1e-6)
    assert found.min() > -1 and found.max() < size  # no black corners


@pytest.mark.parametrize("angle", [-np.pi / 4, -0.2, np.pi / 6])
def test_shear_inverts_the_published_two_passes(angle):
    y, x = sources(distortions.shear(np.array([angle]), (50, 50))[0], (50, 50))
    a, b = np.sin(angle), np.cos(angle)
    np.testing.assert_allclose(
        [b * y, (1 - abs(a)) * x + 50 * max(a, 0) - a * y], np.indices((50, 50)), atol=1e-9
    )


@pytest.mark.parametrize(("shape", "power"), [((20, 30), 1), ((8, 10, 12), 2)])
def test_scale_shrinks_about_the_middle(shape, power):
    middle = np.reshape(shape, (-1, *[1] * len(shape))) / 2
    found = sources(distortions.scale(np.array([0.8]), shape)[0], shape)
    np.testing.assert_allclose(found, middle + (np.indices(shape) - middle) / 0.8**power, atol=1e-9)


@pytest.mark.parametrize("kind", ["rotation", "shear"])
def test_a_turned_or_sheared_brain_fills_its_box_again(kind):
    shape = (40, 48, 44)
    offsets = (np.indices(shape).T - (np.array(shape) - 1) / 2) / (np.array(shape) / 2)
    brain = ((offsets**2).sum(-1).T <= 1).astype(np.uint8) * 255
    for coefficients in Distortions((kind,)).views(3, shape):
        (box,) = ndimage.find_objects((warp(brain[None], coefficients[None])[0] > 0.5).astype(int))
        assert all(
            side.start <= 2 and side.stop >= length - 2 for side, length in zip(box, shape, strict=True)
        )


@given(st.lists(st.integers(2, 40), min_size=2, max_size=3), st.integers(0, 2**32 - 1), st.booleans())
def test_pixels_match_scipy(shape, seed, jittered):
    images = np.random.default_rng(seed).integers(0, 256, (4, *shape), np.uint8)
    jitter = Jitter(0.5, 0.5, 10, 0.1, 0.1, 0.1) if jittered else None
    coefficients = Distortions(KINDS, jitter=jitter).draw(np.arange(4), shape, seed, 0)
    for image, row, found in zip(images, coefficients, warp(images, coefficients, 0.4, 0.2), strict=True):
        at = np.clip(sources(row, shape), -5, 100)
        expected = ndimage.map_coordinates(image.astype(float), at, order=1, mode="grid-constant")
        np.testing.assert_allclose(found, (expected / 255 - 0.4) / 0.2, atol=2e-3)


def test_identity_and_flips_are_exact():
    images = np.random.default_rng(0).integers(0, 256, (2, 9, 14), np.uint8)
    np.testing.assert_allclose(warp(images, identity(2)) * 255, images, atol=1e-4)
    flips = Distortions(jitter=Jitter(horizontal_flip=1)).draw(np.arange(2), (9, 14), 0, 0)
    np.testing.assert_allclose(warp(images, flips) * 255, images[..., ::-1], atol=1e-4)


def test_draws_are_uniform_and_depend_only_on_seed_epoch_and_image():
    keys, every = np.arange(8000), Distortions(KINDS)
    draws = distortions.uniforms(keys, 3, 1)
    assert min(stats.kstest(column, "uniform").pvalue for column in draws.T) > 1e-3
    assert abs(np.corrcoef(draws.T) - np.eye(draws.shape[1])).max() < 0.05
    drawn = every.draw(keys, (32, 32), 3, 1)
    assert abs((drawn[:, -1] > 0).mean() - 0.25) < 0.02  # the fisheye's share
    np.testing.assert_array_equal(every.draw(keys[[70, 5]], (32, 32), 3, 1), drawn[[70, 5]])
    assert (every.draw(keys, (32, 32), 3, 2) != drawn).any(1).all()
    fixed = Distortions(KINDS, fixed=True)
    np.testing.assert_array_equal(fixed.draw(keys, (32, 32), 3, 1), fixed.draw(keys, (32, 32), 3, 2))


def test_the_twelve_views_differ_and_none_is_undistorted():
    views = Distortions(KINDS).views(3, (32, 32))
    assert len(np.unique(np.vstack([views, identity(1)]), axis=0)) == 13


def test_malformed_input_never_reaches_the_kernel():
    images = np.zeros((2, 4, 4), np.uint8)
    for bad in [(images.astype(float), identity(2)), (images, identity(1)), (images, identity(2) * np.nan)]:
        with pytest.raises(ValueError):
            warp(*bad)
