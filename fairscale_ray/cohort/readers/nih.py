"""NIH ChestX-ray14, in its several spellings and folder layouts."""

import numpy as np
import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile, last_parts
from fairscale_ray.cohort.formats import NIH_FINDINGS
from fairscale_ray.cohort.readers.demographics import SEX
from fairscale_ray.cohort.readers.records import CSV, Records, column, ids, translate
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.tables import as_labels, as_text, find_column

_SOURCE = "https://nihcc.app.box.com/v/ChestXray-NIHCC"
ENTRIES = TableFile(
    "entries", "Data_Entry_2017_v2020.csv", f"[^/]*(?:Data_Entry|sample_labels)[^/]*{CSV}", _SOURCE
)
TEST_LIST = TableFile("test_list", "test_list.txt", r"test_list\.txt", _SOURCE, "the official split")
TABLES = (ENTRIES, TEST_LIST)


def read(folder: Folder, settings: DataSettings) -> Records:
    source = folder.require(ENTRIES)
    table = folder.read(source, ["Image Index", "Finding Labels", "Patient ID"])
    table["sex"] = translate(
        column(table, source.name, "Patient Gender", "Patient Sex"), "sex", SEX, settings
    )
    table["age"] = column(table, source.name, "Patient Age")  # Kaggle's copy has `060Y`, `013M` and `001D`
    if view := find_column(table, "View Position"):
        table["view"] = table[view]
    names, split = as_text(table["Image Index"]), None
    if settings.split.official:
        tested = pd.Series(folder.require(TEST_LIST).read_bytes().decode("utf-8-sig").split(), dtype="str")
        split = last_parts(names, 1).isin(last_parts(tested, 1)).map({True: "test", False: "train"})
    findings = _findings(table["Finding Labels"], source.name)
    for name in (*settings.labels, *settings.only_findings, *settings.cap):
        # A column of its own, such as radiologists' corrections, is more specific than the list of findings.
        if own_name := settings.label_map.get(name, name):
            listed = find_column(findings, own_name)
            found = find_column(table, settings.columns.get(name, own_name))
            if listed and found:
                findings[listed] = as_labels(table[found])
    return Records(
        table,
        "images/" + names,
        ids(table["Patient ID"]),
        findings,
        name_parts=1,
        split=split,
        exclusions={"no labels": table["Finding Labels"].isna()},
    )


def _findings(cells: pd.Series, source: str) -> pd.DataFrame:
    def plain(name: str) -> str:
        return "_".join(name.lower().split()).replace("infiltrate", "infiltration")

    codes, combinations = pd.factorize(cells.fillna(""))
    listed = [{plain(name) for name in text.split("|")} - {""} for text in combinations]
    known = [plain(name) for name in NIH_FINDINGS]
    if unknown := set().union(*listed) - set(known):
        raise InputError(f"{source} has findings that NIH does not: {some(sorted(unknown))}. Correct them.")
    present = np.array([[name in names for name in known] for names in listed], np.float32)
    return pd.DataFrame(present.reshape(-1, len(known))[codes], columns=list(NIH_FINDINGS))
