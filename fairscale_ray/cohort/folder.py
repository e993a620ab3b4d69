"""A dataset's folder, listed once: finding its tables, and the file behind each row."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pyarrow import fs

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.joins import among
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, read_table
from fairscale_ray.imaging.files import IMAGE_SUFFIXES

_SUFFIX = "(?i)(?:" + "|".join(re.escape(suffix) for suffix in IMAGE_SUFFIXES) + ")$"
_HIDDEN = r"(?:^|/)(?:\.|~\$|__MACOSX/)"
_MASK_FOLDER = r"(?i)(?:masks?|segmentations?|ground_?truth)/[^/]*$"
_NOT_PLAIN = r"^/|^~/|://|(?:^|/)\.\.?/|//"


@dataclass(frozen=True)
class TableFile:
    """A table that a dataset comes with."""

    key: str
    """Its key in `data.tables`."""
    name: str
    pattern: str
    source: str
    needed_for: str | None = None
    """None if every study needs it."""


def without_suffix(paths: pd.Series) -> pd.Series:
    return paths.str.replace(_SUFFIX, "", regex=True)


def last_parts(paths: pd.Series, parts: int) -> pd.Series:
    """The last few parts of each path, less the extension, which resized copies often change."""
    stems = without_suffix(paths)
    return stems.str.replace(rf"^.*/((?:[^/]*/){{{parts - 1}}}[^/]*)$", r"\1", regex=True) if parts else stems


def _stamp(info: fs.FileInfo) -> str | None:
    return f"{info.size}-{info.mtime_ns}" if info.is_file else None


class Folder:
    def __init__(self, root: Location, tables: Mapping[str, str] | None = None, encoding: str = UTF8) -> None:
        if not root.is_dir():
            raise InputError(f"There is no folder at {root}. Check data.root or --data.")
        self.root, self.tables, self.encoding = root, dict(tables or {}), encoding

    def read(self, table: Location, expect: Sequence[str] = ()) -> pd.DataFrame:
        return read_table(table, expect, self.encoding)

    @cached_property
    def files(self) -> pd.DataFrame:
        """`file` (relative path), `size` and `stamp` of everything below."""
        try:
            listing = self.root.listing(recursive=True)
        except OSError as error:
            raise InputError(f"Cannot list {self.root}: {error}") from None
        rows = [(name, info.size, _stamp(info)) for name, info in listing.items() if info.is_file]
        files = pd.DataFrame(rows, columns=["file", "size", "stamp"]).astype({"file": "str", "stamp": "str"})
        return files.assign(
            is_image=files["file"].str.contains(_SUFFIX), hidden=files["file"].str.contains(_HIDDEN)
        )

    def images(self, below: str | None = None, outside: str | None = None) -> pd.DataFrame:
        files = self.files[self.files["is_image"] & ~self.files["hidden"]]
        if below and self.root.resolve(below) != self.root:
            files = files[files["file"].str.startswith(self._prefix(below))]
        return files[~files["file"].str.startswith(self._prefix(outside))] if outside else files

    def find_images(
        self, expected: pd.Series, parts: int, below: str | None, masks: str | None
    ) -> pd.DataFrame:
        return self.locate(expected, parts, self.unmasked(below, masks))

    def unmasked(self, below: str | None = None, masks: str | None = None) -> pd.DataFrame:
        """Without folders of masks, whose files often have their images' very names."""
        files = self.images(below, masks)
        return files if below else files[~files["file"].str.contains(_MASK_FOLDER)]

    def _prefix(self, folder: str) -> str:
        return f"{self.root.resolve(folder)}/".removeprefix(f"{self.root}/") or "/"

    def matches(self, pattern: str) -> pd.Series:
        """The files, other than images, whose name fits this pattern in any case."""
        others = self.files.loc[~self.files["is_image"] & ~self.files["hidden"], "file"]
        return others[others.str.contains(f"(?i)(?:^|/)(?:{pattern})$")].sort_values()

    def find(self, table: TableFile) -> Location | None:
        """The match nearest the root. Two different ones as near are ambiguous."""
        if table.key in self.tables:
            return self.root.resolve(self.tables[table.key])
        found = self.matches(table.pattern)
        if found.empty:
            return None
        depth = found.str.count("/")
        nearest = found[depth == depth.min()]
        if nearest.str.removesuffix(".gz").nunique() > 1:
            raise InputError(
                f"Several files could be the {table.key} table: {some(nearest)}. "
                f"Name one in data.tables.{table.key}."
            )
        return self.root / nearest.iloc[0]

    def require(self, table: TableFile) -> Location:
        if (found := self.find(table)) is None:
            why = f", needed for {table.needed_for}," if table.needed_for else ""
            raise InputError(
                f"{table.name}{why} is not under {self.root}. It comes from {table.source}. "
                f"Put it there, or give its path as data.tables.{table.key}."
            )
        return found

    def locate(self, expected: pd.Series, parts: int, candidates: pd.DataFrame) -> pd.DataFrame:
        """`image`, `path` and `stamp` for each expected path. The stamp of a missing file is NaN.

        A file that is not just where it is expected is recognised by the last `parts` parts of its path,
        or with 0 by the whole path, whatever its extension.
        """
        image = expected.str.replace("\\", "/", regex=False)
        odd = image.str.contains(_NOT_PLAIN)
        image[odd] = [str(self.root.resolve(path)).removeprefix(f"{self.root}/") for path in image[odd]]
        outside = image.str.contains(_NOT_PLAIN)
        # A file that is named in full counts, even with no extension to show that it is an image.
        named = pd.concat([candidates, self.files[~self.files["is_image"]]]) if parts else self.files
        stamp = image.map(named.set_index("file")["stamp"]).astype("str")
        stamp[outside] = [_stamp(Location.of(path).info()) for path in image[outside]]
        if (lost := stamp.isna() & ~outside).any():
            unclaimed = candidates[~among(candidates["file"], image[~lost])]
            found = _stand_ins(image[lost], parts, unclaimed)
            image[found.index], stamp[found.index] = found["file"], found["stamp"]
        path = image.where(outside, f"{self.root.uri.rstrip('/')}/" + image)
        return pd.DataFrame({"image": image, "path": path, "stamp": stamp})


