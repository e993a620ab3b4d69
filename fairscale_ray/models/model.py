"""A trained model on disk: `weights.safetensors`, and `model.json` with all that is needed to use them."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.task import Task
from fairscale_ray.models.backbones.registry import build_backbone, build_network, family_of, settled
from fairscale_ray.models.card import CARD, FORMAT_VERSION, WEIGHTS, ModelCard
from fairscale_ray.models.devices import on_device
from fairscale_ray.models.network import Network


def pack_weights(module: torch.nn.Module) -> bytes:
    return safetensors.torch.save(
        {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    )


@dataclass
class Model:
    card: ModelCard
    networks: list[Network]  # one per route

    @classmethod
    def load(cls, folder: Location, device: torch.device, weights: Location | None = None) -> "Model":
        weights = weights or folder / WEIGHTS
        card, networks = read_card(folder), torch.nn.ModuleList()
        for _ in card.routes:
            backbone = build_backbone(card.network, card.preprocessing.shape, card.preprocessing.channels)
            networks.append(build_network(card.network, backbone, len(card.labels)))
        try:
            networks.load_state_dict(safetensors.torch.load(weights.read_bytes()))
        except (safetensors.SafetensorError, RuntimeError, FileNotFoundError) as error:
            raise InputError(f"{weights} is damaged or belongs to another model: {error!s:.200}") from None
        return cls(card, list(on_device(networks, device).eval()))  # type: ignore[arg-type]

    @property
    def device(self) -> torch.device:
        return next(self.networks[0].parameters()).device

    def to(self, device: torch.device) -> "Model":
        return Model(self.card, [on_device(deepcopy(network), device) for network in self.networks])

    def weights(self) -> bytes:
        return pack_weights(torch.nn.ModuleList(self.networks))

    def save(self, folder: Location) -> None:
        (folder / WEIGHTS).write_bytes(self.weights())
        (folder / CARD).write_json(self.card.model_dump())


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
