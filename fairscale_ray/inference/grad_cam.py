"""Grad-CAM for any network, whether its feature maps are channels first, channels last or rows of tokens."""

from collections.abc import Callable, Sequence
from math import ceil, prod
from typing import NamedTuple

import torch
from torch import Tensor, nn

Grid = tuple[int, ...]
MOST_EXTRA_TOKENS = 12  # class, distillation and register tokens, which come before the patches
CHANNELS_FIRST = (nn.Conv2d, nn.Conv3d, nn.AdaptiveAvgPool2d, nn.AvgPool2d, nn.MaxPool2d, nn.MaxPool3d)


class _FeatureMap(NamedTuple):
    layer: nn.Module
    output: Tensor
    grid: Grid

    @property
    def channels_first(self) -> bool:
        return self.output.shape[2:] == self.grid

    def arranged(self, values: Tensor) -> Tensor:
        """The output or its gradient as (images, channels, *grid)."""
        if self.channels_first:
            return values
        patches = values.flatten(1, -2)[:, -prod(self.grid) :]
        return patches.movedim(-1, 1).unflatten(2, self.grid)


def grad_cam(
    backbone: nn.Module, logits: Callable[[Tensor], Tensor], inputs: Tensor, target: Sequence[int]
) -> Tensor | None:
    """Maps of the inputs' size, or None if no layer of the backbone is laid out like the image."""
    outputs: list[tuple[nn.Module, Tensor]] = []

    def note(layer: nn.Module, _: object, output: object) -> None:
        # A flattened map would pass for tokens.
        if isinstance(output, Tensor) and output.requires_grad and not isinstance(layer, nn.Flatten):
            outputs.append((layer, output))

    hooks = [layer.register_forward_hook(note) for layer in backbone.modules()]
    try:
        logit = logits(inputs)[range(len(inputs)), target].sum()
    finally:
        for hook in hooks:
            hook.remove()
    size = tuple(inputs.shape[2:])
    grids = _possible_grids(outputs, size)
    maps = [
        _FeatureMap(layer, output, grid)
        for layer, output in outputs
        if output.shape[:1] == inputs.shape[:1] and (grid := _grid_of(output, grids))
    ]
    if not maps:
        return None
    return _of_cnn(logit, maps[-1], size) if maps[-1].channels_first else _of_transformer(logit, maps, size)


def _of_cnn(logit: Tensor, last: _FeatureMap, size: Grid) -> Tensor:
    (gradient,) = torch.autograd.grad(logit, last.output, materialize_grads=True)
    return _enlarged(_mean_over_grid(gradient) * last.output, size)


def _of_transformer(logit: Tensor, maps: Sequence[_FeatureMap], size: Grid) -> Tensor:
    """Attention moves evidence between patches, so by the last layer it has often left its place. This sums
    over the later half of the blocks' inputs, which are the norm layers' outputs, and the last map."""
    tokens = [each for each in maps if not each.channels_first]
    if any(type(each.layer).__name__ == "Unroll" for each in tokens):  # Hiera's are in order only at the end
        tokens = [each for each in tokens if each.grid == maps[-1].grid]
    read = [each for each in tokens if "Norm" in type(each.layer).__name__] or tokens
    last = maps[-1]
    read = [*(each for each in read[len(read) // 2 :] if each.output is not last.output), last]
    gradients = torch.autograd.grad(logit, [each.output for each in read], materialize_grads=True)
    cams = []
    for each, gradient in zip(read, gradients, strict=True):
        features = each.arranged(each.output)
        # Each patch keeps its own gradient, which says whether attention chose it. What all share has no place.
        evidence = each.arranged(gradient) * (features - _mean_over_grid(features))
        cams.append(_enlarged(evidence, size) * prod(each.grid) / prod(size))
    return torch.stack(cams).sum(0)


def _mean_over_grid(values: Tensor) -> Tensor:
    return values.mean(tuple(range(2, values.ndim)), keepdim=True)


def _enlarged(evidence: Tensor, size: Grid) -> Tensor:
    coarse = evidence.detach().sum(1, keepdim=True).relu()
    return nn.functional.interpolate(coarse, size, mode="bilinear" if len(size) == 2 else "trilinear")


def _possible_grids(outputs: Sequence[tuple[nn.Module, Tensor]], size: Grid) -> list[Grid]:
    """Largest first. They tell a feature map from an attention matrix, and its grid from its channels."""
    grids = {tuple(output.shape[2:]) for layer, output in outputs if isinstance(layer, CHANNELS_FIRST)}
    if not grids:  # patches that a linear layer embeds
        patches = [patch for patch in range(2, min(size)) if all(side % patch == 0 for side in size)]
        grids = {tuple(side // patch for side in size) for patch in patches}
    merged = {tuple(ceil(side / 2**times) for side in grid) for grid in grids for times in range(6)}
    return sorted((grid for grid in merged if prod(grid) > 1), key=prod, reverse=True)


def _grid_of(output: Tensor, grids: Sequence[Grid]) -> Grid | None:
    for sides in (output.shape[2:], output.shape[1:-1]):
        if sides in grids:
            return tuple(sides)
    if output.ndim != 3:
        return None
    return next((grid for grid in grids if 0 <= output.shape[1] - prod(grid) <= MOST_EXTRA_TOKENS), None)
