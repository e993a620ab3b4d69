"""Vision models of Hugging Face's `transformers`. No code from the hub is run."""

import json
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from inspect import signature
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.models.backbones.base import Backbone, Request
from fairscale_ray.models.backbones.foreign import adapted
from fairscale_ray.models.backbones.hub import hub_json
from fairscale_ray.models.settings import ModelSettings

_UNUSED = (
    "id2label",
    "label2id",
    "attn_implementation",
    "auto_map",
    "quantization_config",
    "transformers_version",
)
_WITH_CLASS_TOKEN = ("vit", "dinov2", "dinov3_vit", "deit", "beit", "clip", "data2vec-vision")


def settled(settings: ModelSettings, shape: Sequence[int]) -> ModelSettings:
    if settings.keep_classifier:
        raise InputError(f"model.keep_classifier is not for {settings.name}. Remove it.")
    settings = _described(settings)
    config = _vision(json.loads(str(settings.design))["config"])
    patch = config.get("patch_size", 1)
    size = tuple(patch * ceil(side / patch) for side in settings.input_size or shape)
    settings = settings.pooled("token" if _has_class_token(settings) else "avg")
    return settings.model_copy(update={"input_size": None if size == tuple(shape) else size})


def for_linear_head(settings: ModelSettings) -> ModelSettings:
    """As for timm's plain ViTs."""
    settings = _described(settings)
    is_open = settings.pooling == "native" and _has_class_token(settings)
    return settings.model_copy(update={"pooling": "token+avg"}) if is_open else settings


def build(request: Request) -> Backbone:
    if not find_spec("transformers"):
        raise InputError(
            f'{request.settings.name} needs transformers. Install this package as ".[transformers]".'
        )
    from transformers import AutoConfig, AutoModel

    settings = request.settings
    design = json.loads(str(settings.design))
    try:
        config = AutoConfig.for_model(**_plain(design["config"]))
    except ValueError:
        raise InputError(
            f"{settings.name} needs code from the hub, which is never run. Define it in a plugin."
        ) from None
    if request.pretrained:
        name, _, revision = settings.name.partition("@")
        options: dict[str, Any] = {
            "revision": revision or "main",
            "trust_remote_code": False,
            "output_loading_info": True,
        }
        whole, loading = AutoModel.from_pretrained(name, config=config, dtype=torch.float32, **options)
        encoder = getattr(whole, "vision_model", whole)
        if lacking := [
            key for key in loading["missing_keys"] if "pooler" not in key and "mask_token" not in key
        ]:
            raise InputError(f"The weights of {settings.name} lack {sorted(lacking)[0]}. Give model.weights.")
    else:
        whole = AutoModel.from_config(config, dtype=torch.float32)
        encoder = getattr(whole, "vision_model", whole)
    if whole.main_input_name != "pixel_values" and encoder is whole:
        raise InputError(f"model.name: {settings.name} does not take images.")
    vision = _vision(design["config"])
    first_patch = _has_class_token(settings) * (
        1 + vision.get("num_register_tokens", 0) + (config.model_type == "deit")
    )
    channels = vision.get("num_channels", 3)
    return adapted(
        request,
        encoder,
        partial(_features, settings, first_patch),
        design["mean"][:channels],
        design["std"][:channels],
    )


def _described(settings: ModelSettings) -> ModelSettings:
    if settings.design:
        return settings
    config = hub_json(settings.name, "config.json")
    if "model_type" not in config:
        raise InputError(
            f"model.name: {settings.name} is no transformers model. For timm, write hf-hub:{settings.name}."
        )
    scale = hub_json(settings.name, "preprocessor_config.json")
    normalises = scale.get("do_normalize", True)
    design = {
        "config": _plain(config),
        "mean": scale["image_mean"] if normalises else [0.0] * 3,
        "std": scale["image_std"] if normalises else [1.0] * 3,
    }
    return settings.model_copy(update={"design": json.dumps(design, sort_keys=True)})


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    """Without what is of no use, nor the keys by which a file could ask for code from the hub."""
    kept = {key: value for key, value in config.items() if key not in _UNUSED and not key.startswith("_")}
    return {key: _plain(value) if isinstance(value, dict) else value for key, value in kept.items()}


def _vision(config: dict[str, Any]) -> dict[str, Any]:
    """Of a model of images and text, only the former's half is used."""
    return config.get("vision_config") or config


def _has_class_token(settings: ModelSettings) -> bool:
    kind = json.loads(str(settings.design))["config"]["model_type"]
    return kind.removesuffix("_with_registers") in _WITH_CLASS_TOKEN


def _features(settings: ModelSettings, first_patch: int, encoder: nn.Module, images: Tensor) -> Tensor:
    if settings.input_size:
        images = nn.functional.interpolate(images, settings.input_size, mode="bilinear")
    any_size = "interpolate_pos_encoding" in signature(encoder.forward).parameters
    hidden = encoder(images, **({"interpolate_pos_encoding": True} if any_size else {})).last_hidden_state
    patches = hidden.flatten(2).transpose(1, 2) if hidden.ndim == 4 else hidden[:, first_patch:]
    if settings.pooling == "token+avg":
        return torch.cat([hidden[:, 0], patches.mean(1)], 1)
    if settings.pooling == "token":
        return hidden[:, 0]
    return patches.amax(1) if settings.pooling == "max" else patches.mean(1)
