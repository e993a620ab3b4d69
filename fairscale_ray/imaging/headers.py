"""What DICOM headers say of their patients."""

import io
from collections.abc import Sequence

import pandas as pd
import pydicom

from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.storage import Location
from fairscale_ray.imaging.files import HEADER_COLUMNS, is_dicom

_TAGS = ["PatientID", "PatientSex", "PatientAge", "ViewPosition", "PatientBirthDate", "StudyDate"]


def read_headers(paths: Sequence[str | None]) -> pd.DataFrame:
    """`patient, sex, age, view` for each path. Blank where a header has none, or the file is no readable DICOM."""
    stated = pd.DataFrame(side_by_side(_tags, paths), columns=_TAGS).astype("str").replace("", None)
    born, seen = (pd.to_datetime(stated[tag], format="%Y%m%d", errors="coerce") for tag in _TAGS[-2:])
    years = seen.dt.year - born.dt.year - (seen.dt.strftime("%m%d") < born.dt.strftime("%m%d"))
    headers = stated[_TAGS[:4]].set_axis(HEADER_COLUMNS, axis=1)
    # Anonymising often leaves 000Y, or a birth date equal to the study's.
    age = headers["age"].mask(headers["age"].str.fullmatch("0*Y?"))
    return headers.assign(age=age.fillna(years.where(born < seen).astype("Int64").astype("str")))


def is_monochrome(data: bytes) -> bool:
    return str(
        _header(io.BytesIO(data), ["PhotometricInterpretation"]).get("PhotometricInterpretation")
    ).startswith("MONO")


def _tags(path: str | None) -> dict[str, str]:
    try:
        with Location.of(path or "").open() as stream:
            if not is_dicom(stream.read(132)):
                return {}
            stream.seek(0)
            return _header(io.BufferedReader(stream), _TAGS)
    except OSError:
        return {}


def _header(stream: io.BufferedIOBase, tags: list[str]) -> dict[str, str]:
    try:
        dataset = pydicom.dcmread(stream, stop_before_pixels=True, force=True, specific_tags=tags)  # type: ignore[arg-type]
        return {tag: str(dataset.get(tag) or "").strip() for tag in tags}
    except Exception:  # of any type, for a damaged file; decoding it names the cause
        return {}
