"""A study's record and predictions in its output folder. Needs no torch or Ray."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
import yaml

from fairscale_ray.analysis.findings import Findings, Predictions, audit_study
from fairscale_ray.analysis.record import StudyRecord
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.results import archive
from fairscale_ray.results.folder import FORMAT_VERSION, RECORD, predictions_file, refuse_newer

PROVENANCE = b"fairscale_ray"  # a key in a predictions file's metadata


def write_record(record: StudyRecord, out: Location) -> None:
    resolved = record.study.model_dump(mode="json", exclude={"tracking": {"uri"}})
    (out / "study.resolved.yaml").write_text(yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True))
    (out / RECORD).write_bytes(archive.pack(record, FORMAT_VERSION))


def read_record(out: Location) -> StudyRecord:
    if not is_whole(out / RECORD):
        raise InputError(
            f"{out} has no whole {RECORD}. Give the --out of a finished run. For one of 0.1.0, run its study "
            "once more, which trains nothing."
        )
    data = (out / RECORD).read_bytes()
    refuse_newer(archive.format_of(data), out / RECORD)
    return archive.unpack(data, StudyRecord)


def load_findings(out: Location) -> Findings:
    record = read_record(out)
    return audit_study(record, read_predictions(record, out))


def read_predictions(record: StudyRecord, out: Location) -> Iterator[Predictions]:
    for each in record.predictions:
        file = predictions_file(out, each.method, each.seed)
        if fingerprint(read_provenance(file)) != each.digest:
            raise InputError(
                f"{file} is missing, or is not the one that {RECORD} describes. Run the study again."
            )
        yield Predictions(each.method, each.seed, read_parquet(file))


def read_provenance(file: Location) -> dict[str, Any] | None:
    """What made these predictions; None if there are none."""
    if not is_whole(file):
        return None
    with file.open() as stream:
        provenance = json.loads((pq.read_schema(stream).metadata or {}).get(PROVENANCE, "null"))
    if provenance:
        refuse_newer(provenance["format_version"], file)
    return provenance


def read_parquet(file: Location, columns: list[str] | None = None) -> pd.DataFrame:
    with file.open() as stream:
        return pq.read_table(stream, columns=columns).to_pandas()
