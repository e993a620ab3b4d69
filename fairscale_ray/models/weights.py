"""Filling a backbone from the file in `model.weights`, wholly or not at all."""

import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location

State = dict[str, Any]
Misfit = tuple[list[str], list[str]]  # the names that the file lacks, and those that the network lacks
Loader = Callable[[nn.Module, State], Misfit]


def load_by_name(module: nn.Module, state: State) -> Misfit:
    stem, own = next(iter(module.state_dict().items()))
    given = state.get(stem)
    if given is not None and own.ndim == given.ndim > 3 and {own.shape[1], given.shape[1]} == {1, 3}:
        # Between colour and grey, so that a grey image gets the same response.
        grey = given.float().sum(1, keepdim=True)
        state = state | {stem: grey.repeat_interleave(own.shape[1], 1) / own.shape[1]}
    return module.load_state_dict(state, strict=False)


def fill(module: nn.Module, file: str, load: Loader = load_by_name) -> bool:
    """Whether the backbone lay inside a larger network. The file is first tried as it stands, because timm
    knows some libraries' checkpoints by their prefix."""
    state = _read(file)
    if not _fault(module, state, load):
        return False
    if fault := _fault(module, _unwrap(state, module, file), load):
        raise InputError(
            f"model.weights: {file} does not fit the backbone: {fault}. Set model.name, model.pooling and "
            "model.keep_classifier to those of the network that it came from."
        )
    return True


class _Ignored:
    """Stands in for every class that a checkpoint names, such as a Lightning hyperparameter's."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def _read(file: str) -> State:
    """Nothing that the file names is imported or run."""
    from timm.models import load_state_dict

    path = Location.of(file).path
    try:
        foreign = (
            torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        )
        with torch.serialization.safe_globals([(_Ignored, name) for name in foreign]):
            state = load_state_dict(path, weights_only=True)
    except Exception:  # of any type, for a damaged file
        state = {}
    if not any(_tensors(state)):
        raise InputError(
            f"model.weights: {file} holds no weights that can be read safely. It may be cut short, or be a "
            "whole pickled network. Save them with torch.save(network.state_dict(), file)."
        )
    return state


def _tensors(state: State, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in state.items():
        if isinstance(value, dict):
            yield from _tensors(value, f"{prefix}{name}.")
        elif isinstance(value, Tensor):
            yield f"{prefix}{name}".replace("_orig_mod.", ""), value


def _unwrap(state: State, module: nn.Module, file: str) -> State:
    """What lies under the prefix, such as `model.` or `0.backbone.`, that has most of the backbone's names."""
    tensors, own = dict(_tensors(state)), module.state_dict()
    votes = Counter[str]()
    for name, value in tensors.items():
        for dot in re.finditer(r"^|\.", name):
            prefix, rest = name[: dot.end()], name[dot.end() :]
            votes[prefix] += rest in own and own[rest].ndim == value.ndim
    best, most = votes.most_common(1)[0]
    copies = [prefix for prefix, count in votes.items() if count == most]
    if most > len(own) / 2 and len(copies) > 1:
        raise InputError(
            f"model.weights: {file} holds several such networks, under {some(map(repr, copies))}. "
            "Save the one to start from in a file of its own."
        )
    return {name.removeprefix(best): value for name, value in tensors.items() if name.startswith(best)}


def _fault(module: nn.Module, state: State, load: Loader) -> str | None:
    try:
        missing, unexpected = load(module, state)
    except Exception as error:  # wrong shapes, or any of timm's converters
        return f"{' '.join(str(error).split()):.300}"
    if missing:
        return f"it lacks {some(missing)}"
    # A ResNet-34 has every tensor of a ResNet-18, so further blocks count too. A classifier is no block.
    blocks = {_unnumbered(name) for name in module.state_dict() if re.search(r"\.\d+\..+\.", name)}
    if deeper := [name for name in unexpected if _unnumbered(name) in blocks]:
        return f"it is a deeper network, which also has {some(deeper)}"
    return None


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+\.", ".", name)
