"""The warp on a CPU core.

Each row is three loops (coordinates, gather, blend) so that the first and last vectorise, and each
2 × 2 neighbourhood is packed into one word so that the gather is a single load.
"""

from functools import partial
from typing import Any

import numba
import numpy as np

from fairscale_warp import geometry
from fairscale_warp.geometry import COEFFICIENTS, LENS, PER_AXIS

_compile: Any = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})
_inline: Any = numba.njit(inline="always")
magnification, source, blend, mixed = map(
    _compile, (geometry.magnification, geometry.source, geometry.blend, geometry.mixed)
)
f32, u32 = np.float32, np.uint32
ZERO: Any = f32(0)
ONE: Any = f32(1)


@_compile
def _pack(picture: np.ndarray, lines: np.ndarray, packed: np.ndarray) -> None:
    """packed[y + 1, x + 1] gets the pixels (y, x), (y, x + 1), (y + 1, x) and (y + 1, x + 1)."""
    height, width = picture.shape
    for y in range(height):
        line, pixels = lines[y + 1, 1:], picture[y]
        for x in range(width):
            line[x] = pixels[x]
    for y in range(height + 1):
        top, bottom, words = lines[y], lines[y + 1], packed[y]
        top_right, bottom_right = top[1:], bottom[1:]
        for x in range(width + 1):
            words[x] = top[x] | u32(top_right[x]) << 8 | u32(bottom[x]) << 16 | u32(bottom_right[x]) << 24


@_inline
def _axis(c: np.ndarray, axis: int) -> tuple:
    at = axis * PER_AXIS
    return c[at], c[at + 1], c[at + 2], c[at + 3], c[at + 4]


@_inline
def _cell(position: float, length: float) -> tuple:
    """The packed cell that holds a position, counted from the border, and how far into it that lies."""
    padded = min(max(position, ZERO), length + ONE)
    cell = np.floor(padded)
    return u32(np.int32(cell)), padded - cell


@_inline
def _bilinear(word: int, down: float, right: float) -> float:
    top = blend(f32(np.int32(word & 255)), f32(np.int32(word >> 8 & 255)), right)
    bottom = blend(f32(np.int32(word >> 16 & 255)), f32(np.int32(word >> 24)), right)
    return blend(top, bottom, down)


@_inline
def _in_plane(c: np.ndarray) -> tuple:
    """Read once for an image, and not for each row."""
    return (
        _axis(c, 1),
        _axis(c, 2),
        (c[LENS], c[LENS + 1], c[LENS + 2], c[LENS + 3], c[LENS + 4], c[LENS + 5]),
    )


@_inline
def _place(
    in_plane: tuple,
    z: float,
    y: float,
    columns: np.ndarray,
    height: int,
    zooms: np.ndarray,
    cells: np.ndarray,
    down: np.ndarray,
    right: np.ndarray,
) -> None:
    """Where each pixel of one row comes from, within a plane. `zooms` must hold 1s if the lens is flat."""
    width, (along_y, along_x, (cz, cy, cx, kz, ky, kx)) = len(columns), in_plane
    # Zeros and ones that are constants fold away, so a flat lens has a loop of its own.
    if kz == 0 and ky == 0 and kx == 0:
        shift_y, shift_x = along_y[3] + along_y[4] + ONE, along_x[3] + along_x[4] + ONE
        for i in range(width):
            cell_y, down[i] = _cell(source(z, y, columns[i], *along_y[:3], shift_y, ZERO, ONE), f32(height))
            cell_x, right[i] = _cell(source(z, y, columns[i], *along_x[:3], shift_x, ZERO, ONE), f32(width))
            cells[i] = cell_y * u32(width + 2) + cell_x
    else:
        for i in range(width):
            zooms[i] = magnification(z - cz, y - cy, columns[i] - cx, kz, ky, kx, ONE)
        for i in range(width):
            cell_y, down[i] = _cell(source(z, y, columns[i], *along_y, zooms[i]) + ONE, f32(height))
            cell_x, right[i] = _cell(source(z, y, columns[i], *along_x, zooms[i]) + ONE, f32(width))
            cells[i] = cell_y * u32(width + 2) + cell_x


