"""One's own table: a row per image, with its path, patient, labels and attributes."""

from dataclasses import dataclass

import pandas as pd

from fairscale_ray.cohort.classes import names_classes, one_hot
from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.readers.records import CSV, Records, lookup, wants
from fairscale_ray.cohort.settings import ID_COLUMNS, DataSettings
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.listed import Listed, recoded
from fairscale_ray.common.tables import as_ids, as_labels, as_patients, as_text, find_column, id_key, loose
from fairscale_ray.imaging.files import HEADER_COLUMNS, may_be_dicom

MANIFEST = TableFile(
    "manifest",
    "manifest.csv",
    f"manifest{CSV}",
    "you: a row per image, with path, patient, labels and attributes",
)
TABLES = (MANIFEST,)
WHO_IS_THE_PATIENT = (
    "Which column says whose image each is? Give it as data.columns.patient, so that no patient is both trained on "
    "and tested. If no patient has two images, set data.one_row_per_patient to true."
)


@dataclass
class _Table:
    """Its columns by the study's names."""

    cells: pd.DataFrame
    name: str
    settings: DataSettings

    def optional(self, name: str) -> pd.Series | None:
        found = find_column(self.cells, self.settings.columns.get(name, name))
        return None if found is None else self.cells[found]

    def required(self, name: str) -> pd.Series:
        if (cells := self.optional(name)) is None:
            wanted = self.settings.columns.get(name, name)
            raise InputError(
                f"{self.name} has no column {wanted!r}. {suggest(wanted, self.cells.columns)} "
                f"Rename it, or give its name as data.columns.{name}."
            )
        return cells

    def labels(self, name: str) -> pd.Series:
        """Recoded, under the study's name for the column or the table's."""
        cells = self.required(name)
        for column, words in self.settings.recode.items():
            if loose(column) in (loose(name), loose(cells.name)):
                cells = recoded(cells, words)
        return cells


def read(folder: Folder, settings: DataSettings) -> Records:
    source = folder.require(MANIFEST)
    table = _Table(folder.read(source), source.name, settings)
    for other in settings.join:
        _join(table, folder.read(folder.root.resolve(other)), other)
    split, mask = (
        table.required(name) if name in settings.columns else table.optional(name)
        for name in ("split", "mask")
    )
    if settings.features and "path" not in settings.columns:  # an id will do, or else the row's number
        named = find_column(table.cells, *ID_COLUMNS)
        file = (
            as_ids(table.cells[named]) if named else "row " + pd.Series(table.cells.index + 1).astype("str")
        )
    else:
        file = as_text(table.required("path"))
    if not settings.features and file.notna().all():
        _add_headers(table, folder, file)
    findings, class_column = _findings(table)
    return Records(
        table.cells,
        file,
        _patients(table, file),
        findings,
        name_parts=name_parts(file),
        split=None if split is None or split.isna().all() else as_text(split),
        mask=None if mask is None or mask.isna().all() else as_text(mask),
        exclusions={"no class": findings.isna().all(axis=1)} if class_column else {},
        class_column=class_column,
    )


def name_parts(files: pd.Series) -> int:
    """Bare names and ids are sought in every subfolder."""
    return int(not files.str.contains(r"[/\\]").any())


def _join(table: _Table, other: pd.DataFrame, name: str) -> None:
    keys = [cells for key in ("path", "patient") if (cells := table.optional(key)) is not None]
    shared = [(cells, other[found]) for cells in keys if (found := find_column(other, str(cells.name)))]
    if not shared:
        raise InputError(
            f"data.join: {name} has neither the image's column nor the patient's of {table.name}."
        )
    new = [column for column in other if not find_column(table.cells, column)]
    own, others = map(id_key, shared[0])
    if not own.isin(others).any():
        raise InputError(
            f"data.join: no {own.name} of {table.name} is in {name}. Check that they are spelt alike."
        )
    table.cells[new] = lookup(own, other[new], others, name)


def _add_headers(table: _Table, folder: Folder, file: pd.Series) -> None:
    settings = table.settings
    needed = [name for name in HEADER_COLUMNS if wants(settings, name)] + ["patient"] * (
        not settings.one_row_per_patient
    )
    if lacking := [name for name in needed if name not in settings.columns and table.optional(name) is None]:
        paths = folder.find_images(file, name_parts(file), settings.images, settings.masks.folder)["path"]
        if paths.map(may_be_dicom).any():
            from fairscale_ray.imaging.headers import read_headers

            stated = read_headers(paths.unique()).set_axis(paths.unique()).loc[paths, lacking]
            stated = stated.set_axis(file.index).dropna(axis=1, how="all")
            table.cells[stated.columns] = stated


def _patients(table: _Table, file: pd.Series) -> pd.Series:
    if table.settings.one_row_per_patient:
        if table.optional("patient") is not None:
            raise InputError(f"{table.name} names the patients. Remove data.one_row_per_patient.")
        return file
    if table.optional("patient") is None and "patient" not in table.settings.columns:
        raise InputError(
            f"{table.name} has no column 'patient'. {suggest('patient', table.cells.columns)} {WHO_IS_THE_PATIENT}"
        )
    return as_patients(table.required("patient"))


def _findings(table: _Table) -> tuple[pd.DataFrame, str | None]:
    """And the column whose classes they are, if they are."""
    settings = table.settings

    def own_names(*names: str) -> list[str]:
        return list(dict.fromkeys(filter(None, (settings.label_map.get(name, name) for name in names))))

    if settings.class_column:
        return one_hot(
            table.labels(*own_names(settings.class_column)), own_names(*settings.labels)
        ), settings.class_column
    for name in own_names(*settings.labels) if settings.awaits_classes else ():
        if names_classes(cells := table.labels(name)):
            return one_hot(cells), settings.labels[0]
    names = own_names(*settings.labels, *settings.only_findings, *settings.cap)
    if not settings.list_column:
        return pd.DataFrame(
            {name: as_labels(table.labels(name)) for name in names}, index=table.cells.index
        ), None
    listed = Listed.of(table.labels(settings.list_column))
    if listed.blanks_may_mean_none():
        raise InputError(
            f"Column {settings.list_column!r} has blanks and no word for no finding. Write No Finding where there is "
            "none, or Unknown where nobody has looked."
        )
    return pd.DataFrame({name: listed.labels([name], names) for name in names}), None
