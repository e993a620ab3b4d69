"""Telling a finished file from one that a crash, a full disk or a broken copy left empty or cut short."""

import json
import zipfile
from typing import Any

import pyarrow as pa

from fairscale_ray.common.storage import Location

_SIZES = ".sizes.json"


def whole_json(file: Location) -> Any:
    """Its value; None if it is absent or damaged."""
    try:
        return file.read_json()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def is_whole(file: Location) -> bool:
    """For JSON, Parquet, safetensors and the zip files of NumPy and torch. Only JSON is read in full."""
    if file.name.endswith(".json"):
        return whole_json(file) is not None
    try:
        with file.open() as stream:
            if file.name.endswith(".safetensors"):
                return _promised_size(stream) == stream.size()
            if file.name.endswith(".parquet"):
                return stream.size() > 8 and stream.read_at(4, stream.size() - 4) == b"PAR1"
            return zipfile.is_zipfile(stream)
    except (FileNotFoundError, ValueError):
        return False


def _promised_size(safetensors: pa.NativeFile) -> int:
    length = int.from_bytes(safetensors.read(8), "little")
    header = json.loads(safetensors.read(min(length, safetensors.size())))
    ends = [tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"]
    return 8 + length + max(ends, default=0)


def seal(folder: Location) -> None:
    """Mark a folder of many files as finished."""
    (folder / _SIZES).write_json(_sizes(folder))


def is_sealed(folder: Location) -> bool:
    """Whether it was finished, and each of its files still has its size."""
    sealed = whole_json(folder / _SIZES)
    return sealed is not None and sealed.items() <= _sizes(folder).items()


def _sizes(folder: Location) -> dict[str, int]:
    listing = folder.listing(recursive=True)
    return {name: info.size for name, info in listing.items() if info.is_file and name != _SIZES}
