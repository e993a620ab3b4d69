"""A trained model on disk: `weights.safetensors`, and `model.json` with all that is needed to use them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import nn

from fairscale_ray.common.errors import InputError, some, suggest
from fairscale_ray.common.plugins import plugin_source
from fairscale_ray.common.storage import Location
from fairscale_ray.common.task import Task
from fairscale_ray.models.backbones.base import Backbone
from fairscale_ray.models.backbones.registry import build_backbone, build_network, family_of, settled
from fairscale_ray.models.card import CARD, FORMAT_VERSION, WEIGHTS, ModelCard
from fairscale_ray.models.devices import on_device
from fairscale_ray.models.network import GroupShift, Network
from fairscale_ray.models.own_encoders import OwnEncoder
from fairscale_ray.models.settings import GIVEN_FEATURES, OWN, ModelSettings
from fairscale_ray.models.weights import State

type EncoderSource = str | os.PathLike[str] | nn.Module | OwnEncoder | None


def pack_weights(module: nn.Module) -> bytes:
    return safetensors.torch.save(
        {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    )


def unpack_weights(file: Location) -> State:
    return safetensors.torch.load(file.read_bytes())


@dataclass
class Model:
    card: ModelCard
    networks: list[Network]  # one per route

    @classmethod
    def load(cls, folder: Location, device: torch.device, encoder: EncoderSource = None) -> "Model":
        """`encoder` supplies the code of a user's own."""
        card = read_card(folder)
        if encoder is not None:
            card = card.model_copy(update={"network": _with_code(card.network, encoder)})
        with _naming_damage(folder / WEIGHTS):
            state = unpack_weights(folder / WEIGHTS)
            if card.network.name == GIVEN_FEATURES:
                return cls(card, layers_over_features(card, state)).to(device)
        design = (card.network, card.preprocessing.shape, card.preprocessing.channels)
        backbones = [build_backbone(*design) for _ in card.routes[: 1 if card.encoder else None]]
        if card.encoder:
            with _naming_damage(file := _encoder_file(folder, card.encoder)):
                shared = unpack_weights(file)
                backbones[0].module.load_state_dict(shared)
            backbones *= len(card.routes)
            state |= {
                f"{route}.backbone.{name}": shared[name] for route in range(len(backbones)) for name in shared
            }
        networks = [build_network(card.network, backbone, len(card.labels)) for backbone in backbones]
        with _naming_damage(folder / WEIGHTS):
            return cls(card, [on_device(network, device) for network in _filled(networks, state)])

    @property
    def device(self) -> torch.device:
        return next(self.networks[0].parameters()).device

    def to(self, device: torch.device) -> "Model":
        return Model(self.card, [on_device(network, device) for network in deepcopy(self.networks)])

    def weights(self) -> bytes:
        return pack_weights(nn.ModuleList(self.networks))

    def save(self, folder: Location) -> None:
        (folder / WEIGHTS).write_bytes(self.weights())
        (folder / CARD).write_json(self.card.model_dump())


def _with_code(network: ModelSettings, encoder: EncoderSource) -> ModelSettings:
    if not str(network.design).startswith(OWN):
        return network
    if isinstance(encoder, nn.Module | OwnEncoder):
        return network.model_copy(
            update={"module": encoder if isinstance(encoder, OwnEncoder) else OwnEncoder.of(encoder)}
        )
    with plugin_source(str(encoder)) as source:
        defined = OwnEncoder.in_plugin(source)
    if network.name not in defined:
        raise InputError(
            f"{encoder} defines no encoder called {network.name!r}. {suggest(network.name, defined)}"
        )
    return network.model_copy(update={"module": defined[network.name]})


def layers_over_features(card: ModelCard, state: State) -> list[Network]:
    """Each route's network without the part whose output is cached: a frozen backbone, or else all but the head."""
    settings, labels = card.network, len(card.labels)
    layers = ("hidden", "head", "shifts") if settings.frozen else ("head", "shifts")
    state = {name: value for name, value in state.items() if name.split(".")[1] in layers}
    width = state["0.hidden.0.weight" if "0.hidden.0.weight" in state else "0.head.weight"].shape[1]
    given = Backbone(nn.Identity(), width)
    networks = [
        build_network(settings, given, labels) if settings.frozen else Network(given.module, width, labels)
        for _ in card.routes
    ]
    return _filled(networks, state)


def _filled(networks: list[Network], state: State) -> list[Network]:
    for route, network in enumerate(networks):
        while (shifts := state.get(f"{route}.shifts.{len(network.shifts)}.shifts")) is not None:
            network.shifts.append(GroupShift(nn.Linear(network.head.in_features, len(shifts)), shifts))
    nn.ModuleList(networks).eval().load_state_dict(state)
    return networks


def _encoder_file(folder: Location, name: str) -> Location:
    """A study's models share one file in `models/`, which lies up to three folders above each."""
    place = folder
    for _ in range(4):
        if (place / name).exists():
            return place / name
        place = place.parent
    raise InputError(
        f"{folder} needs its frozen encoder, {name}. Copy that file into it from its study's models folder."
    )


@contextmanager
def _naming_damage(file: Location) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, RuntimeError, FileNotFoundError, KeyError) as error:
        raise InputError(f"{file} is damaged or belongs to another model: {error!s:.200}") from None


def read_card(folder: Location) -> ModelCard:
    if not (folder / CARD).exists():
        below = sorted(
            name.removesuffix(f"/{CARD}") for name in folder.listing(True) if name.endswith(f"/{CARD}")
        )
        published = [name for name in below if not name.startswith("work/")]
        hint = (
            f"Choose one below it: {some(published)}."
            if published
            else "Give models/<method>/seed-<n> of a run."
        )
        raise InputError(f"{folder} is not a model: it has no {CARD}. {hint}")
    try:
        card = (folder / CARD).read_json()
    except ValueError as error:
        raise InputError(f"{folder / CARD} is damaged: {error}") from None
    if card.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{folder} has model format {card['format_version']}. Upgrade fairscale-ray to open it."
        )
    return _from_format_1(card) if card.get("format_version") == 1 else ModelCard.parse(card)


def _from_format_1(old: dict[str, Any]) -> ModelCard:
    """Format 1 wrote `avg` for a backbone's native pooling, and never resized images to whole patches."""
    task = Task.EXCLUSIVE if old.pop("exclusive", False) else Task.MULTI_LABEL
    card = ModelCard.parse({"task": task} | old | {"format_version": FORMAT_VERSION})
    network, shape = card.network, card.preprocessing.shape
    if network.pooling == "avg" or family_of(network, shape).name != "timm_models":
        network = network.model_copy(update={"pooling": "native"})
    network = settled(network, shape)
    if network.input_size:
        network = network.model_copy(update={"input_size": shape})
    return card.model_copy(update={"network": network})
