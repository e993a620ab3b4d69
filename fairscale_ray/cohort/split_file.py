"""An assignment of patients to splits as a table: `patient`, then `split` or a `split_in_fold_<k>` per fold."""

import re

import pandas as pd

from fairscale_ray.cohort.splits import as_assignment, fold_columns
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.joins import among
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import as_ids, id_key, read_table


def read_split_table(file: Location, folds: int | None) -> pd.DataFrame:
    found = sum(
        bool(re.fullmatch(r"split_in_fold_\d+", name)) for name in read_table(file, ["patient"]).columns
    )
    if found != (folds or 0):
        raise InputError(f"{file} has {found or 'no'} folds. Set data.split.folds to {found or 'null'}.")
    columns = ["patient", *fold_columns(folds)]
    table = read_table(file, columns)[columns]
    table["patient"] = as_ids(table["patient"])
    if table["patient"].isna().any():
        raise InputError(f"{file} has a row with no patient. Fill it in or remove it.")
    return table


def assignment_in(table: pd.DataFrame) -> pd.DataFrame:
    return as_assignment(table["patient"], table.drop(columns="patient"))


def split_table(patients: pd.Series, assignment: pd.DataFrame, earlier: pd.DataFrame | None) -> pd.DataFrame:
    """For these patients, and for the earlier ones who have left, since they may come back."""
    patients = patients[~id_key(patients).duplicated()]
    table = assignment.loc[id_key(patients)].reset_index(drop=True)
    table.insert(0, "patient", patients.to_numpy())
    if earlier is not None:
        table = pd.concat([table, earlier[~among(id_key(earlier["patient"]), assignment.index)]])
    return table.sort_values("patient", ignore_index=True)
