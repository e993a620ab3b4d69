"""Random distortions as coefficients for the warp. Every matrix maps output to source, in (z, y, x)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairscale_warp.splitmix import INCREMENT, mix

KINDS = ("rotation", "shear", "scale", "fisheye")
# Uniform numbers per image: the kind, three for the distortion, eight for the jitter, four for colour.
DRAWS = 16
LUMA = np.array([0.299, 0.587, 0.114])
PICTURE_PLANE = (1, 2)
VOLUME_PLANES = ((1, 2), (0, 2), (0, 1))


def uniforms(keys: np.ndarray, *salts: int) -> np.ndarray:
    """DRAWS numbers in [0, 1) per key that depend on nothing but that key and the salts."""
    streams = np.random.SeedSequence(salts).generate_state(DRAWS, np.uint64)
    states = keys.astype(np.uint64)[:, None] * INCREMENT + streams
    return (mix(states) >> np.uint64(11)) / 2.0**53


def _size(shape: Sequence[int]) -> np.ndarray:
    return np.array([1, *shape][-3:], dtype=float)


def _identities(count: int) -> np.ndarray:
    return np.tile(np.eye(4), (count, 1, 1))


def _about(matrices: np.ndarray, centre: np.ndarray) -> np.ndarray:
    matrices[:, :3, 3] += centre - matrices[:, :3, :3] @ centre
    return matrices


def _turn(angle: np.ndarray, size: np.ndarray, plane: tuple[int, int]) -> np.ndarray:
    (row, column), matrices = plane, _identities(len(angle))
    matrices[:, row, row] = matrices[:, column, column] = np.cos(angle)
    matrices[:, row, column], matrices[:, column, row] = np.sin(angle), -np.sin(angle)
    return _about(matrices, (size - 1) / 2)


def _zoom(factor: np.ndarray, size: np.ndarray, plane: tuple[int, int]) -> np.ndarray:
    matrices = _identities(len(factor))
    matrices[:, plane, plane] = 1 / factor[:, None]
    return _about(matrices, size / 2)


def _slant(angle: np.ndarray, size: np.ndarray, plane: tuple[int, int]) -> np.ndarray:
    """Squeeze the columns so that the slanted picture fits the canvas, then slant it from the top."""
    (row, column), matrices = plane, _identities(len(angle))
    sine, cosine = np.sin(angle), np.cos(angle)
    kept = 1 - abs(sine)
    matrices[:, row, row] = 1 / cosine
    matrices[:, column, column] = 1 / kept
    matrices[:, column, row] = sine * size[column] / size[row] / cosine / kept
    matrices[:, column, 3] = -size[column] * np.maximum(sine, 0) / kept
    return matrices


def _refit(matrices: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Crop to the distorted brain, taken as the ellipsoid that fills the source, and enlarge it again."""
    forward, middle = np.linalg.inv(matrices), (size - 1) / 2
    crop = _identities(len(matrices))
    stretch = np.linalg.norm(forward[:, :3, :3] * size, axis=2) / size
    crop[:, range(3), range(3)] = stretch
    crop[:, :3, 3] = forward[:, :3, :3] @ middle + forward[:, :3, 3] - stretch * middle
    return matrices @ crop


def _coefficients(
    matrices: np.ndarray, origin: np.ndarray | float = 0, lens: np.ndarray | float = 0
) -> np.ndarray:
    count = len(matrices)
    axes = np.concatenate([matrices[:, :3], np.broadcast_to(origin, (count, 3))[..., None]], axis=2)
    return np.concatenate([axes.reshape(count, 15), np.broadcast_to(lens, (count, 6))], axis=1)


def identity(count: int) -> np.ndarray:
    return _coefficients(_identities(count)).astype(np.float32)