@_compile
def _warp(volumes: np.ndarray, coefficients: np.ndarray, gain: float, bias: float, out: np.ndarray) -> None:
    _, depth, height, width = volumes.shape
    solid = int(depth > 1)
    lines = np.zeros((height + 2, width + 2), np.uint8)
    packed = np.zeros((depth + 3 * solid, height + 2, width + 2), u32)
    words, plane = packed.reshape(-1), u32((height + 2) * (width + 2))
    columns = np.arange(width).astype(f32)
    cells, near, far = np.empty(width, u32), np.empty(width, u32), np.empty(width, u32)
    zooms, deep = np.empty(width, f32), np.empty(width, f32)
    down, right = np.empty(width, f32), np.empty(width, f32)
    for image in range(len(volumes)):
        for k in range(depth):
            _pack(volumes[image, k], lines, packed[k + solid])
        c = coefficients[image]
        along_z, in_plane = _axis(c, 0), _in_plane(c)
        zooms[:] = 1
        for k in range(depth):
            for j in range(height):
                z, y, row = f32(k), f32(j), out[image, k, j]
                _place(in_plane, z, y, columns, height, zooms, cells, down, right)
                if not solid:
                    for i in range(width):
                        near[i] = words[cells[i]]
                    for i in range(width):
                        row[i] = _bilinear(near[i], down[i], right[i]) * gain + bias
                    continue
                for i in range(width):
                    cell_z, deep[i] = _cell(source(z, y, columns[i], *along_z, zooms[i]) + ONE, f32(depth))
                    cells[i] += cell_z * plane
                for i in range(width):
                    near[i], far[i] = words[cells[i]], words[cells[i] + plane]
                for i in range(width):
                    front, back = _bilinear(near[i], down[i], right[i]), _bilinear(far[i], down[i], right[i])
                    row[i] = blend(front, back, deep[i]) * gain + bias


@_compile
def _warp_colours(
    pictures: np.ndarray, coefficients: np.ndarray, gains: np.ndarray, biases: np.ndarray, out: np.ndarray
) -> None:
    """The three channels share each row's coordinates."""
    _, _, height, width = pictures.shape
    tinted = coefficients.shape[1] > COEFFICIENTS
    lines, packed = np.zeros((height + 2, width + 2), np.uint8), np.zeros((3, height + 2, width + 2), u32)
    planes, columns = packed.reshape(3, -1), np.arange(width).astype(f32)
    cells, near, levels = np.empty(width, u32), np.empty(width, u32), np.empty((3, width), f32)
    zooms, down, right = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    red, green, blue = levels[0], levels[1], levels[2]
    for image in range(len(pictures)):
        for k in range(3):
            _pack(pictures[image, k], lines, packed[k])
        c = coefficients[image]
        in_plane = _in_plane(c)
        zooms[:] = 1
        for j in range(height):
            _place(in_plane, f32(0), f32(j), columns, height, zooms, cells, down, right)
            for k in range(3):
                words, row = planes[k], levels[k] if tinted else out[image, k, j]
                gain, bias = (f32(1), f32(0)) if tinted else (gains[k], biases[k])
                for i in range(width):
                    near[i] = words[cells[i]]
                for i in range(width):
                    row[i] = _bilinear(near[i], down[i], right[i]) * gain + bias
            for k in range(3 * tinted):
                at, row, gain, bias = COEFFICIENTS + 4 * k, out[image, k, j], gains[k], biases[k]
                tint = c[at], c[at + 1], c[at + 2], c[at + 3]
                for i in range(width):
                    row[i] = min(max(mixed(red[i], green[i], blue[i], *tint), f32(0)), f32(255)) * gain + bias


def _read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """Numba compiles once per combination of writable and read-only arguments; this makes it one."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _run(kernel: Any, images: np.ndarray, coefficients: np.ndarray, gain: Any, bias: Any) -> np.ndarray:
    if not np.isfinite(coefficients).all():
        raise ValueError("warp coefficients must be finite")
    out = np.empty(images.shape, f32)
    kernel(_read_only(images, np.uint8), _read_only(coefficients, f32), f32(gain), f32(bias), out)
    return out


warp_volumes, warp_colours = partial(_run, _warp), partial(_run, _warp_colours)
