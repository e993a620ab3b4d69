"""3 × 3 convolutions in float32 on a CPU, with a quarter of the multiplications.

This is Winograd's F(4 × 4, 3 × 3), after Lavin and Gray (2016). cuDNN has it for GPUs, but PyTorch's CPU library
does not, and without bf16 such layers take most of a step. It is the same function up to rounding.
"""

from contextlib import AbstractContextManager, nullcontext
from math import ceil
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Matrix = tuple[tuple[np.float32, ...], ...]
"""A tuple, so that Numba knows its size and unrolls the sums."""
Filters = dict[Tensor, Tensor]
"""Transformed, for each weight."""
FEWEST_CHANNELS = 64  # below this the transforms cost more than they save
MOST_THREADS = 2  # the transforms take one, so more would mostly wait
MOST_VALUES = 2**23  # transformed at once


def _matrix(*rows: tuple[float, ...]) -> Matrix:
    return tuple(tuple(map(np.float32, row)) for row in rows)


# A line of four outputs is AT @ ((G @ filter) * (BT @ six inputs)), by interpolation at 0, ±1, ±2 and infinity.
_BT = _matrix(
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_A = _matrix((1, 0, 0, 0), (1, 1, 1, 1), (1, -1, 1, -1), (1, 2, 4, 8), (1, -2, 4, -8), (0, 0, 0, 1))
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_G_BOTH_AXES = np.kron(_G, _G).astype(np.float32)


def fast_convolutions(
    device: torch.device, bf16: bool, kept: Filters | None = None
) -> AbstractContextManager[object]:
    """For the forward passes within it, and their gradients. The network itself is not changed.

    Passes that share `kept` transform each weight once, so no weight may change between them.
    """
    repays = device.type == "cpu" and not bf16 and torch.get_num_threads() <= MOST_THREADS
    return _Winograd(kept) if repays else nullcontext()


class _Winograd(TorchFunctionMode):
    def __init__(self, kept: Filters | None) -> None:
        super().__init__()
        self.kept = kept

    def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        if function is not torch.conv2d or named or not _suits(*given):
            return function(*given, **named or {})
        images, weight, bias = given[:3]
        at_once = max(1, MOST_VALUES // (max(weight.shape[:2]) * images.shape[2] * images.shape[3]))
        parts = [images] if len(images) <= at_once else images.split(at_once)
        filters = self._filters(weight)
        results = [_Convolution.apply(part, weight, filters) for part in parts]
        result = torch.cat(results) if len(results) > 1 else results[0]
        return result if bias is None else result + bias[:, None, None]

    def _filters(self, weight: Tensor) -> Tensor:
        """(36, channels out, channels in)."""
        if self.kept is None or not isinstance(weight, nn.Parameter):  # some layers compute theirs anew
            return _transformed(weight)
        if weight not in self.kept:
            self.kept[weight] = _transformed(weight).mT.contiguous().mT  # the order that is read fastest
        return self.kept[weight]


def _transformed(weight: Tensor) -> Tensor:
    taps = weight.detach().permute(0, 2, 3, 1).flatten(1, 2)
    return torch.from_numpy(_G_BOTH_AXES).expand(len(taps), 36, 9).bmm(taps).transpose(0, 1)


def _suits(images: Tensor, weight: Tensor, bias: Tensor | None = None, *geometry: object) -> bool:
    """Not by the batch's size, or an image's score would depend on its company."""
    return (
        geometry
        == ((1, 1), (1, 1), (1, 1), 1)  # stride, padding, dilation and groups, as nn.Conv2d gives them
        and weight.shape[2:] == (3, 3)
        and min(weight.shape[:2]) >= FEWEST_CHANNELS
        and images.dtype == weight.dtype == torch.float32
        and images.ndim == 4
        and images.shape[1] == weight.shape[1]
        and min(images.shape[2:]) >= 4
        and len(images) > 0
    )


class _Convolution(torch.autograd.Function):
    """In the transformed space it is 36 products of (tiles, channels in) by (channels in, channels out)."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, filters: Tensor) -> Tensor:
        """`weight` is here to receive its gradient."""
        context.save_for_backward(images, filters)  # the tiles are larger, and quick to make again
        return _images(_A, _product(_tiles(_BT, images), filters.mT), images.shape)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        images, filters = context.saved_tensors
        tiles = _tiles(_A, gradient)
        of_filters = _product(tiles.mT, _tiles(_BT, images))
        of_taps = torch.from_numpy(_G_BOTH_AXES).T.expand(len(of_filters), 9, 36).bmm(of_filters)
        of_weight = of_taps.unflatten(1, (3, 3)).permute(0, 3, 1, 2)
        return _images(_BT, _product(tiles, filters), images.shape), of_weight, None


def _product(left: Tensor, right: Tensor) -> Tensor:
    """(rows, 36, columns), so that each tile's values lie together."""
    product = left.new_empty(left.shape[1], 36, right.shape[2])
    torch.bmm(left, right, out=product.transpose(0, 1))
    return product


def _tiles(matrix: Matrix, images: Tensor) -> Tensor:
    """(36, tiles, channels)."""
    count, channels, height, width = images.shape
    tiles = images.new_empty(count, ceil(height / 4), ceil(width / 4), 6, 6, channels)
    _gather(matrix, images.detach().permute(0, 2, 3, 1).contiguous().numpy(), tiles.numpy())
    return tiles.view(-1, 36, channels).transpose(0, 1)


def _images(matrix: Matrix, tiles: Tensor, like: torch.Size) -> Tensor:
    (count, _, height, width), channels = like, tiles.shape[2]
    images = torch.empty(count, channels, height, width, dtype=tiles.dtype, memory_format=torch.channels_last)
    by_place = tiles.view(count, ceil(height / 4), ceil(width / 4), 6, 6, channels)
    _scatter(matrix, images.permute(0, 2, 3, 1).numpy(), by_place.numpy())
    return images


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _gather(matrix: Matrix, images: np.ndarray, tiles: np.ndarray) -> None:
    """Each tile becomes matrix @ patch @ matrix.T. Patches start four pixels apart, and are 0 beyond the image."""
    _, height, width, channels = images.shape
    margin = (len(matrix[0]) - 4) // 2
    line = np.zeros((4 * tiles.shape[2] + 2, channels), np.float32)
    inside = line[margin : margin + width].reshape(-1)
    for image, down, row in np.ndindex((len(images), tiles.shape[1], 6)):
        inside[:] = 0
        for offset in range(len(matrix[0])):
            y, factor = 4 * down + offset - margin, matrix[row][offset]
            if factor != 0 and 0 <= y < height:
                pixels = images[image, y].reshape(-1)
                for at in range(len(inside)):
                    inside[at] += factor * pixels[at]
        for across in range(tiles.shape[2]):
            patch = line[4 * across :]
            for column in range(6):
                values, factors = tiles[image, down, across, row, column], matrix[column]
                for channel in range(channels):
                    total = np.float32(0)
                    for offset in range(len(factors)):
                        total += factors[offset] * patch[offset, channel]
                    values[channel] = total


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _scatter(matrix: Matrix, images: np.ndarray, tiles: np.ndarray) -> None:
    """The transpose of `_gather`: each patch of the images gains matrix.T @ tile @ matrix."""
    _, height, width, channels = images.shape
    margin = (len(matrix[0]) - 4) // 2
    line = np.empty((4 * tiles.shape[2] + 2, channels), np.float32)
    inside = line[margin : margin + width].reshape(-1)
    for image, down, row in np.ndindex((len(images), tiles.shape[1], 6)):
        if down == row == 0:
            images[image] = 0
        line[:] = 0
        for across in range(tiles.shape[2]):
            values = tiles[image, down, across, row]
            for offset in range(len(matrix[0])):
                patch = line[4 * across + offset]
                for channel in range(channels):
                    total = np.float32(0)
                    for column in range(6):
                        total += matrix[column][offset] * values[column, channel]
                    patch[channel] += total
        for offset in range(len(matrix[0])):
            y, factor = 4 * down + offset - margin, matrix[row][offset]
            if factor != 0 and 0 <= y < height:
                pixels = images[image, y].reshape(-1)
                for at in range(len(inside)):
                    pixels[at] += factor * inside[at]
