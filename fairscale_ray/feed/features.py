"""Features on disk, each found by a hash of the pixels that it came from.

Splits, folds, labels and file names therefore decide nothing, and an image is embedded once.
"""

from dataclasses import asdict, dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location, array_fingerprint, fingerprint
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.feed.shards import packed_rows, read_table, unpacked_rows, write_table
from fairscale_warp import Distortions, identity

FORMAT_VERSION = 1
MOST_PART_BYTES = 2**24


@dataclass(frozen=True)
class View:
    """One warp of each image: none, the same for all, or a draw of its own."""

    same: tuple[float, ...] | None = None
    distortions: Distortions | None = None
    draw: int = 0

    @property
    def name(self) -> str:
        return "plain" if self == PLAIN else fingerprint(asdict(self))

    def coefficients(self, pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if self.distortions:
            return self.distortions.draw(pixels, shape, 0, self.draw)
        return (
            np.tile(np.array(self.same, np.float32), (len(pixels), 1)) if self.same else identity(len(pixels))
        )


PLAIN = View()


@dataclass(frozen=True)
class FeatureStore:
    """What one network makes of one view. Any number of workers may add parts to it at once."""

    folder: Location

    def lacks(self, pixels: np.ndarray) -> np.ndarray:
        held = list(self._parts().values())
        return ~pd.Index(pixels).isin(np.concatenate(held)) if held else np.ones(len(pixels), bool)

    def add(self, pixels: np.ndarray, features: np.ndarray) -> None:
        if not np.isfinite(features).all():
            raise RunError("The network gives features that are not finite. Check its weights.")
        size = max(1, MOST_PART_BYTES // features[0].nbytes)
        for start in range(0, len(pixels), size):
            hashes, vectors = pixels[start : start + size], features[start : start + size]
            columns = {"pixels": hashes, "features": packed_rows(np.ascontiguousarray(vectors, np.float32))}
            table = pa.table(columns, metadata={"format_version": str(FORMAT_VERSION)})
            write_table(self.folder / f"{array_fingerprint(hashes)}.parquet", table)

    def read(self, pixels: np.ndarray) -> np.ndarray:
        """(images, width), in float32."""
        parts = self._parts()
        if self.lacks(pixels).any():
            raise RunError(f"Features are missing from {self.folder}. Is that folder shared by all nodes?")
        sizes = np.array([len(hashes) for hashes in parts.values()])
        held, first = np.unique(np.concatenate(list(parts.values())), return_index=True)
        position = first[np.searchsorted(held, pixels)]
        part = np.searchsorted(sizes.cumsum(), position, side="right")
        row, files, features = position - (sizes.cumsum() - sizes)[part], list(parts), None
        for index, wanted in pd.Series(part).groupby(part).indices.items():
            vectors = _vectors(files[index])
            if features is None:
                features = np.empty((len(pixels), vectors.shape[1]), np.float32)
            features[wanted] = vectors[row[wanted]]
        assert features is not None
        return features

    def _parts(self) -> dict[Location, np.ndarray]:
        listing = sorted(self.folder.listing().items())
        files = {self.folder / name: info for name, info in listing if name.endswith(".parquet")}
        return {file: _hashes(file, info.size, info.mtime_ns) for file, info in files.items()}


@lru_cache(2**16)
def _hashes(part: Location, *stamp: int) -> np.ndarray:
    """A damaged part holds none, so its images are embedded again."""
    if not is_whole(part):
        return np.empty(0, np.uint64)
    with part.open() as file:
        try:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(["pixels"], use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            if "AWS Error" in str(error):  # that is no damage, and must not be remembered as such
                raise
            return np.empty(0, np.uint64)
    return table["pixels"].to_numpy()


def _vectors(part: Location) -> np.ndarray:
    return unpacked_rows(read_table(part)["features"]).view(np.float32)
