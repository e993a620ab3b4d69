"""Files on a disk or in a bucket, written atomically and named by what made them."""

import hashlib
import json
import os
import posixpath
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, wraps
from pathlib import Path, PurePosixPath
from typing import Any, Concatenate

import numpy as np
import pyarrow as pa
from pyarrow import fs

from fairscale_ray.common.errors import InputError

PAUSES = (0.05, 0.2, 1, 4)  # seconds before each further try at a bucket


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


def _retried[**Given, Result](
    request: Callable[Given, Result], *given: Given.args, **named: Given.kwargs
) -> Result:
    """Arrow's own retries end when an error's text is longer than the bytes that were asked for."""
    for pause in PAUSES:
        try:
            return request(*given, **named)
        except OSError as error:
            if isinstance(error, FileNotFoundError) or "ACCESS_DENIED" in str(error):
                raise
            time.sleep(pause)
    return request(*given, **named)


def _patient[**Given, Result](
    method: Callable[Concatenate["Location", Given], Result],
) -> Callable[Concatenate["Location", Given], Result]:
    @wraps(method)
    def in_a_bucket(self: "Location", /, *given: Given.args, **named: Given.kwargs) -> Result:
        return method(self, *given, **named) if self.is_local else _retried(method, self, *given, **named)

    return in_a_bucket


@dataclass
class _PatientFile:
    file: pa.NativeFile

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.file, name)
        return partial(_retried, found) if name in ("read", "read_at", "read_buffer") else found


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

    @_patient
    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self.info().type == fs.FileType.Directory

    @_patient
    def listing(self, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """What lies below, by relative path; empty if this folder is absent."""
        selector = fs.FileSelector(self.path, recursive=recursive, allow_not_found=True)
        start = len(self.path.rstrip("/")) + 1
        return {info.path[start:]: info for info in self.filesystem.get_file_info(selector)}

    @_patient
    def open(self) -> pa.NativeFile:
        file = self.filesystem.open_input_file(self.path)
        return file if self.is_local else pa.PythonFile(_PatientFile(file), "r")

    @_patient
    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_file(self.path) as file:
            return file.read()

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    @_patient
    def write_bytes(self, data: bytes | memoryview) -> None:
        """A reader sees the old file or the whole new one, whenever the writer dies."""
        if not self.is_local:  # an object appears only when its upload completes
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(data)
            return
        target = Path(self.uri)
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with unfinished.open("wb") as file:
                file.write(data)
                # Weights and checkpoints must outlive a power cut. Small files are cheap to redo.
                if len(data) > 2**16:
                    file.flush()
                    os.fsync(file.fileno())
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=1))

    @_patient
    def remove(self) -> None:
        """Delete this file or folder if it is there."""
        if self.is_dir():
            self.filesystem.delete_dir(self.path)
        elif self.exists():
            self.filesystem.delete_file(self.path)
