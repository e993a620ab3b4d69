"""A dataset's folder to a cohort."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairscale_ray.cohort import rules
from fairscale_ray.cohort.features import locate_vectors, study_vectors
from fairscale_ray.cohort.folder import Folder
from fairscale_ray.cohort.manifest import AGE_YEARS, LISTED, Cohort, GivenFeatures, count
from fairscale_ray.cohort.masks import find_masks
from fairscale_ray.cohort.phantom import write_phantom
from fairscale_ray.cohort.readers import READERS
from fairscale_ray.cohort.readers.records import Records
from fairscale_ray.cohort.recoding import BUILT_IN
from fairscale_ray.cohort.repeats import REPEATED, agreed
from fairscale_ray.cohort.rules import RECORD
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.cohort.split_file import assignment_in, read_split_table
from fairscale_ray.cohort.splits import as_assignment
from fairscale_ray.cohort.thinning import thin
from fairscale_ray.common.errors import InputError, some, suggest
from fairscale_ray.common.groups import assign_groups, attribute_name, recode
from fairscale_ray.common.joins import among
from fairscale_ray.common.lottery import lottery
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import as_ids, find_column, id_key
from fairscale_ray.imaging.colour import IMAGES_SAMPLED, are_colour
from fairscale_ray.imaging.files import VOLUME_SUFFIXES

Derivations = Mapping[str, Callable[[pd.DataFrame], pd.Series]]


@dataclass(frozen=True)
class Listing:
    """A cohort that has passed the rules and is not split yet."""

    cohort: Cohort
    stated: pd.DataFrame | None
    """The splits that the data or `data.split.file` give, by patient."""
    settings: DataSettings
    """With what only the data can say: its classes, and whether it is in colour."""


def list_cohort(settings: DataSettings, cache: Location, extra: Derivations | None = None) -> Listing:
    """Read and apply the rules. Rows are sorted by `image`.

    `extra` names further columns, each made from the dataset's own table.
    """
    folder, records = _read(settings, cache)
    settings = _with_classes(settings, records)
    cohort = _ruled(folder, records, settings, cache, extra or {})
    stated = _stated_splits(cohort, records, folder, settings)
    return Listing(
        replace(cohort, rows=cohort.rows.drop(columns=RECORD)), stated, _with_colour(settings, cohort)
    )


def _with_classes(settings: DataSettings, records: Records) -> DataSettings:
    if not settings.awaits_classes:
        return settings
    labels = tuple(records.findings.columns) if records.class_column else settings.labels
    for cell in settings.thin:
        if cell.label not in labels:
            raise InputError(f"data: thin needs {cell.label!r} in labels. {suggest(cell.label, labels)}")
    if not records.class_column:
        return settings
    return DataSettings.parse(
        settings.model_dump() | {"labels": labels, "class_column": records.class_column}
    )


def _with_colour(settings: DataSettings, cohort: Cohort) -> DataSettings:
    if settings.colour is not None or settings.format != "table" or settings.volumetric or settings.features:
        return settings
    rows = cohort.rows[cohort.has_file]
    drawn = np.argsort(lottery(rows["image"], 0, "colour"))[:IMAGES_SAMPLED]
    return settings.model_copy(update={"colour": are_colour(list(rows["path"].iloc[drawn]))})


def external_cohort(settings: DataSettings, cache: Location, extra: Derivations | None = None) -> Cohort:
    """As `list_cohort`, but all of it is tested."""
    folder, records = _read(settings, cache)
    if records.class_column != settings.class_column:
        raise InputError(
            f"Its {records.class_column} names classes, and the study's is 0 or 1. Use `recode`."
        )
    cohort = _ruled(folder, records, settings, cache, extra or {})
    rows = cohort.rows.drop(columns=RECORD).assign(split="test")
    return replace(cohort, rows=rows, assigned=rows[["split"]], splits=rows[["split"]])


def split_cohort(cohort: Cohort, assignment: pd.DataFrame, settings: DataSettings) -> Cohort:
    """Give each row its patient's split in each fold, and thin it."""
    assigned = assignment.loc[id_key(cohort.rows["patient"])].reset_index(drop=True)
    return thin(
        replace(cohort, rows=cohort.rows.assign(split=assigned.iloc[:, 0]), assigned=assigned), settings
    )


def _ruled(
    folder: Folder, records: Records, settings: DataSettings, cache: Location, extra: Derivations
) -> Cohort:
    given = masks = None
    if settings.features:
        vectors = study_vectors(folder.root, settings, records.table.columns)
        given = GivenFeatures(vectors.names, str(folder.root), tuple(records.table.columns))
        rows = _rows(records, locate_vectors(records, vectors, settings), settings, extra)
    else:
        among_files = folder.unmasked if settings.format == "table" else folder.images
        found = folder.locate(
            records.file, records.name_parts, among_files(settings.images, settings.masks.folder)
        )
        rows = _rows(records, found, settings, extra)
        masks = find_masks(records, rows["image"], folder, settings.masks, cache)
    if masks is not None:
        rows["mask"] = masks["mask"].astype(object)
        rows["stamp"] += " " + masks["stamp"].astype("str")
    attributes = tuple(attribute_name(spec) for spec in settings.attributes)
    rows = rows.sort_values("image", ignore_index=True, kind="stable")
    cohort = Cohort(rows, settings.labels, attributes, count(rows, attributes, LISTED), features=given)
    for reason, excluded in rules.exclusions(records, settings, masks).items():
        cohort = cohort.without(excluded.to_numpy()[cohort.rows[RECORD]], reason)
    cohort = cohort.without(cohort.rows["image"].duplicated(), REPEATED)
    cohort = rules.capped(cohort, records, settings)
    return rules.one_per_patient(cohort, records) if settings.one_image_per_patient else cohort


