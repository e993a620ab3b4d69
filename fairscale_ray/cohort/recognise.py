"""Which dataset a folder holds, and what it lacks."""

from dataclasses import dataclass

import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.readers import READERS

# For a download whose tables have not been fetched yet.
_IMAGE_PATHS = {
    "mimic": r"(?:^|/)p\d{8}/s\d{8}/",
    "chexpert-plus": r"(?:^|/)(?:PNG|DICOM)/(?:train|valid)/patient\d+/",
    "chexpert": r"(?:^|/)patient\d+/study\d+/",
    "nih": r"(?:^|/)\d{8}_\d{3}\.[a-z]+$",
    "adni": r"(?:^|/)\d{3}_S_\d{4,5}/",
    "papila": r"FundusImages/RET\d{3}O[DS]\.",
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


def _format(folder: Folder, images: pd.Series) -> str:
    main_tables = {format: folder.matches(reader.TABLES[0].pattern) for format, reader in READERS.items()}
    if not main_tables["table"].empty and not main_tables["table"].str.contains("/").all():
        return "table"
    for format in ("mimic", "chexpert-plus", "nih", "papila"):  # the others' tables have common names
        if not main_tables[format].empty:
            return format
    for format, pattern in _IMAGE_PATHS.items():
        if images.str.contains(pattern).any():
            return format
    return "table"
