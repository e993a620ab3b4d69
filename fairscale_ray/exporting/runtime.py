"""The code that goes with an exported model: this package's own preprocessing, so that it cannot differ."""

import re
from importlib.metadata import version
from pathlib import Path
from platform import python_version

from fairscale_ray.imaging.settings import Preprocessing

PACKAGE = "preprocessing"
_ROOT = Path(__file__).parents[1]
_MODULES = {
    "common": ("errors", "settings", "storage"),
    "imaging": ("decode", "dicom", "files", "jpeg_codecs", "levels", "load", "masks", "settings", "volumes"),
}
_FOR_ALL = ("onnxruntime", "numpy", "opencv-python-headless", "pillow", "pyarrow", "pydantic")
_FOR_DICOM = ("pydicom", "imagecodecs", "pylibjpeg", "pylibjpeg-openjpeg")
_FOR_VOLUMES = ("monai", "torch", "nibabel", "scipy")


def runtime_files(preprocessing: Preprocessing) -> dict[str, str]:
    copies = {
        f"{PACKAGE}/{folder}/{name}.py": f"{folder}/{name}.py"
        for folder in _MODULES
        for name in _MODULES[folder]
    }
    files = {
        name: re.sub(r"(?<=from )fairscale_ray\b", PACKAGE, (_ROOT / source).read_text("utf-8"))
        for name, source in (copies | {"score.py": "exporting/score.py"}).items()
    }
    files |= {
        f"{PACKAGE}/{folder}__init__.py": '"""Part of an exported model."""\n'
        for folder in ("", "common/", "imaging/")
    }
    libraries = (*_FOR_ALL, *(_FOR_VOLUMES if preprocessing.volumetric else _FOR_DICOM))
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in libraries]
    return files | {"requirements.txt": "\n".join([f"# As under Python {python_version()}.", *pins, ""])}
