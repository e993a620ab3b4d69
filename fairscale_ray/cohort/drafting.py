"""A table to fill in, for a folder that has images and nothing else."""

import pandas as pd

from fairscale_ray.cohort.folder import Folder
from fairscale_ray.cohort.roles import MOST_GROUPS_OFFERED
from fairscale_ray.imaging.files import HEADER_COLUMNS, is_image_file, may_be_dicom

CLASS = "class"


def image_files(folder: Folder) -> pd.Series:
    files = folder.unmasked()["file"]
    if files.empty:  # DICOM exports often have no extension
        files = folder.files.loc[~folder.files["hidden"], "file"]
        files = files[[is_image_file(folder.root / name) for name in files]]
    return files.sort_values(ignore_index=True)


def draft_table(folder: Folder, files: pd.Series) -> pd.DataFrame:
    """`path`, what DICOM headers say, and `class`. Each is blank unless the files show it."""
    table = pd.DataFrame({"path": files}).reindex(columns=["path", *HEADER_COLUMNS, CLASS])
    if files.map(may_be_dicom).any():
        from fairscale_ray.imaging.headers import read_headers

        table[list(HEADER_COLUMNS)] = read_headers([str(folder.root / name) for name in files])
    parents = files.str.extract("([^/]+)/[^/]+$")[0]
    # A folder for each class, unless it is one for each patient or split.
    is_class = (
        2 <= parents.nunique() <= MOST_GROUPS_OFFERED and parents.value_counts().min() >= MOST_GROUPS_OFFERED
    )
    if is_class and not parents.str.contains(r"(?i)\d|train|test|val").any():
        table[CLASS] = parents
    return table
