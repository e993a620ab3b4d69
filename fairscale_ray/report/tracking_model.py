"""A saved model in MLflow's pyfunc flavour: it scores a DataFrame with a `path` column."""

from pathlib import Path

import pandas as pd

from fairscale_ray.storage import Place
from fairscale_ray.training.model import CARD, WEIGHTS, read_card


def save_mlflow_model(model: Place, folder: Path) -> Path:
    from mlflow import pyfunc

    for name in (CARD, WEIGHTS):
        (Place.of(folder) / "saved" / name).write_bytes((model / name).read_bytes())
    versions = read_card(model).provenance["versions"]
    pins = [f"{name}=={version.split('+')[0]}" for name, version in versions.items()]
    pyfunc.save_model(
        folder / "model", loader_module=__name__, data_path=str(folder / "saved"), pip_requirements=pins
    )
    return folder / "model"


class _Loaded:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def predict(self, images: pd.DataFrame) -> pd.DataFrame:
        from fairscale_ray import predict

        return predict(self.folder, images, quiet=True)


def _load_pyfunc(folder: str) -> _Loaded:
    return _Loaded(folder)
