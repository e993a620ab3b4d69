"""MIMIC-CXR-JPG, with sex, age and race from MIMIC-IV."""

import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.formats import CHEXPERT_FINDINGS
from fairscale_ray.cohort.readers.demographics import MIMIC_RACE, SEX
from fairscale_ray.cohort.readers.records import (
    CSV,
    Records,
    column,
    ids,
    lookup,
    mentioned,
    translate,
    wants,
)
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import as_numbers, find_column

_CXR = "https://physionet.org/content/mimic-cxr-jpg/"
_IV = "the hosp folder of https://physionet.org/content/mimiciv/"
METADATA = TableFile("metadata", "mimic-cxr-2.0.0-metadata.csv.gz", f"mimic-cxr-[^/]*-metadata{CSV}", _CXR)
LABELS = TableFile("labels", "mimic-cxr-2.0.0-chexpert.csv.gz", f"mimic-cxr-[^/]*-chexpert{CSV}", _CXR)
SPLIT = TableFile(
    "split", "mimic-cxr-2.0.0-split.csv.gz", f"mimic-cxr-[^/]*-split{CSV}", _CXR, "the official split"
)
PATIENTS = TableFile("patients", "patients.csv.gz", f"patients{CSV}", _IV, "sex and age")
ADMISSIONS = TableFile("admissions", "admissions.csv.gz", f"admissions{CSV}", _IV, "race and insurance")
TABLES = (METADATA, LABELS, SPLIT, PATIENTS, ADMISSIONS)


def read(folder: Folder, settings: DataSettings) -> Records:
    table = folder.read(
        folder.require(METADATA), ["dicom_id", "subject_id", "study_id", "ViewPosition", "StudyDate"]
    )
    patient, study, date = ids(table["subject_id"]), ids(table["study_id"]), as_numbers(table["StudyDate"])
    labels = folder.read(folder.require(LABELS), ["study_id", "No Finding"])
    findings = lookup(study, mentioned(labels, CHEXPERT_FINDINGS), ids(labels["study_id"]), LABELS.name)
    table["view"] = table["ViewPosition"]
    exclusions = {"no labels": findings["No Finding"].isna()}
    if settings.frontal_only:
        exclusions["not a frontal view"] = ~table["view"].isin(["AP", "PA"])

    find = folder.require if wants(settings, "sex") or wants(settings, "age") else folder.find
    if source := find(PATIENTS):
        people = folder.read(source, ["subject_id", "gender", "anchor_age", "anchor_year"])
        born = as_numbers(people["anchor_year"]) - as_numbers(people["anchor_age"])
        facts = pd.DataFrame({"sex": translate(people["gender"], "sex", SEX, settings), "born": born})
        facts = lookup(patient, facts, ids(people["subject_id"]), source.name)
        table["sex"], table["age"] = facts["sex"], date // 10000 - facts["born"]
    if source := (folder.require if wants(settings, "race") else folder.find)(ADMISSIONS):
        admitted = _admissions(folder, source, settings).reindex(pd.Index(patient)).set_axis(table.index)
        conflict = admitted.pop("races") > 1
        table = table.join(admitted)
        if settings.race_conflicts != "first":
            table["race"] = table["race"].mask(conflict)
        if settings.race_conflicts == "drop":
            exclusions["admissions disagree on race"] = conflict

    split = None
    if settings.split.official:
        given = folder.read(folder.require(SPLIT), ["dicom_id", "split"])
        split = lookup(table["dicom_id"], given[["split"]], given["dicom_id"], SPLIT.name)["split"]
    clock = find_column(table, "StudyTime")
    time = date * 1e6 + (as_numbers(table[clock]).fillna(0) if clock else 0)
    file = "files/p" + patient.str[:2] + "/p" + patient + "/s" + study + "/" + table["dicom_id"] + ".jpg"
    return Records(
        table, file, patient, findings, name_parts=1, split=split, time=time, exclusions=exclusions
    )


def _admissions(folder: Folder, source: Location, settings: DataSettings) -> pd.DataFrame:
    """Per patient, the first stated answers, and how many races were stated."""
    table = folder.read(source, ["subject_id"])
    if admitted := find_column(table, "admittime"):
        table = table.sort_values(admitted, kind="stable")
    race = translate(column(table, source.name, "race", "ethnicity"), "race", MIMIC_RACE, settings)
    answers = table.filter(["insurance", "language", "marital_status"]).assign(race=race)
    by_patient = answers.groupby(ids(table["subject_id"]), sort=False)
    return by_patient.first().assign(races=by_patient["race"].nunique())
