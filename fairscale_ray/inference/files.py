"""The raw files that a saved model is given: listing them, and decoding them in batches."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.side_by_side import in_order
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, as_text, find_column, read_table
from fairscale_ray.imaging.files import IMAGE_SUFFIXES, UnreadableImage, is_image_file, may_be_dicom
from fairscale_ray.imaging.load import load_preprocessed
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.stated_groups import keep_stated

type ImageSource = str | os.PathLike[str] | pd.DataFrame
FROM_HEADERS = "from headers"


def list_images(source: ImageSource, encoding: str = UTF8) -> pd.DataFrame:
    """A table with `path` as the user knows it, and `file` and `mask_file` resolved.

    Files that come with no table have what their DICOM headers say, in the columns that `attrs[FROM_HEADERS]` names.
    """
    where = Location.of("." if isinstance(source, pd.DataFrame) else source)
    is_table = isinstance(source, pd.DataFrame)
    if isinstance(source, pd.DataFrame):
        table, root = read_table(source, ["path"]), where
    elif not where.exists():
        raise InputError(f"There is no folder or file {where}.")
    elif where.is_dir():
        names = [
            name for name, info in where.listing(True).items() if info.is_file and "/." not in f"/{name}"
        ]
        images = [name for name in names if is_image_file(where / name)]
        table, root = pd.DataFrame({"path": sorted(images)}), where
    elif is_image_file(where):
        table, root = pd.DataFrame({"path": [where.name]}), where.parent
    else:
        table, root, is_table = read_table(where, ["path"], encoding), where.parent, True
    if table.empty:
        raise InputError(f"Found no images in {where}. They end in {some(IMAGE_SUFFIXES, 9)}.")

    def resolve(column: str | None) -> pd.Series:
        cells = as_text(table[column]).str.replace("\\", "/") if column else pd.Series(index=table.index)
        return pd.Series(
            [str(root.resolve(cell)) if pd.notna(cell) else None for cell in cells], dtype=object
        )

    files = {"file": resolve("path"), "mask_file": resolve(find_column(table, "mask"))}
    listed = keep_stated(table).reset_index(drop=True).assign(**files)
    return listed if is_table else _with_headers(listed)


def _with_headers(table: pd.DataFrame) -> pd.DataFrame:
    if not table["file"].map(may_be_dicom).any():
        return table
    from fairscale_ray.imaging.headers import read_headers

    headers = read_headers(list(table["file"])).dropna(axis=1, how="all")
    table[headers.columns], table.attrs[FROM_HEADERS] = headers, list(headers)
    return table


def check_masks(table: pd.DataFrame, card: ModelCard) -> None:
    if (card.preprocessing.needs_mask or card.brain_masks) and table["mask_file"].isna().all():
        raise InputError(
            "This model was trained on masked or cropped images. Give a table with `path` and `mask`."
        )


class Batch(NamedTuple):
    rows: np.ndarray
    """Positions in the table."""
    pixels: np.ndarray
    problems: list[str | None]
    """Why each image that is left black could not be read."""

    @property
    def readable(self) -> np.ndarray:
        return np.array([problem is None for problem in self.problems])


def load_batches(table: pd.DataFrame, card: ModelCard, size: int) -> Iterator[Batch]:
    """Decoding runs a few batches ahead."""
    preprocessing, uses_masks = card.preprocessing, card.brain_masks or card.preprocessing.needs_mask
    files, masks = table["file"].to_numpy(object), table["mask_file"].to_numpy(object)

    def load(rows: np.ndarray) -> Batch:
        batch = Batch(rows, np.zeros((len(rows), *preprocessing.array_shape), np.uint8), [None] * len(rows))
        for at, (file, mask) in enumerate(zip(files[rows], masks[rows], strict=True)):
            try:
                if pd.isna(file) or (uses_masks and pd.isna(mask)):
                    raise UnreadableImage("its path or mask is blank")
                (batch.pixels[at],) = load_preprocessed(file, mask if uses_masks else None, [preprocessing])
            except UnreadableImage as error:
                batch.problems[at] = str(error)
        return batch

    batches = (np.arange(start, min(start + size, len(table))) for start in range(0, len(table), size))
    return in_order(load, batches, min(torch.get_num_threads(), 16))
