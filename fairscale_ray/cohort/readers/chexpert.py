"""CheXpert v1.0, with race from its demographics workbook."""

import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.formats import CHEXPERT_FINDINGS
from fairscale_ray.cohort.readers.demographics import SEX, chexpert_race
from fairscale_ray.cohort.readers.records import CSV, Records, lookup, mentioned, translate, wants
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.tables import find_column

_SOURCE = "Stanford AIMI (https://aimi.stanford.edu)"
TRAIN = TableFile("train", "train.csv", f"train{CSV}", f"the CheXpert download at {_SOURCE}")
VALID = TableFile("valid", "valid.csv", f"valid{CSV}", TRAIN.source, "the official split")
DEMOGRAPHICS = TableFile(
    "demographics",
    "CHEXPERT DEMO.xlsx",
    f"CHEXPERT[ _-]?DEMO{CSV}",
    f"CheXpert Demo Data, a separate download at {_SOURCE}",
    "race",
)
TABLES = (TRAIN, VALID, DEMOGRAPHICS)


def read(folder: Folder, settings: DataSettings) -> Records:
    sources = {
        "train": folder.require(TRAIN),
        "test": (folder.require if settings.split.official else folder.find)(VALID),
    }
    columns = ["Path", "Sex", "Age", "Frontal/Lateral", "No Finding"]
    parts = [folder.read(source, columns).assign(split=split) for split, source in sources.items() if source]
    table = pd.concat(parts, ignore_index=True).rename(columns={"Sex": "sex", "Age": "age"})
    table["sex"] = translate(table["sex"], "sex", SEX, settings)
    if view := find_column(table, "AP/PA"):
        table["view"] = table[view]
    patient, study = patient_and_study(table["Path"])
    if source := (folder.require if wants(settings, "race") else folder.find)(DEMOGRAPHICS):
        people = folder.read(source, ["PATIENT", "PRIMARY_RACE", "ETHNICITY"])
        races = chexpert_race(people["PRIMARY_RACE"], people["ETHNICITY"], settings)
        table = table.join(lookup(patient, races, people["PATIENT"], source.name))
    lateral = table["Frontal/Lateral"].str.lower() != "frontal"
    return Records(
        table,
        table["Path"],
        patient,
        mentioned(table, CHEXPERT_FINDINGS),
        name_parts=3,
        split=table["split"],
        time=study,
        exclusions={"not a frontal view": lateral} if settings.frontal_only else {},
    )


def patient_and_study(paths: pd.Series) -> tuple[pd.Series, pd.Series]:
    """From `…/patient00001/study2/…`, whatever the release's folder has been renamed to."""
    pattern = r"^.*(patient\d+)[/\\]study(\d+)[/\\].*$"
    paths = paths.where(paths.str.fullmatch(pattern))
    patient = paths.str.replace(pattern, r"\1", regex=True)
    study = paths.str.replace(pattern, r"\2", regex=True)
    return patient, study.astype(float)
