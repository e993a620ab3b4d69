"""A tree of dataclasses, tables and arrays in one zip file, as JSON, Parquet and npy. Reading it runs no code."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict, TypeAdapter

INDEX, MEMBER = "fairscale-ray.json", "\0member"
OBJECTS = "\0objects"


def pack[T](value: T, format_version: int) -> memoryview:
    members: dict[str, bytes] = {}

    def store(leaf: Any) -> Any:
        if isinstance(leaf, np.generic):
            return leaf.item()
        if isinstance(leaf, np.ndarray) and leaf.dtype == object:  # npy would pickle them
            return {OBJECTS: leaf.ravel().tolist(), "shape": leaf.shape}
        content = io.BytesIO()
        if isinstance(leaf, pd.DataFrame):
            name = f"{len(members)}.parquet"
            leaf.to_parquet(content)
        else:
            name = f"{len(members)}.npy"
            np.save(content, leaf, allow_pickle=False)
        members[name] = content.getvalue()
        return {MEMBER: name}

    (tree,) = _adapter(type(value)).dump_python([value])
    index = json.dumps({"format_version": format_version, "value": tree}, default=store)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in {INDEX: index.encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return packed.getbuffer()


def format_of(data: bytes) -> int:
    return json.loads(zipfile.ZipFile(io.BytesIO(data)).read(INDEX))["format_version"]


def unpack[T](data: bytes, kind: type[T]) -> T:
    archive = zipfile.ZipFile(io.BytesIO(data))

    def load(mapping: dict[str, Any]) -> Any:
        if OBJECTS in mapping:
            return np.array(mapping[OBJECTS], object).reshape(mapping["shape"])
        if MEMBER not in mapping:
            return mapping
        content = io.BytesIO(archive.read(mapping[MEMBER]))
        return pd.read_parquet(content) if mapping[MEMBER].endswith(".parquet") else np.load(content)

    (value,) = _adapter(kind).validate_python([json.loads(archive.read(INDEX), object_hook=load)["value"]])
    return value


def _adapter(kind: type) -> TypeAdapter:
    """Of a list, since pydantic takes no config for a dataclass itself."""
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
