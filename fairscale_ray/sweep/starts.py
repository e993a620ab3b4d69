"""The weights that a backbone starts from, fetched once and kept where every worker can read them."""

import hashlib

from fairscale_ray.errors import InputError
from fairscale_ray.storage import Place, fingerprint
from fairscale_ray.training.backbones import Backbone, build_backbone, settled, starts_from_weights
from fairscale_ray.training.model import pack_weights
from fairscale_ray.training.settings import ModelSettings
from fairscale_ray.training.trial import Start


def find_start(model: ModelSettings, shape: tuple[int, ...], work: Place) -> Start | None:
    if not starts_from_weights(model, shape):
        return None
    model, content = settled(model, shape), None
    departures: list[object] = [model.input_size] if model.input_size else []
    if model.weights:
        local = Place.of(model.weights)
        if not (local.is_local and local.info().is_file):
            raise InputError(f"model.weights: there is no local file {local}.")
        content = hashlib.sha256(local.read_bytes()).hexdigest()
        # 0.1.0 cached a random start for a file that did not fit as it stood. So the file is checked even if
        # all is cached, and one that has to be unwrapped gets a name that such a start never had.
        if _initialised(model, shape).unwrapped:
            departures.append("unwrapped")
    digest = fingerprint(model.name, model.pooling, model.keep_classifier, shape, content, *departures)
    return Start(work / "backbones" / f"{digest}.safetensors", digest)


def fetch_start(model: ModelSettings, shape: tuple[int, ...], work: Place) -> None:
    """Check that the backbone exists, and put its first weights where every worker can read them."""
    start = find_start(model, shape, work)
    if start and start.file.exists():
        return
    backbone = _initialised(settled(model, shape), shape)
    if start:
        start.file.write_bytes(pack_weights(backbone.module))


def _initialised(model: ModelSettings, shape: tuple[int, ...]) -> Backbone:
    try:
        return build_backbone(model, shape, initialise=True)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot build {model.name} with its weights: {error!s:.300}\n"
            "Give a file that fits it as model.weights, or set model.pretrained to false."
        ) from None
