"""What DICOM headers say of their patients."""

import io
from collections.abc import Sequence

import pandas as pd
import pydicom

from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.imaging.files import HEADER_COLUMNS, UnreadableImage, is_dicom, read_file

HEADER_BYTES = 1 << 18  # read at once, since pydicom's many small reads would each be a request to a bucket
_TAGS = ["PatientID", "PatientSex", "PatientAge", "ViewPosition", "PatientBirthDate", "StudyDate"]


def read_headers(paths: Sequence[str]) -> pd.DataFrame:
    """`patient, sex, age, view` for each path. Blank where a header has none, or the file is no readable DICOM."""
    stated = (
        pd.DataFrame(side_by_side(_tags, paths, waits=True), columns=_TAGS).astype("str").replace("", None)
    )
    born, seen = (pd.to_datetime(stated[tag], format="%Y%m%d", errors="coerce") for tag in _TAGS[-2:])
    years = seen.dt.year - born.dt.year - (seen.dt.strftime("%m%d") < born.dt.strftime("%m%d"))
    headers = stated[_TAGS[:4]].set_axis(HEADER_COLUMNS, axis=1)
    # Anonymising often leaves 000Y, or a birth date equal to the study's.
    age = headers["age"].mask(headers["age"].str.fullmatch("0*Y?"))
    return headers.assign(age=age.fillna(years.where(born < seen).astype("Int64").astype("str")))


def is_monochrome(data: bytes) -> bool:
    return "".join(_header(data, ["PhotometricInterpretation"]).values()).startswith("MONO")


def _tags(path: str) -> dict[str, str]:
    try:
        start = read_file(path, HEADER_BYTES)
    except UnreadableImage:
        return {}
    return _header(start, _TAGS) if is_dicom(start) else {}


def _header(data: bytes, tags: list[str]) -> dict[str, str]:
    try:
        dataset = pydicom.dcmread(
            io.BytesIO(data), stop_before_pixels=True, force=True, specific_tags=[*tags]
        )
        return {tag: str(dataset.get(tag) or "").strip() for tag in tags}
    except Exception:  # of any type, for a damaged file; decoding it names the cause
        return {}