def _read(settings: DataSettings, cache: Location) -> tuple[Folder, Records]:
    if settings.format == "phantom":
        root, reader = write_phantom(settings.phantom, max(settings.shape), cache), READERS["table"]
    elif settings.root is None:
        raise InputError("The study does not say where its data is. Set data.root or give --data.")
    else:
        root, reader = Location.of(settings.root), READERS[settings.format]
    keys = [table.key for table in reader.TABLES]
    for key in settings.tables.keys() - keys:
        raise InputError(f"data.tables: {settings.format} has no table {key!r}. {suggest(key, keys)}")
    folder = Folder(root, settings.tables, settings.encoding)
    records: Records = reader.read(folder, settings)
    if records.table.empty:
        raise InputError(f"The table in {root} lists no images. Add a row for each.")
    for what, cells in (("patient", records.patient), ("image path", records.file)):
        if len(blank := np.flatnonzero(cells.isna())):
            raise InputError(
                f"The table gives no {what} in row {some(blank + 1)} below the header. Fill it in."
            )
    _map_columns(records.table, settings)
    return folder, records


def _map_columns(table: pd.DataFrame, settings: DataSettings) -> None:
    # All are found before any is set, since two columns may swap names.
    mapped = {name: _column(table, own, "columns") for name, own in settings.columns.items()}
    for name, cells in mapped.items():
        table[name] = cells
    for name, groups in settings.recode.items():
        if name not in BUILT_IN.get(settings.format, {}):  # the reader has recoded those, over its own tables
            cells = _column(table, name, "recode")
            table[cells.name] = recode(cells, groups)


def _column(table: pd.DataFrame, name: str, setting: str) -> pd.Series:
    if (found := find_column(table, name)) is None:
        raise InputError(f"{setting}: the dataset has no column {name!r}. {suggest(name, table.columns)}")
    return table[found]


def _rows(records: Records, rows: pd.DataFrame, settings: DataSettings, extra: Derivations) -> pd.DataFrame:
    """`rows` has each record's `image`, `path` and `stamp`."""
    present = rows["image"][rows["stamp"].notna() & rows["path"].notna()]
    if not settings.volumetric and len(present) and present.str.lower().str.endswith(VOLUME_SUFFIXES).all():
        raise InputError("The table lists NIfTI volumes. Set data.volumes to true.")
    rows = rows.assign(patient=records.patient, split=None, mask=None)
    for label in settings.labels:
        rows[label] = rules.finding(records, label, settings)
    for spec in settings.attributes:
        rows[attribute_name(spec)] = assign_groups(records.table, spec)
    if AGE_YEARS not in rows and (years := rules.ages(records)).notna().any():
        rows[AGE_YEARS] = years
    for name, derive in extra.items():
        rows[name] = derive(records.table)
    facts = ["patient", "split", "mask", *map(attribute_name, settings.attributes), *extra]
    rows = agreed(rows.assign(split=records.split, mask=records.mask), list(dict.fromkeys(facts)), settings)
    return rows.assign(split=None, mask=None, **{RECORD: np.arange(len(rows))})


def _stated_splits(
    cohort: Cohort, records: Records, folder: Folder, settings: DataSettings
) -> pd.DataFrame | None:
    split, patients = settings.split, cohort.rows["patient"]

    def require_a_match(listed: pd.Series, setting: str) -> None:
        if not among(id_key(records.patient), id_key(listed)).any():
            raise InputError(
                f"No patient in {getattr(split, setting)} is in the dataset, whose ids look like "
                f"{records.patient.iloc[0]!r}. Check data.split.{setting}."
            )

    if split.file:
        table = read_split_table(Location.of(split.file), split.folds)
        require_a_match(table["patient"], "file")
        return assignment_in(table)
    if split.test_patients:
        listed = as_ids(
            folder.read(folder.root.resolve(split.test_patients), ["patient"])["patient"]
        ).dropna()
        require_a_match(listed, "test_patients")
        tested = among(id_key(patients), id_key(listed))
        return as_assignment(patients, tested.map({True: "test", False: "train"}).to_frame("split"))
    if split.official and records.split is None:
        raise InputError("This dataset comes with no split. Remove data.split.official.")
    by_default = settings.format in ("table", "phantom") and not (split.folds or split.positives_per_group)
    if records.split is not None and (by_default if split.official is None else split.official):
        given = records.split.iloc[cohort.rows[RECORD]].reset_index(drop=True)
        return as_assignment(patients, given.to_frame("split"))
    return None