def rotation(angles: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Counter-clockwise radians, (n, 3): one per plane of a volume; a picture uses the first."""
    size = _size(shape)
    if len(shape) == 3:
        first, second, third = (_turn(angles[:, i], size, plane) for i, plane in enumerate(VOLUME_PLANES))
        return _coefficients(_refit(first @ second @ third, size))
    angle = angles[:, 0]
    hide_corners = 1 + np.sin(np.minimum(abs(angle), np.pi / 2 - abs(angle)))
    return _coefficients(_turn(angle, size, PICTURE_PLANE) @ _zoom(hide_corners, size, PICTURE_PLANE))


def shear(angle: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    size = _size(shape)
    first, second, third = (_slant(angle, size, plane) for plane in VOLUME_PLANES)
    return _coefficients(_refit(first @ second @ third, size) if len(shape) == 3 else first)


def scale(factor: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A volume shrinks in each of its three planes, so each axis by the factor squared."""
    first, second, third = (_zoom(factor, _size(shape), plane) for plane in VOLUME_PLANES)
    return _coefficients(first @ second @ third if len(shape) == 3 else first)


def fisheye(centre: np.ndarray, curvature: float, shape: Sequence[int]) -> np.ndarray:
    """`centre` is (n, 3) in voxels. It enters only the radius: the picture shrinks towards its middle."""
    size = _size(shape)
    middle = np.where(size > 1, size / 2, 0)
    matrices = _identities(len(centre))
    matrices[:, :3, 3] = -middle
    curvatures = np.broadcast_to(np.where(size > 1, curvature * (2 / size) ** 2, 0), centre.shape)
    return _coefficients(matrices, middle, np.concatenate([centre, curvatures], axis=1))


@dataclass(frozen=True)
class Jitter:
    """Light flips, turns, shifts and zooms in the plane of the last two axes, all applied together."""

    horizontal_flip: float = 0.0
    vertical_flip: float = 0.0
    degrees: float = 0.0
    shift_x: float = 0.0
    shift_y: float = 0.0
    zoom: float = 0.0

    def matrices(self, draws: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        size, signed = _size(shape), 2 * draws - 1
        move = _identities(len(draws))
        flipped = draws[:, :2] < (self.vertical_flip, self.horizontal_flip)
        move[:, PICTURE_PLANE, PICTURE_PLANE] = np.where(flipped, -1, 1)
        move[:, 1:3, 3] = signed[:, 2:4] * (self.shift_y, self.shift_x) * size[1:]
        turn = _turn(signed[:, 4] * np.radians(self.degrees), size, PICTURE_PLANE)
        return _about(move, (size - 1) / 2) @ turn @ _zoom(1 + signed[:, 5] * self.zoom, size, PICTURE_PLANE)


@dataclass(frozen=True)
class ColourJitter:
    """Each but `hue` is the most that its factor lies from 1. `hue` is a share of a full turn about grey."""

    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0

    def tints(self, draws: np.ndarray) -> np.ndarray:
        signed = (2 * draws - 1) * (self.brightness, self.contrast, self.saturation, self.hue)
        brightness, contrast, saturation, hue = signed.T[..., None, None]
        to_grey, across = np.tile(LUMA, (3, 1)), np.cross(np.eye(3), np.ones(3) / np.sqrt(3))
        turn = np.eye(3) + np.sin(2 * np.pi * hue) * across + (1 - np.cos(2 * np.pi * hue)) * across @ across
        weights = (1 + brightness) * (1 + contrast) * (np.eye(3) + saturation * (np.eye(3) - to_grey)) @ turn
        levels = np.broadcast_to(-contrast * 127.5, (len(draws), 3, 1))
        return np.concatenate([weights, levels], axis=2).reshape(len(draws), -1)


@dataclass(frozen=True)
class Distortions:
    """One of `kinds` per image, drawn uniformly. Strength 1 gives the ranges of Wang et al."""

    kinds: tuple[str, ...] = ()
    strength: float = 1.0
    fixed: bool = False  # the same draw in every epoch, as if distorted once and stored
    jitter: Jitter | None = None
    colour: ColourJitter | None = None

    @property
    def jitters(self) -> bool:
        return bool(self.jitter or self.colour)

    def draw(self, keys: np.ndarray, shape: Sequence[int], seed: int, epoch: int) -> np.ndarray:
        """Coefficients for the images with these keys, whatever batch or worker they fall in."""
        draws = uniforms(keys, seed, epoch)
        if self.fixed:
            draws[:, :4] = uniforms(keys, seed, 0)[:, :4]
        return self.from_draws(draws, shape)

    def views(self, per_kind: int, shape: Sequence[int]) -> np.ndarray:
        """A fixed set of views spread over each kind's range, so that an image always gets one score."""
        view = np.arange(per_kind * len(self.kinds))
        draws = uniforms(view, 0)
        draws[:, 0] = (view // per_kind + 0.5) / len(self.kinds)
        draws[:, 1] = (view % per_kind + draws[:, 1]) / per_kind
        return self.from_draws(draws, shape)

    def from_draws(self, draws: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        rows = _coefficients(_identities(len(draws)))
        choice = (draws[:, 0] * len(self.kinds)).astype(int)
        for index, kind in enumerate(self.kinds):
            rows[choice == index] = self._distort(kind, draws[choice == index, 1:4], shape)
        if self.jitter:
            jitter = self.jitter.matrices(draws[:, 4:], shape)
            axes = jitter[:, :3, :3] @ rows[:, :15].reshape(-1, 3, 5)
            axes[:, :, 4] += jitter[:, :3, 3]
            rows[:, :15] = axes.reshape(-1, 15)
        if self.colour:
            rows = np.hstack([rows, self.colour.tints(draws[:, 12:])])
        return rows.astype(np.float32)

    def _distort(self, kind: str, draws: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        volume, signed = len(shape) == 3, 2 * draws - 1
        match kind:
            case "rotation":
                return rotation(signed * self.strength * np.radians((10, 5, 5) if volume else 90), shape)
            case "shear":
                return shear(signed[:, 0] * self.strength * np.pi / (6 if volume else 4), shape)
            case "scale":
                return scale(1 - draws[:, 0] * self.strength * (0.2 if volume else 0.6), shape)
            case "fisheye":
                return fisheye((1 + 0.625 * signed[:, ::-1]) * _size(shape) / 2, 0.4 * self.strength, shape)
        raise ValueError(f"unknown distortion {kind!r}; choose from {', '.join(KINDS)}")
