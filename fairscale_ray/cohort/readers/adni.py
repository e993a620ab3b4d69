"""An ADNI collection downloaded as NIfTI from LONI's IDA."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.readers.demographics import ADNI_RACE, SEX
from fairscale_ray.cohort.readers.records import CSV, Records, column, ids, lookup, translate, wants
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.tables import as_numbers, find_column

_DATED = r"_\d{1,2}_\d{2}_\d{4}"
COLLECTION = TableFile(
    "collection",
    "<collection>_<M_DD_YYYY>.csv",
    f"(?:idaSearch[^/]*|(?!ADNIMERGE|PTDEMOG)[^/]*{_DATED}){CSV}",
    "the CSV button of the collection's page at https://ida.loni.usc.edu",
)
MERGE = TableFile(
    "demographics",
    "ADNIMERGE.csv",
    f"(?:ADNIMERGE|PTDEMOG)[^/]*{CSV}",
    "Study Data at https://ida.loni.usc.edu",
    "race",
)
TABLES = (COLLECTION, MERGE)
DIAGNOSES = {
    "CN": "CN",
    "SMC": "SMC",
    "EMCI": "MCI",
    "MCI": "MCI",
    "LMCI": "MCI",
    "AD": "AD",
    "Patient": None,
}


def read(folder: Folder, settings: DataSettings) -> Records:
    source = folder.require(COLLECTION)
    table = folder.read(source)
    number = ids(column(table, source.name, "Image Data ID", "Image ID").str.removeprefix("I"))
    patient = column(table, source.name, "Subject", "Subject ID")
    table["sex"] = translate(column(table, source.name, "Sex"), "sex", SEX, settings)
    table["age"] = as_numbers(column(table, source.name, "Age"))
    diagnosis = translate(
        column(table, source.name, "Group", "Research Group"), "diagnosis", DIAGNOSES, settings
    )
    if merged := (folder.require if wants(settings, "race") else folder.find)(MERGE):
        people = folder.read(merged, ["PTID", "PTRACCAT"])
        race = translate(
            people["PTRACCAT"].str.replace(r".*\|.*", "6", regex=True), "race", ADNI_RACE, settings
        )
        table["race"] = patient.map(race.groupby(people["PTID"]).first())

    files = _files_by_number(folder, settings)
    found = lookup(number, files.to_frame(), files.index.to_series(), "The folder")["file"].astype("str")
    dated = find_column(table, "Acq Date", "Study Date")
    time = pd.to_datetime(table[dated], errors="coerce", format="mixed") if dated else None
    diagnoses = [name for name in ("AD", "MCI", "CN") if name == "CN" or name in _asked(settings)]
    findings = pd.DataFrame({name: diagnosis == name for name in ("AD", "MCI", "CN")}, dtype=np.float32)
    exclusions = {
        f"enrolled as none of {', '.join(diagnoses)}": ~diagnosis.isin(diagnoses),
        "another processing level of the same series": _less_processed(found, number),
    }
    file = found.fillna("ADNI/" + patient + "/I" + number + ".nii")
    table["diagnosis"] = diagnosis
    return Records(table, file, patient, findings, name_parts=0, time=time, exclusions=exclusions)


def _asked(settings: DataSettings) -> set[str]:
    """The diagnoses set against CN: those that are labels, or AD for a study of CN itself."""
    names = {settings.label_map.get(name, name) for name in (*settings.labels, *settings.only_findings)}
    return {name.upper() for name in names if name} - {"CN"} or {"AD"}


def _files_by_number(folder: Folder, settings: DataSettings) -> pd.Series:
    """By the I number in the file's name, or else in its folder's. SPM's prefixed maps are not scans."""
    files = folder.images(settings.images, settings.masks.folder)["file"]
    files = files[files.str.contains(r"(?i)\.nii(?:\.gz)?$")]
    named = files.str.extract(r"(?:^|/)ADNI_[^/]*_I(\d+)\.nii", expand=False)
    converted = files.str.extract(r"/I(\d+)/(?!c\d)[^/]*$", expand=False).where(
        ~files.str.contains(r"ADNI_[^/]*_I\d+[^/]*$")
    )
    if files.empty:
        raise InputError(
            f"There is no NIfTI file under {folder.root}. Download the collection as NIfTI, "
            "or convert each DICOM series inside its own folder, as dcm2niix does."
        )
    numbered = pd.DataFrame({"file": files, "number": named.fillna(converted), "converted": named.isna()})
    numbered = numbered.dropna().sort_values(["converted", "file"]).drop_duplicates("number")
    return numbered.set_index("number")["file"]


def _less_processed(files: pd.Series, number: pd.Series) -> pd.Series:
    """Of one series, the copy with the most processing steps stays, the newest on ties."""
    series = files.str.extract(r"_S(\d+)_I\d+\.nii", expand=False)
    copies = pd.DataFrame({"steps": files.str.count("__"), "number": as_numbers(number), "series": series})
    ranked = copies.sort_values(["steps", "number"], ascending=False)
    return (ranked["series"].duplicated() & ranked["series"].notna()).sort_index()
