"""Which dataset a folder holds, and what it lacks."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.readers import READERS
from fairscale_ray.cohort.readers.table import MANIFEST
from fairscale_ray.cohort.settings import OWN_COLUMNS
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.tables import as_labels, find_column
from fairscale_ray.imaging.files import is_volume

# For a download whose tables have not been fetched yet.
_IMAGE_PATHS = {
    "mimic": r"(?:^|/)p\d{8}/s\d{8}/",
    "chexpert-plus": r"(?:^|/)(?:PNG|DICOM)/(?:train|valid)/patient\d+/",
    "chexpert": r"(?:^|/)patient\d+/study\d+/",
    "nih": r"(?:^|/)\d{8}_\d{3}\.[a-z]+$",
    "adni": r"(?:^|/)\d{3}_S_\d{4,5}/",
}
_SYNONYMS = {
    "path": ("image path", "file path", "file name", "file", "image"),
    "patient": ("patient id", "subject id", "subject", "mrn", "participant id"),
    "sex": ("gender", "patient sex", "patient gender"),
    "age": ("patient age",),
    "race": (),
    "ethnicity": (),
}


@dataclass(frozen=True)
class Recognised:
    format: str
    images: int
    missing: tuple[TableFile, ...]
    chexmask: tuple[str, ...]
    """Tables that look like CheXmask's."""


def recognise(folder: Folder) -> Recognised:
    """Anything that is no known dataset is one's own `table`."""
    images = folder.images()["file"]
    format = _format(folder, images)
    missing = tuple(table for table in READERS[format].TABLES if folder.matches(table.pattern).empty)
    names = r"(?:chexmask[^/]*|ChestX-Ray8|CheXpert|MIMIC-CXR-JPG)\.csv(?:\.gz)?"
    return Recognised(format, len(images), missing, tuple(folder.matches(names)[:1]))


def guess_columns(folder: Folder) -> dict[str, Any]:
    """A first `data:` section for one's own manifest: any other column of 0s and 1s is a label."""
    table = folder.read(folder.require(MANIFEST))
    found = {
        name: column for name, others in _SYNONYMS.items() if (column := find_column(table, name, *others))
    }
    renamed = {name: column for name, column in found.items() if not find_column(table, name)}
    others = [
        name
        for name in table.columns.unique()
        if name not in found.values() and name.lower() not in OWN_COLUMNS
    ]
    data: dict[str, Any] = {"columns": renamed} if renamed else {}
    data["labels"] = [name for name in others if name and _is_label(table[name])]
    data["attributes"] = [name for name in found if name not in OWN_COLUMNS]
    if "path" in found and table[found["path"]].dropna().map(is_volume).any():
        data["volumes"] = True
    return data


def has_own_split(folder: Folder, found: Recognised) -> bool:
    """Whether one's own manifest says who is tested."""
    if found.format != "table" or found.missing:
        return False
    return find_column(folder.read(folder.require(MANIFEST)), "split") is not None


def _is_label(cells: pd.Series | pd.DataFrame) -> bool:
    try:
        return isinstance(cells, pd.Series) and as_labels(cells).nunique() > 1
    except InputError:
        return False


def _format(folder: Folder, images: pd.Series) -> str:
    main_tables = {format: folder.matches(reader.TABLES[0].pattern) for format, reader in READERS.items()}
    if not main_tables["table"].empty and not main_tables["table"].str.contains("/").all():
        return "table"
    for format in ("mimic", "chexpert-plus", "nih"):  # the others' tables have names that anyone's may have
        if not main_tables[format].empty:
            return format
    for format, pattern in _IMAGE_PATHS.items():
        if images.str.contains(pattern).any():
            return format
    return "table"
