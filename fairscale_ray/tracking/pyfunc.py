"""A saved model in MLflow's pyfunc flavour."""

from pathlib import Path

from fairscale_ray.common.storage import Location
from fairscale_ray.common.versions import VERSION
from fairscale_ray.models.card import CARD, WEIGHTS

# By name, since importing them would import torch.
LOADER, FROZEN_LOADER = "fairscale_ray.inference.pyfunc", "fairscale_ray.tracking.frozen_model"
ENCODER_URI = "encoder.uri"


def save_pyfunc(model: Location, scratch: Path, encoder_uri: str | None) -> Path:
    from mlflow import pyfunc

    saved = scratch / "saved"
    for name in (CARD, WEIGHTS):
        Location.of(saved / name).write_bytes((model / name).read_bytes())
    if encoder_uri:
        (saved / ENCODER_URI).write_text(encoder_uri)
    loader = FROZEN_LOADER if encoder_uri else LOADER
    versions = (model / CARD).read_json()["provenance"]["versions"] | {"fairscale-ray": VERSION}
    pins = [f"{name}=={version.split('+')[0]}" for name, version in versions.items()]
    pyfunc.save_model(scratch / "model", loader_module=loader, data_path=str(saved), pip_requirements=pins)
    return scratch / "model"
