"""PAPILA: photographs of both fundi, with a sheet for each eye that names no file."""

import pandas as pd

from fairscale_ray.cohort.folder import Folder, TableFile
from fairscale_ray.cohort.readers.demographics import SEX
from fairscale_ray.cohort.readers.records import CSV, Records, ids, translate
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.common.groups import recode
from fairscale_ray.common.tables import as_labels, loose, refuse_cells

_SOURCE = "https://doi.org/10.6084/m9.figshare.14798004"
RIGHT = TableFile("right", "patient_data_od.xlsx", f"patient_data_od{CSV}", _SOURCE)
LEFT = TableFile("left", "patient_data_os.xlsx", f"patient_data_os{CSV}", _SOURCE)
TABLES = (RIGHT, LEFT)
SEXES = {**SEX, "0": "Male", "1": "Female"}
_DIAGNOSES = {"2": "-1", "healthy": "0", "glaucoma": "1", "suspect": "-1", "glaucoma suspect": "-1"}


def read(folder: Folder, settings: DataSettings) -> Records:
    table = pd.concat([_eye(folder, RIGHT, "OD"), _eye(folder, LEFT, "OS")], ignore_index=True)
    table["sex"], table["age"] = translate(table["Gender"], "sex", SEXES, settings), table["Age"]
    return Records(
        table,
        "FundusImages/RET" + table["number"].str.zfill(3) + table["eye"] + ".jpg",
        ids(table["number"]),
        pd.DataFrame({"Glaucoma": as_labels(recode(table["Diagnosis"], _DIAGNOSES).rename("Diagnosis"))}),
        name_parts=2,  # copies with contours drawn on them lie in another folder
    )


def _eye(folder: Folder, sheet: TableFile, eye: str) -> pd.DataFrame:
    table = folder.read(folder.require(sheet), ["Age", "Gender", "Diagnosis"])
    # The header takes three rows, of which the last names only the first column.
    is_header = (table["Diagnosis"].map(loose) == "diagnosis") | (table.iloc[:, 0].map(loose) == "id")
    table = table[~is_header]
    number = table.iloc[:, 0].str.extract(r"^#?(\d+)$")[0]
    refuse_cells(table.iloc[:, 0].rename("ID"), number.isna(), "is no id such as #002")
    named = table.loc[:, (table.columns != "") & ~table.columns.duplicated(keep=False)]
    return named.assign(number=number, eye=eye)
