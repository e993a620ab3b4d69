"""A user's own classifier as a model."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.task import Task
from fairscale_ray.imaging.settings import Channels, Preprocessing
from fairscale_ray.models.backbones.foreign import Normalise
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.devices import best_device, on_device
from fairscale_ray.models.model import Model
from fairscale_ray.models.network import Network
from fairscale_ray.models.settings import ModelSettings


def wrap(
    classifier: nn.Module,
    labels: Sequence[str],
    shape: Sequence[int] = (224, 224),
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    equalize: bool = False,
    softmax: bool = False,
    colour: bool = False,
) -> Model:
    """A copy of your own classifier as a model for `predict` and `explain`.

    It must return a logit per label. It is given a channel per entry of `mean`: (pixels in [0, 1] − mean) / std.
    They are turned grey unless `colour` is set.
    """
    channels = Channels.COLOUR if colour else Channels.GREY
    if colour and (len(mean), len(shape)) != (3, 2):
        raise InputError("Colour needs three means and deviations, and a shape of rows and columns.")
    network = Network(nn.Sequential(Normalise(mean, std, len(shape)), deepcopy(classifier).cpu()), 1, 1)
    network.set_submodule("head", nn.Identity())
    with torch.no_grad():
        found = tuple(network.eval()(torch.zeros(1, channels, *shape))[0].shape)
    if found != (1, len(labels)):
        raise InputError(
            f"The classifier returns {found[1:]} values per image, but there are {len(labels)} labels."
        )
    card = ModelCard(
        labels=tuple(labels),
        task=Task.EXCLUSIVE if softmax else Task.MULTI_LABEL,
        network=ModelSettings(name="wrapped"),
        preprocessing=Preprocessing(shape=tuple(shape), channels=channels, equalize=equalize),
        mean=(0, 0, 0) if colour else 0,
        std=(1, 1, 1) if colour else 1,
        precision="float32",
    )
    return Model(card, [on_device(network, best_device())])
