"""Preprocessed images in Parquet. A shard is named by its images and their preprocessing, and a receipt
written after it holds its checksums. Labels are not in it, so changing them decodes nothing."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairscale_ray.imaging.load import UnreadableImage, load_views
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.storage import Place, fingerprint

FORMAT_VERSION = 1
# Raise it when some file would decode to other pixels. Shards are then rebuilt in place, and since trials are
# named by the pixels themselves, only those whose pixels changed are trained again.
DECODER_VERSION = 2


class ShardJob(NamedTuple):
    """The images of one shard, in order."""

    paths: list[str]
    masks: list[str | None]
    stamps: list[str]

    def place(self, folder: Place, view: Preprocessing) -> Place:
        key = fingerprint(FORMAT_VERSION, self, view.model_dump())
        return folder / f"{key}.parquet"


def rows_per_shard(shape: Sequence[int]) -> int:
    return int(np.clip(2**24 // prod(shape), 1, 256))


def read_receipt(shard: Place) -> dict[str, Any] | None:
    """None if the shard is unfinished, or another decoder made it."""
    try:
        receipt = Place(f"{shard}.json").read_json()
    except (FileNotFoundError, ValueError):
        return None
    return receipt if receipt.get("decoder") == DECODER_VERSION else None


def write_shard(shard: Place, pixels: np.ndarray, unreadable: dict[int, str]) -> None:
    """`unreadable` gives the cause for each row that was left black."""
    kind = pa.binary(pixels[0].size)
    column = pa.Array.from_buffers(kind, len(pixels), [None, pa.py_buffer(pixels)])
    metadata = {"format_version": str(FORMAT_VERSION), "shape": str(list(pixels.shape[1:]))}
    sink = pa.BufferOutputStream()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"pixels": column}, metadata=metadata), sink, write_page_checksum=True, **options)
    data = memoryview(sink.getvalue())
    shard.write_bytes(data)
    receipt = {"crc32": zlib.crc32(data), "pixels": hashlib.sha256(pixels.data).hexdigest()[:16]}
    Place(f"{shard}.json").write_json({**receipt, "decoder": DECODER_VERSION, "unreadable": unreadable})


def _decode(job: ShardJob, row: int, views: Sequence[Preprocessing]) -> list[np.ndarray] | str:
    """The views of one image, or why it cannot be read."""
    try:
        return load_views(job.paths[row], job.masks[row], views)
    except UnreadableImage as error:
        return str(error)


def _is_sound(job: ShardJob, view: Preprocessing, folder: Place) -> bool:
    """Whole, and with every image in it that can be read today."""
    shard = job.place(folder, view)
    receipt = read_receipt(shard)
    if receipt is None or not shard.exists() or zlib.crc32(shard.read_bytes()) != receipt["crc32"]:
        return False
    return all(isinstance(_decode(job, int(row), [view]), str) for row in receipt["unreadable"])


def ensure_shards(job: ShardJob, views: Sequence[Preprocessing], folder: Place) -> None:
    """Build each view's shard that is missing or damaged, decoding every image once for all of them."""
    views = [view for view in views if not _is_sound(job, view, folder)]
    stacks = [np.zeros((len(job.paths), *view.shape), np.uint8) for view in views]
    unreadable = {}
    for row in range(len(job.paths)) if views else ():
        if isinstance(decoded := _decode(job, row, views), str):
            unreadable[row] = decoded
            continue
        for stack, pixels in zip(stacks, decoded, strict=True):
            stack[row] = pixels
    for view, stack in zip(views, stacks, strict=True):
        write_shard(job.place(folder, view), stack, unreadable)


def read_shard(shard: str) -> pa.Table:
    with Place(shard).open() as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)


@dataclass(frozen=True)
class Shards:
    """One view of one cohort. Slot s is row s % rows of shard s // rows. This class reads the files itself."""

    files: tuple[str, ...]
    shape: tuple[int, ...]
    rows: int
    window: int  # shards per shuffling window

    def tables(self, indices: Sequence[int]) -> Iterator[pa.Table]:
        return (read_shard(self.files[index]) for index in indices)

    def read(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Each shard's images, with no copy."""
        for table in self.tables(indices):
            chunks = table["pixels"]
            column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            size = prod(self.shape)
            flat = np.frombuffer(column.buffers()[1], np.uint8, len(column) * size, column.offset * size)
            yield flat.reshape(-1, *self.shape)
