"""timm's networks: how they pool, what size they take, and loading them."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import ceil
from typing import Any, NamedTuple

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.layers import to_2tuple
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.models.backbones import built_in
from fairscale_ray.models.backbones.base import Backbone, Request
from fairscale_ray.models.backbones.hub import hub_json
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.models.weights import Misfit, State


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    settings = _described(settings)
    if not timm.is_model(_source(settings).architecture):
        names = [*built_in.NETWORKS, *timm.list_models()]
        raise InputError(f"model.name: unknown {settings.name!r}. {suggest(settings.name, names)}")
    native, patch, is_plain_vit = _design(_source(settings))
    settings = settings.pooled(native)
    if settings.pooling == "token+avg" and (settings.keep_classifier or not is_plain_vit):
        raise InputError("model.pooling: token+avg is for a plain ViT without its classifier. Use token.")
    wanted = settings.input_size or shape
    size = tuple(step * ceil(side / step) for side, step in zip(wanted, patch, strict=True))
    return settings.model_copy(update={"input_size": None if size == tuple(shape) else size})


def for_linear_head(settings: ModelSettings) -> ModelSettings:
    """A class token leaves out much that the patches hold, and a frozen encoder cannot learn to fetch it."""
    settings = _described(settings)
    if (
        settings.pooling != "native"
        or settings.keep_classifier
        or not timm.is_model(_source(settings).architecture)
    ):
        return settings
    native, _, is_plain_vit = _design(_source(settings))
    return (
        settings.model_copy(update={"pooling": "token+avg"})
        if is_plain_vit and native == "token"
        else settings
    )


def build(request: Request) -> Backbone:
    module = _create(request, request.pretrained, _cached_weights(request))
    size = request.settings.input_size
    if size not in (None, request.shape):
        module.register_forward_pre_hook(partial(_resize, size))
    unwrapped = request.fill(module, partial(_load, request))
    mean, std = request.levels(module.pretrained_cfg["mean"], module.pretrained_cfg["std"])
    if request.settings.keep_classifier:
        return Backbone(nn.Sequential(module, nn.ReLU()), module.num_classes, mean, std, unwrapped)
    if request.settings.pooling == "token+avg":
        module.forward_head = partial(_token_and_mean, module.num_prefix_tokens)
        return Backbone(module, 2 * module.num_features, mean, std, unwrapped)
    return Backbone(module, module.head_hidden_size, mean, std, unwrapped)


class _Source(NamedTuple):
    architecture: str
    design: str | None
    """Of an `hf-hub:` name: its arguments and its pretrained configuration."""

    def create(self, pretrained: bool = False, **options: Any) -> Any:
        return timm.create_model(self.architecture, pretrained, **self._arguments | options)

    @property
    def config(self) -> Any:
        stated = self._arguments.get("pretrained_cfg")
        return (
            timm.models.PretrainedCfg(**stated)
            if stated
            else timm.models.get_pretrained_cfg(self.architecture)
        )

    @property
    def _arguments(self) -> dict[str, Any]:
        return json.loads(self.design)["arguments"] if self.design else {}


def _source(settings: ModelSettings) -> _Source:
    return _Source(
        json.loads(settings.design)["architecture"] if settings.design else settings.name, settings.design
    )


def _described(settings: ModelSettings) -> ModelSettings:
    prefix, _, repository = settings.name.partition(":")
    if settings.design or prefix not in ("hf-hub", "hf_hub"):
        return settings
    config = hub_json(repository, "config.json")
    if "architecture" not in config:
        raise InputError(
            f"model.name: {repository} is no timm model. For a transformers model, leave out {prefix}:"
        )
    kept = ("input_size", "fixed_input_size", "mean", "std", "num_classes", "first_conv", "classifier")
    stated = config | config.get("pretrained_cfg", {})
    pretrained = {key: stated[key] for key in kept if key in stated} | {"hf_hub_id": repository}
    arguments = {**config.get("model_args", {}), "pretrained_cfg": pretrained}
    design = {"architecture": config["architecture"], "arguments": arguments}
    return settings.model_copy(update={"design": json.dumps(design, sort_keys=True)})


def _token_and_mean(first_patch: int, tokens: Tensor) -> Tensor:
    return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], 1)


class _Design(NamedTuple):
    pooling: str
    """Attention pools and their kin have no name but `native`."""
    patch: tuple[int, int]
    is_plain_vit: bool


@cache
def _design(source: _Source) -> _Design:
    try:
        with torch.device("meta"):  # takes no memory and draws no random numbers
            module = source.create(num_classes=0)
    except RuntimeError as error:
        raise InputError(f"model.name: {error} timm.list_pretrained() gives the names and tags.") from None
    pooling = getattr(module, "global_pool", None)
    if not isinstance(pooling, str):  # a CNN's pooling layer
        pooling = "avg"
    pooling = pooling if pooling in ("avg", "max", "token") else "native"
    return _Design(pooling, _patch_size(module), type(module) is VisionTransformer)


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


def _cached_weights(request: Request) -> dict[str, Any]:
    """timm would ask the hub even about weights that it already has."""
    config = _source(request.settings).config
    if not (request.pretrained and config and config.hf_hub_id):
        return {}
    name, _, revision = config.hf_hub_id.partition("@")
    cached = try_to_load_from_cache(name, "model.safetensors", revision=revision or None)
    return {"file": cached, "custom_load": False} if isinstance(cached, str) else {}


def _load(request: Request, module: nn.Module, state: State) -> Misfit:
    """Through timm, which converts other libraries' names, colour stems and position embeddings."""
    settings = request.settings
    if _repooled(settings):  # a ViT that pools its patches has its last norm after the pool
        state = {f"fc_{name}": state[name] for name in ("norm.weight", "norm.bias") if name in state} | state
    source: dict[str, Any] = {"state_dict": state, "custom_load": False}
    if not settings.keep_classifier:
        source["num_classes"] = 1  # any number but ours makes timm leave the file's classifier out
    with _misfits() as misfits:
        module.load_state_dict(_create(request, True, source).state_dict())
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


def _create(request: Request, pretrained: bool, source: dict[str, Any]) -> Any:
    settings = request.settings
    config = _source(settings).config
    options: dict[str, Any] = {} if settings.keep_classifier else {"num_classes": 0}
    if _repooled(settings):
        options["global_pool"] = settings.pooling
    if config and config.fixed_input_size:
        options["img_size"] = settings.input_size or request.shape
    return _source(settings).create(
        pretrained, in_chans=int(request.channels), pretrained_cfg_overlay=source, **options
    )


def _repooled(settings: ModelSettings) -> bool:
    return settings.pooling not in ("native", "token+avg", _design(_source(settings)).pooling)


def _resize(size: tuple[int, int], _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return nn.functional.interpolate(inputs[0], size, mode="bilinear")
