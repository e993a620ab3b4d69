"""CheXpert Plus: demographics in one table, labels in JSON Lines."""

import io

import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile, last_parts
from fairscale_ray.cohort.formats import CHEXPERT_FINDINGS
from fairscale_ray.cohort.readers.chexpert import patient_and_study
from fairscale_ray.cohort.readers.demographics import SEX, chexpert_race
from fairscale_ray.cohort.readers.records import CSV, Records, column, lookup, mentioned, translate
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.tables import find_column

_SOURCE = "the CheXpert Plus download at Stanford AIMI (https://aimi.stanford.edu)"
REPORTS = TableFile("reports", "df_chexpert_plus_240401.csv", f"df_chexpert_plus[^/]*{CSV}", _SOURCE)
LABELS = TableFile("labels", "impression_fixed.json", r"impression_fixed\.json", _SOURCE)
TABLES = (REPORTS, LABELS)


def read(folder: Folder, settings: DataSettings) -> Records:
    columns = ["path_to_image", "frontal_lateral", "age", "sex", "race", "ethnicity"]
    table = folder.read(folder.require(REPORTS), columns)
    table["sex"] = translate(table["sex"], "sex", SEX, settings)
    table[["race", "ethnicity"]] = chexpert_race(table["race"], table["ethnicity"], settings)
    if view := find_column(table, "ap_pa"):
        table["view"] = table[view]
    source, paths = folder.require(LABELS), table["path_to_image"]
    try:
        labels = pd.read_json(io.BytesIO(source.read_bytes()), lines=True, dtype=False)
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot read {source.name} as JSON Lines: {error}. Download it again.") from None
    labelled = last_parts(column(labels, source.name, "path_to_image"), 3)
    findings = lookup(last_parts(paths, 3), mentioned(labels, CHEXPERT_FINDINGS), labelled, source.name)
    exclusions = {"no labels": findings.isna().all(axis=1)}
    if settings.frontal_only:
        exclusions["not a frontal view"] = table["frontal_lateral"].str.lower() != "frontal"
    patient, study = patient_and_study(paths)
    split = paths.str.contains(r"(?:^|/)valid/").map({True: "test", False: "train"})
    return Records(
        table, paths, patient, findings, name_parts=3, split=split, time=study, exclusions=exclusions
    )
