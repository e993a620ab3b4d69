"""The warp on a GPU: one program per output tile."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import torch
import triton
import triton.language as tl

from fairscale_warp import geometry

# Triton wants its language among a function's globals, so the geometry's code is given this module's.
magnification, source, blend, mixed = (
    triton.jit(FunctionType(function.__code__, globals()))
    for function in (geometry.magnification, geometry.source, geometry.blend, geometry.mixed)
)
COEFFICIENTS, LENS, PER_AXIS = map(tl.constexpr, (geometry.COEFFICIENTS, geometry.LENS, geometry.PER_AXIS))
TILE_HEIGHT, TILE_WIDTH, WARPS = 8, 32, 1


@triton.jit
def _cell(
    c: tl.tensor, z: tl.tensor, y: tl.tensor, x: tl.tensor, zoom: tl.tensor, length: tl.constexpr
) -> tuple:
    """The voxel before the source position on one axis, and how far past it the position lies."""
    at = source(z, y, x, tl.load(c), tl.load(c + 1), tl.load(c + 2), tl.load(c + 3), tl.load(c + 4), zoom)
    at = tl.minimum(tl.maximum(at, -1.0), length)
    cell = tl.floor(at)
    return cell.to(tl.int32), at - cell


@triton.jit
def _voxel(address: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(address, mask=inside, other=0).to(tl.float32)


@triton.jit
def _within(index: tl.tensor, length: tl.constexpr) -> tl.tensor:
    return index.to(tl.uint32) < length


@triton.jit
def _bilinear(
    picture: tl.tensor,
    inside: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    down: tl.tensor,
    right: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
) -> tl.tensor:
    corner = picture + (row * width + column)
    upper, lower = inside & _within(row, height), inside & _within(row + 1, height)
    first, second = _within(column, width), _within(column + 1, width)
    top = blend(_voxel(corner, upper & first), _voxel(corner + 1, upper & second), right)
    bottom = blend(_voxel(corner + width, lower & first), _voxel(corner + width + 1, lower & second), right)
    return blend(top, bottom, down)


@triton.jit
def _tile(
    height: tl.constexpr, width: tl.constexpr, tile_height: tl.constexpr, tile_width: tl.constexpr
) -> tuple:
    """This program's plane, rows and columns."""
    across: tl.constexpr = (width + tile_width - 1) // tile_width
    tiles: tl.constexpr = (height + tile_height - 1) // tile_height * across
    tile, plane = tl.program_id(0) % tiles, tl.program_id(0) // tiles
    j = tile // across * tile_height + tl.arange(0, tile_height)[:, None]
    i = tile % across * tile_width + tl.arange(0, tile_width)[None, :]
    return plane, j, i


@triton.jit
def _place(
    c: tl.tensor, z: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.constexpr, width: tl.constexpr
) -> tuple:
    lens = c + LENS
    dz, dy, dx = z - tl.load(lens), y - tl.load(lens + 1), x - tl.load(lens + 2)
    zoom = magnification(dz, dy, dx, tl.load(lens + 3), tl.load(lens + 4), tl.load(lens + 5), 1.0)
    row, down = _cell(c + PER_AXIS, z, y, x, zoom, height)
    column, right = _cell(c + 2 * PER_AXIS, z, y, x, zoom, width)
    return zoom, row, column, down, right


@triton.jit
def warp_kernel(
    volumes: tl.tensor,
    coefficients: tl.tensor,
    out: tl.tensor,
    gain: float,
    bias: float,
    depth: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    tile_height: tl.constexpr,
    tile_width: tl.constexpr,
) -> None:
    plane, j, i = _tile(height, width, tile_height, tile_width)
    image = plane // depth
    z, y, x = (plane % depth).to(tl.float32), j.to(tl.float32), i.to(tl.float32)
    c = coefficients + image * COEFFICIENTS
    zoom, row, column, down, right = _place(c, z, y, x, height, width)
    volume = volumes + image.to(tl.int64) * (depth * height * width)
    if depth == 1:
        value = _bilinear(volume, True, row, column, down, right, height, width)
    else:
        layer, deep = _cell(c, z, y, x, zoom, depth)
        near = volume + layer * (height * width)
        front = _bilinear(near, _within(layer, depth), row, column, down, right, height, width)
        back = _bilinear(
            near + height * width, _within(layer + 1, depth), row, column, down, right, height, width
        )
        value = blend(front, back, deep)
    target = out + plane.to(tl.int64) * (height * width) + (j * width + i)
    tl.store(target, value * gain + bias, mask=(j < height) & (i < width))


@triton.jit
def _tinted(red: tl.tensor, green: tl.tensor, blue: tl.tensor, tint: tl.tensor) -> tl.tensor:
    level = mixed(red, green, blue, tl.load(tint), tl.load(tint + 1), tl.load(tint + 2), tl.load(tint + 3))
    return tl.minimum(tl.maximum(level, 0.0), 255.0)


@triton.jit
def colour_kernel(
    pictures: tl.tensor,
    coefficients: tl.tensor,
    out: tl.tensor,
    red_gain: float,
    green_gain: float,
    blue_gain: float,
    red_bias: float,
    green_bias: float,
    blue_bias: float,
    per_image: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    tile_height: tl.constexpr,
    tile_width: tl.constexpr,
) -> None:
    image, j, i = _tile(height, width, tile_height, tile_width)
    c, start = coefficients + image * per_image, image.to(tl.int64) * (3 * height * width)
    _, row, column, down, right = _place(c, 0.0, j.to(tl.float32), i.to(tl.float32), height, width)
    red = _bilinear(pictures + start, True, row, column, down, right, height, width)
    green = _bilinear(pictures + start + height * width, True, row, column, down, right, height, width)
    blue = _bilinear(pictures + start + 2 * height * width, True, row, column, down, right, height, width)
    if per_image > COEFFICIENTS:
        tint = c + COEFFICIENTS
        red, green, blue = (
            _tinted(red, green, blue, tint),
            _tinted(red, green, blue, tint + 4),
            _tinted(red, green, blue, tint + 8),
        )
    target, inside = out + start + (j * width + i), (j < height) & (i < width)
    tl.store(target, red * red_gain + red_bias, mask=inside)
    tl.store(target + height * width, green * green_gain + green_bias, mask=inside)
    tl.store(target + 2 * height * width, blue * blue_gain + blue_bias, mask=inside)


def _launch(
    kernel: Any, planes: int, images: torch.Tensor, coefficients: torch.Tensor, *values: float
) -> torch.Tensor:
    """On the current CUDA stream."""
    height, width = images.shape[-2:]
    out = torch.empty(images.shape, dtype=torch.float32, device=images.device)
    programs = planes * triton.cdiv(height, TILE_HEIGHT) * triton.cdiv(width, TILE_WIDTH)
    arguments = (images.contiguous(), coefficients.float().contiguous(), out, *values)
    kernel[(programs,)](*arguments, height, width, TILE_HEIGHT, TILE_WIDTH, num_warps=WARPS)
    return out


def warp_volumes(volumes: torch.Tensor, coefficients: torch.Tensor, gain: float, bias: float) -> torch.Tensor:
    count, depth = volumes.shape[:2]
    return _launch(warp_kernel, count * depth, volumes, coefficients, gain, bias, depth)


def warp_colours(
    pictures: torch.Tensor, coefficients: torch.Tensor, gains: Sequence[float], biases: Sequence[float]
) -> torch.Tensor:
    return _launch(
        colour_kernel, len(pictures), pictures, coefficients, *gains, *biases, coefficients.shape[1]
    )
