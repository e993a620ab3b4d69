"""Preprocessed images in Parquet. A shard is named by its images and their preprocessing, and a receipt
written after it holds its checksums. Labels are not in it, so changing them decodes nothing."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.imaging.files import UnreadableImage
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.imaging.settings import Channels, Preprocessing

FORMAT_VERSION = 2
# Raise it when some file would decode to other pixels. Shards are then rebuilt, and since trials are named by
# the pixels themselves, only those whose pixels changed are trained again.
DECODER_REVISION = 2
GREY_LEVELS = 256


class ShardJob(NamedTuple):
    """The images of one shard, in order."""

    folder: Location
    """Its cohort's."""
    name: str
    """A hash of the images' names within their dataset, and of their stamps. It survives a move."""
    paths: list[str]
    masks: list[str | None]

    def file(self, preprocessing: Preprocessing) -> Location:
        return shard_folder(self.folder, preprocessing) / f"{self.name}.parquet"


class Receipt(NamedTuple):
    size: int
    crc32: int
    pixels: list[int]
    """A hash of each image. One that is all one grey level has that level, and so is below GREY_LEVELS."""
    unreadable: dict[str, str]
    """The cause, for each row that was left black."""
    witness: tuple[int, str, str] | None
    """One source file's row, path and hash. Another dataset could have the same names and stamps."""


def shard_folder(cohort_folder: Location, preprocessing: Preprocessing) -> Location:
    return cohort_folder / fingerprint(FORMAT_VERSION, DECODER_REVISION, preprocessing.stated())


def rows_per_shard(shape: Sequence[int]) -> int:
    return int(np.clip(2**24 // prod(shape), 1, 256))


def receipt_file(shard: Location) -> Location:
    return Location(f"{shard}.json")


def read_receipt(job: ShardJob, preprocessing: Preprocessing) -> Receipt | None:
    """None unless the shard is finished, comes from these files, and has every image that can be read today."""
    shard = job.file(preprocessing)
    if (stored := whole_json(receipt_file(shard))) is None:
        return None
    receipt = Receipt(**stored)
    if shard.info().size != receipt.size:
        return None
    if receipt.witness:
        row, path, digest = receipt.witness
        if path != job.paths[row] and digest != _file_hash(job.paths[row]):
            return None
    retried = (_decode(job, int(row), [preprocessing])[0] for row in receipt.unreadable)
    return receipt if all(isinstance(result, UnreadableImage) for result in retried) else None


def ensure_shards(job: ShardJob, preprocessings: Sequence[Preprocessing]) -> None:
    """Build each preprocessing's shard that is missing or damaged, decoding every image once for all of them."""
    wanted = [each for each in preprocessings if not _is_sound(job, each)]
    if not wanted:
        return
    stacks = [np.zeros((len(job.paths), *each.array_shape), np.uint8) for each in wanted]
    problems: list[dict[str, str]] = [{} for _ in wanted]
    for row in range(len(job.paths)):
        for result, stack, unreadable in zip(_decode(job, row, wanted), stacks, problems, strict=True):
            if isinstance(result, UnreadableImage):
                unreadable[str(row)] = str(result)
            else:
                stack[row] = result
    for preprocessing, stack, unreadable in zip(wanted, stacks, problems, strict=True):
        shard = job.file(preprocessing)
        receipt_file(shard).remove()
        data = write_shard(shard, stack)
        pixels = list(map(_pixel_hash, stack))
        receipt = Receipt(len(data), zlib.crc32(data), pixels, unreadable, _witness(job, unreadable))
        receipt_file(shard).write_json(receipt._asdict())


def write_shard(shard: Location, pixels: np.ndarray) -> memoryview:
    metadata = {"format_version": str(FORMAT_VERSION), "shape": str(list(pixels.shape[1:]))}
    return write_table(shard, pa.table({"pixels": packed_rows(pixels)}, metadata=metadata))


def write_table(file: Location, table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, sink, write_page_checksum=True, **options)
    data = memoryview(sink.getvalue())
    file.write_bytes(data)
    return data


def packed_rows(array: np.ndarray) -> pa.Array:
    """Each row as one binary value, with no copy."""
    return pa.Array.from_buffers(pa.binary(array[0].nbytes), len(array), [None, pa.py_buffer(array)])


def unpacked_rows(chunks: pa.ChunkedArray) -> np.ndarray:
    """(rows, bytes), with no copy."""
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    size = column.type.byte_width
    return np.frombuffer(column.buffers()[1], np.uint8, len(column) * size, column.offset * size).reshape(
        -1, size
    )


def _decode(
    job: ShardJob, row: int, preprocessings: Sequence[Preprocessing]
) -> Sequence[np.ndarray | UnreadableImage]:
    try:
        return load_preprocessed(job.paths[row], job.masks[row], preprocessings)
    except UnreadableImage as error:
        if len(preprocessings) == 1:
            return [error]
    # A bad mask spoils only those that use it, and a shard must not depend on which others were built with it.
    return [_decode(job, row, [each])[0] for each in preprocessings]


def _is_sound(job: ShardJob, preprocessing: Preprocessing) -> bool:
    """A shard that nothing has touched is not read. Its pages' checksums are verified whenever it is."""
    shard, receipt = job.file(preprocessing), read_receipt(job, preprocessing)
    if receipt is None or not is_touched(shard.info(), receipt_file(shard).info()):
        return receipt is not None
    if is_sound := zlib.crc32(shard.read_bytes()) == receipt.crc32:
        receipt_file(shard).write_json(receipt._asdict())
    return is_sound


def is_touched(shard: fs.FileInfo, receipt: fs.FileInfo) -> bool:
    return shard.mtime_ns > receipt.mtime_ns


def _pixel_hash(image: np.ndarray) -> int:
    if image.min() == image.max():
        return int(image.min())
    return int.from_bytes(hashlib.sha256(image.data).digest()[:8], "little")


def _witness(job: ShardJob, unreadable: dict[str, str]) -> tuple[int, str, str] | None:
    row = next((row for row in range(len(job.paths)) if str(row) not in unreadable), None)
    return None if row is None else (row, job.paths[row], _file_hash(job.paths[row]))


def _file_hash(path: str) -> str:
    return hashlib.sha256(Location.of(path).read_bytes()).hexdigest()[:16]


def read_table(file: Location, *records: Location) -> pa.Table:
    """If it is damaged it is removed, with any `records` of it, so that the next run makes it again."""
    data = file.read_bytes()  # in one request, and so that any later error is the file's own
    try:
        return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read(use_threads=False)
    except (OSError, pa.ArrowInvalid):
        for each in (*records, file):
            each.remove()
        raise RunError(f"{file} was damaged, and is now removed. Run the same command again.") from None


def read_shard(shard: str) -> pa.Table:
    return read_table(Location(shard), receipt_file(Location(shard)))


@dataclass(frozen=True)
class Shards:
    """One cohort under one preprocessing. This class reads the files itself.

    Slot s is row s % rows of shard s // rows. A shard may hold fewer rows than that, so some slots are unused.
    """

    files: tuple[str, ...]
    shape: tuple[int, ...]
    rows: int
    window: int  # shards per shuffling window
    channels: Channels = field(default=Channels.GREY, kw_only=True)

    @property
    def array_shape(self) -> tuple[int, ...]:
        return self.channels.before(self.shape)

    def tables(self, indices: Sequence[int]) -> Iterator[pa.Table]:
        return (read_shard(self.files[index]) for index in indices)

    def read(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Each shard's images, with no copy."""
        return (
            unpacked_rows(table["pixels"]).reshape(-1, *self.array_shape) for table in self.tables(indices)
        )
