"""One's own table: a row per image, with its path, patient, labels and attributes."""

import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.readers.records import CSV, Records
from fairscale_ray.cohort.settings import ID_COLUMNS, DataSettings
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.tables import as_ids, as_labels, as_patients, as_text, find_column

MANIFEST = TableFile(
    "manifest",
    "manifest.csv",
    f"manifest{CSV}",
    "you: a row per image, with path, patient, labels and attributes",
)
TABLES = (MANIFEST,)


def read(folder: Folder, settings: DataSettings) -> Records:
    source = folder.require(MANIFEST)
    table = folder.read(source)

    def optional(name: str) -> pd.Series | None:
        found = find_column(table, settings.columns.get(name, name))
        return None if found is None else table[found]

    def required(name: str) -> pd.Series:
        if (cells := optional(name)) is None:
            wanted = settings.columns.get(name, name)
            raise InputError(
                f"{source.name} has no column {wanted!r}. {suggest(wanted, table.columns)} "
                f"Rename it, or give its name as data.columns.{name}."
            )
        return cells

    split, mask = (
        required(name) if name in settings.columns else optional(name) for name in ("split", "mask")
    )
    if settings.features and "path" not in settings.columns:  # an id will do, or else the row's number
        named = find_column(table, *ID_COLUMNS)
        file = as_ids(table[named]) if named else "row " + pd.Series(table.index + 1).astype("str")
    else:
        file = as_text(required("path"))
    patient = as_patients(required("patient"))
    names = [
        settings.label_map.get(name, name)
        for name in (*settings.labels, *settings.only_findings, *settings.cap)
    ]
    return Records(
        table,
        file,
        patient,
        pd.DataFrame({name: as_labels(required(name)) for name in names if name}, index=table.index),
        name_parts=0,
        split=None if split is None or split.isna().all() else as_text(split),
        mask=None if mask is None or mask.isna().all() else as_text(mask),
    )
