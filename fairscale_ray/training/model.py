"""A trained model on disk: `weights.safetensors`, and `model.json` with all that is needed to use them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch

from fairscale_ray.errors import InputError, some
from fairscale_ray.storage import Place
from fairscale_ray.training.backbones import build_backbone, build_network, is_timm, settled
from fairscale_ray.training.card import FORMAT_VERSION, ModelCard
from fairscale_ray.training.network import Network
from fairscale_ray.training.step import place

WEIGHTS, CARD = "weights.safetensors", "model.json"


def pack_weights(module: torch.nn.Module) -> bytes:
    return safetensors.torch.save(
        {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    )


@dataclass
class Model:
    card: ModelCard
    networks: list[Network]  # one per route

    @classmethod
    def load(cls, folder: Place, device: torch.device) -> "Model":
        card = read_card(folder)
        networks = torch.nn.ModuleList(
            build_network(
                card.network, build_backbone(card.network, card.preprocessing.shape), len(card.labels)
            )
            for _ in card.routes
        )
        try:
            networks.load_state_dict(safetensors.torch.load((folder / WEIGHTS).read_bytes()))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{folder / WEIGHTS} is damaged or belongs to another model: {error!s:.200}"
            ) from None
        return cls(card, list(place(networks, device).eval()))  # type: ignore[arg-type]

    @property
    def device(self) -> torch.device:
        return next(self.networks[0].parameters()).device

    def to(self, device: torch.device) -> "Model":
        return Model(self.card, [place(deepcopy(network), device) for network in self.networks])

    def weights(self) -> bytes:
        return pack_weights(torch.nn.ModuleList(self.networks))

    def routed(self, groups: np.ndarray, score: Callable[[Network, np.ndarray], np.ndarray]) -> np.ndarray:
        """Each row's scores from its group's network, or the mean of all where its group has none.

        `score` gets a network and the indices of its rows.
        """
        unrouted = ~np.isin(groups, self.card.routes)
        total = np.zeros((len(groups), len(self.card.labels)))
        for route, network in zip(self.card.routes, self.networks, strict=True):
            if len(which := np.flatnonzero((groups == route) | unrouted)):
                total[which] += score(network, which)
        return total / np.where(unrouted, len(self.networks), 1)[:, None]


def read_card(folder: Place) -> ModelCard:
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
    parsed = ModelCard.parse(card)
    return _from_format_1(parsed) if parsed.format_version == 1 else parsed


def _from_format_1(card: ModelCard) -> ModelCard:
    """Format 1 wrote `avg` for a backbone's native pooling, and never resized images to whole patches."""
    network, shape = card.network, card.preprocessing.shape
    if network.pooling == "avg" or not is_timm(network.name, shape):
        network = network.model_copy(update={"pooling": "native"})
    network = settled(network, shape)
    if network.input_size:
        network = network.model_copy(update={"input_size": shape})
    return card.model_copy(update={"format_version": FORMAT_VERSION, "network": network})
