"""Files on a disk or in a bucket, written atomically and named by what made them."""

import hashlib
import json
import os
import posixpath
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs

from fairscale_ray.common.errors import InputError


def fingerprint(*parts: Any) -> str:
    """A stable short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def array_fingerprint(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


@cache
def _bucket(uri: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(uri)[0]
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"Cannot open {uri}: {error}") from None


@dataclass(frozen=True)
class Location:
    """An absolute local path or a URI such as s3://bucket/key. `str(location)` round-trips through `of`."""

    uri: str

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location") -> "Location":
        text = str(where).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    def resolve(self, path: str) -> "Location":
        """A path relative to this folder, an absolute one or a URI."""
        if "://" in path or path.startswith(("/", "~/")):
            return Location.of(path)
        scheme = self.uri.removesuffix(self.path)
        return Location(scheme + posixpath.normpath(posixpath.join(self.path, path)))

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def path(self) -> str:
        """The path as `filesystem` knows it."""
        return self.uri.split("://", 1)[-1]

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        return _bucket(self.uri.removesuffix(self.path) + self.path.split("/")[0])

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def listing(self, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """What lies below, by relative path; empty if this folder is absent."""
        selector = fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        start = len(self.path.rstrip("/")) + 1
        return {info.path[start:]: info for info in self.filesystem.get_file_info(selector)}

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_bytes(self, data: bytes | memoryview) -> None:
        """A reader sees the old file or the whole new one, whenever the writer dies."""
        if not self.is_local:  # an object appears only when its upload completes
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(data)
            return
        target = Path(self.uri)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.write(data)
                # Weights and checkpoints must outlive a power cut. Small files are cheap to redo.
                if len(data) > 2**16:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=1))

    def remove(self) -> None:
        """Delete this file or folder if it is there."""
        if self.is_dir():
            self.filesystem.delete_dir(self.path)
        elif self.exists():
            self.filesystem.delete_file(self.path)