def _stand_ins(wanted: pd.Series, parts: int, candidates: pd.DataFrame) -> pd.DataFrame:
    keys = last_parts(wanted, parts)
    candidates = candidates.assign(key=last_parts(candidates["file"], parts))
    if (repeated := candidates["key"].duplicated(keep=False)).any():
        rivals = candidates[repeated]
        candidates = pd.concat([candidates[~repeated], _choose(rivals[rivals["key"].isin(keys)])])
    position = pd.Index(candidates["key"]).get_indexer(pd.Index(keys))
    return candidates.iloc[position[position >= 0]].set_axis(wanted.index[position >= 0])


def _choose(rivals: pd.DataFrame) -> pd.DataFrame:
    """PNG before JPEG before DICOM. Files of one name, kind and size are copies; others are ambiguous."""
    names = rivals["file"].str.lower()
    rank = np.select([names.str.endswith(suffix) for suffix in IMAGE_SUFFIXES], range(len(IMAGE_SUFFIXES)))
    rivals = rivals.assign(rank=rank).sort_values(["rank", "file"])
    best = rivals[rivals["rank"] == rivals.groupby("key")["rank"].transform("min")]
    if (differ := best.groupby("key")["size"].transform("nunique") > 1).any():
        files = best.loc[best["key"] == best.loc[differ, "key"].iloc[0], "file"]
        raise InputError(
            f"Different files could be the same image: {some(files)}. Set data.images to the folder to use."
        )
    return best.drop_duplicates("key")
