"""The weights that a backbone starts from, fetched once and kept where every worker can read them."""

import hashlib
from collections.abc import Iterable

import torch

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.models.backbones.registry import build_backbone, family_of
from fairscale_ray.models.model import pack_weights
from fairscale_ray.models.settings import AFTER_BACKBONE, ModelSettings, Precision
from fairscale_ray.planning.arms import Candidate
from fairscale_ray.training.encoder import Encoder
from fairscale_ray.training.trial import InitialWeights


def find_initial_weights(
    model: ModelSettings, preprocessing: Preprocessing, work: Location
) -> InitialWeights | None:
    """None for a random start."""
    if model.weights:
        file = Location.of(model.weights)
        if not (file.is_local and file.info().is_file):
            raise InputError(f"model.weights: there is no local file {file}.")
        source = hashlib.sha256(file.read_bytes()).hexdigest()
    elif model.pretrained and family_of(model, preprocessing.shape).has_pretrained_weights:
        source = "pretrained"
    else:
        return None
    design = model.model_dump(include={"name", "pooling", "input_size", "keep_classifier"})
    design |= model.model_dump(include={"design"}, exclude_none=True)
    name = fingerprint(design, preprocessing.shape, preprocessing.channels, source)
    return InitialWeights(work / "backbones" / f"{name}.safetensors", source)


def find_encoder(
    model: ModelSettings, preprocessing: Preprocessing, precision: Precision, seed: int | None, work: Location
) -> Encoder:
    """Of a frozen backbone. `seed` is None unless its weights are random."""
    design = ModelSettings(
        **model.model_dump(exclude={*AFTER_BACKBONE, "weights", "pretrained"}), module=model.module
    )
    if weights := find_initial_weights(model, preprocessing, work):
        file = weights.file
    else:
        name = fingerprint(design.stated(), preprocessing.shape, preprocessing.channels, seed)
        file = work / "backbones" / f"{name}.safetensors"
    return Encoder(
        work / "features", design, preprocessing.shape, preprocessing.channels, precision, file, seed
    )


def fetch_for(candidates: Iterable[Candidate], work: Location) -> None:
    for model, preprocessing in dict.fromkeys((each.model, each.preprocessing) for each in candidates):
        fetch_initial_weights(model, preprocessing, work)


def draw_encoder(encoder: Encoder) -> None:
    """Random weights are written down too, since another version of torch might draw others from the seed."""
    if encoder.seed is not None and encoder.weights and not is_whole(encoder.weights):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(encoder.seed)
            backbone = build_backbone(encoder.design, encoder.shape, encoder.channels)
        encoder.weights.write_bytes(pack_weights(backbone.module))


def fetch_initial_weights(model: ModelSettings, preprocessing: Preprocessing, work: Location) -> None:
    """Refuses a file that does not fit, or weights that cannot be had."""
    weights = find_initial_weights(model, preprocessing, work)
    if weights is None or is_whole(weights.file):
        return
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # for whatever the weights leave random
            backbone = build_backbone(model, preprocessing.shape, preprocessing.channels, initialise=True)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot build {model.name} with its weights: {error!s:.300}\n"
            "Give a file that fits it as model.weights, or set model.pretrained to false."
        ) from None
    weights.file.write_bytes(pack_weights(backbone.module))
