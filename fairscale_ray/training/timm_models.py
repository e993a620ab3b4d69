"""timm's networks for one grey channel: how they pool, what size they take, and loading them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import ceil
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.layers import to_2tuple
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from fairscale_ray.errors import InputError
from fairscale_ray.training.settings import ModelSettings
from fairscale_ray.training.weights import Misfit, State


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    native, patch = _design(settings.name)
    settings = settings.pooled(native)
    wanted = settings.input_size or shape
    size = tuple(step * ceil(side / step) for side, step in zip(wanted, patch, strict=True))
    # Trials of 0.1.0 say `avg` for any native pooling. Stating the size keeps a true average apart from them.
    stated = size != tuple(shape) or native not in ("avg", settings.pooling)
    return settings.model_copy(update={"input_size": size if stated else None})


@cache
def _design(name: str) -> tuple[str, tuple[int, int]]:
    """Its own pooling, and its patches' size. Attention pools and their kin have no name but `native`."""
    try:
        with torch.device("meta"):  # takes no memory and draws no random numbers
            module = timm.create_model(name, num_classes=0)
    except RuntimeError as error:
        raise InputError(f"model.name: {error} timm.list_pretrained() gives the names and tags.") from None
    pooling = getattr(module, "global_pool", None)
    if not isinstance(pooling, str):  # a CNN's pooling layer
        pooling = "avg"
    return pooling if pooling in ("avg", "max", "token") else "native", _patch_size(module)


def _patch_size(module: nn.Module) -> tuple[int, int]:
    embeddings: list[Any] = [
        part for part in module.modules() if "Embed" in type(part).__name__ and hasattr(part, "patch_size")
    ]
    if not embeddings or "Overlap" in type(embeddings[0]).__name__:  # padded windows reach every pixel
        return 1, 1
    first, *later = embeddings
    size = first.feat_ratio(as_scalar=False) if hasattr(first, "feat_ratio") else first.patch_size
    merged = 2 ** sum(part.patch_size == (2, 2) for part in later)  # a pyramid cuts its patches into patches
    rows, columns = to_2tuple(size)
    return rows * merged, columns * merged


def create(settings: ModelSettings, shape: Sequence[int], pretrained: bool) -> Any:
    """For settled settings."""
    config, source = timm.models.get_pretrained_cfg(settings.name), {}
    if pretrained and config and config.hf_hub_id:
        # timm would ask the hub even about weights that it already has.
        cached = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
        source = {"file": cached, "custom_load": False} if isinstance(cached, str) else {}
    module = _create(settings, shape, pretrained, source)
    if settings.input_size not in (None, tuple(shape)):
        module.register_forward_pre_hook(partial(_resize, settings.input_size))
    return module


def load(settings: ModelSettings, shape: Sequence[int], module: nn.Module, state: State) -> Misfit:
    """Through timm, which converts other libraries' names, colour stems and position embeddings."""
    if _repooled(settings):  # a ViT that pools its patches has its last norm after the pool
        state = {f"fc_{name}": state[name] for name in ("norm.weight", "norm.bias") if name in state} | state
    source: dict[str, Any] = {"state_dict": state, "custom_load": False}
    if not settings.keep_classifier:
        source["num_classes"] = 1  # any number but ours makes timm leave the file's classifier out
    with _misfits() as misfits:
        module.load_state_dict(_create(settings, shape, True, source).state_dict())
    return misfits[-1]  # the outermost module reports last


@contextmanager
def _misfits() -> Iterator[list[Misfit]]:
    """timm loads a network as it builds it, and only logs what did not fit. This collects that instead."""
    misfits: list[Misfit] = []

    def watch(parent: nn.Module, *_: object) -> None:
        parent.register_load_state_dict_post_hook(lambda _, misfit: misfits.append(misfit))

    log = logging.getLogger("timm.models._builder")
    was_disabled, log.disabled = log.disabled, True
    try:
        with register_module_module_registration_hook(watch):
            yield misfits
    finally:
        log.disabled = was_disabled


def _create(settings: ModelSettings, shape: Sequence[int], pretrained: bool, source: dict[str, Any]) -> Any:
    config = timm.models.get_pretrained_cfg(settings.name)
    options: dict[str, Any] = {} if settings.keep_classifier else {"num_classes": 0}
    if _repooled(settings):
        options["global_pool"] = settings.pooling
    if config and config.fixed_input_size:
        options["img_size"] = settings.input_size or tuple(shape)
    return timm.create_model(settings.name, pretrained, in_chans=1, pretrained_cfg_overlay=source, **options)


def _repooled(settings: ModelSettings) -> bool:
    return settings.pooling not in ("native", _design(settings.name)[0])


def _resize(size: tuple[int, int], _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return nn.functional.interpolate(inputs[0], size, mode="bilinear")
