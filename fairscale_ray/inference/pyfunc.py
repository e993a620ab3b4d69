"""What MLflow loads for a logged model: it scores a DataFrame with a `path` column."""

import pandas as pd

from fairscale_ray.common.storage import Location
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.inference.files import list_images
from fairscale_ray.inference.given import predict_features
from fairscale_ray.inference.predicting import predict_table
from fairscale_ray.models.devices import best_device
from fairscale_ray.models.model import Model


class LoggedModel:
    def __init__(self, folder: str) -> None:
        self.model = Model.load(Location.of(folder), best_device())

    def predict(self, images: pd.DataFrame) -> pd.DataFrame:
        if self.model.card.feature_names:
            return predict_features(self.model, images, Terminal(quiet=True))
        return predict_table(self.model, list_images(images), Terminal(quiet=True))


_load_pyfunc = LoggedModel  # the name that MLflow calls
