"""What MLflow loads for a model whose frozen encoder is logged once, in its study's run."""

import shutil
import tempfile
from pathlib import Path

from fairscale_ray.inference.pyfunc import LoggedModel
from fairscale_ray.tracking.pyfunc import ENCODER_URI


def _load_pyfunc(folder: str) -> LoggedModel:
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as whole:
        shutil.copytree(folder, whole, dirs_exist_ok=True)
        download_artifacts(Path(folder, ENCODER_URI).read_text(), dst_path=whole)
        return LoggedModel(whole)
