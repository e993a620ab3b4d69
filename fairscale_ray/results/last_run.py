"""What the last whole run was given and what it left, so that a rerun can tell with no torch how little is to do.

Any doubt means the full run, which works out what is missing from the keys.
"""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

import pandas as pd
from pyarrow.fs import FileInfo

from fairscale_ray.analysis.findings import Findings, scored_models
from fairscale_ray.analysis.record import StudyRecord
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.auditing.result import Audit
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.storage import Location, array_fingerprint, fingerprint
from fairscale_ray.common.versions import STUDY_LIBRARIES, versions
from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.results import archive
from fairscale_ray.results.folder import FORMAT_VERSION, RECORD, SPLITS, STATE_FILE, UNREADABLE
from fairscale_ray.results.ownership import FIGURES
from fairscale_ray.results.record_file import read_predictions, read_record
from fairscale_ray.study.schema import Study

NOTE, AUDITS = "last-run.json", "audits.zip"
_OF_RECORD = (RECORD, SPLITS, UNREADABLE, "run.json", "saliency.csv", STATE_FILE)
_FOLDERS_OF_RECORD = ("models", "predictions", "patient-images")
_PASSING = (NOTE, AUDITS, "lock", "lease", "ray", "cohorts")  # in work/; `cohorts` has had its say


@dataclass(frozen=True)
class _Audits:
    """Without their scores, which are in the predictions."""

    each: list[Audit]


@dataclass(frozen=True)
class LastRun:
    """This run's inputs, hashed as it begins."""

    out: Location
    record_inputs: str
    report_inputs: str
    has_unhashed_code: bool

    @classmethod
    def of(cls, study: Study, cohorts: Mapping[str, Cohort], out: Location, server: str | None) -> Self:
        settings = study.model_dump(mode="json")
        judged_by = {name: settings["audit"].pop(name) for name in _only_for_the_audit(study)}
        tables = {name: _cohort_hash(cohort) for name, cohort in cohorts.items()}
        files = list(map(_content_hash, _files_named(study)))
        record_inputs = fingerprint(settings, tables, files, _code_hash(), out.uri)
        report_inputs = fingerprint(record_inputs, judged_by, server)
        return cls(out, record_inputs, report_inputs, _has_code_of_the_session(study))

    def record(self) -> StudyRecord | None:
        """If the models, predictions and record are what this run would make."""
        if self.has_unhashed_code or self._noted("record") != self._state_of_record():
            return None
        return read_record(self.out)

    def findings(self, record: StudyRecord) -> Findings | None:
        """If the report, its tables and the folder's MLflow store are too."""
        if self._noted("report") != self._state_of_report():
            return None
        audits = archive.unpack((self.out / "work" / AUDITS).read_bytes(), _Audits).each
        scored = scored_models(record, read_predictions(record, self.out))
        return Findings(record, [_with_models(audit, scored[audit.split].models) for audit in audits])

    def note(self, findings: Findings) -> None:
        """Once everything is written."""
        if self.has_unhashed_code:
            return
        audits = _Audits([replace(audit, models=[]) for audit in findings.audits])
        (self.out / "work" / AUDITS).write_bytes(archive.pack(audits, FORMAT_VERSION))
        state = {"record": self._state_of_record(), "report": self._state_of_report()}
        (self.out / "work" / NOTE).write_json(state)

    def _noted(self, part: str) -> str | None:
        return (whole_json(self.out / "work" / NOTE) or {}).get(part)

    def _state_of_record(self) -> str:
        work = [f"work/{name}" for name in sorted((self.out / "work").listing().keys() - set(_PASSING))]
        return fingerprint(self.record_inputs, self._stamps(*_OF_RECORD, *_FOLDERS_OF_RECORD, *work))

    def _state_of_report(self) -> str:
        files = sorted(
            name for name, info in self.out.listing().items() if info.is_file and name != "ray.log"
        )
        return fingerprint(
            self.report_inputs, self._stamps(*files, FIGURES, "mlflow-artifacts", f"work/{AUDITS}")
        )

    def _stamps(self, *names: str) -> dict[str, tuple[int | None, int | None]]:
        """The size and time of these files, and of those in these folders."""
        infos: list[FileInfo] = []
        for place in (self.out / name for name in names):
            infos += place.listing(recursive=True).values() if place.is_dir() else [place.info()]
        return {each.path: (each.size, each.mtime_ns) for each in infos if each.is_file}


def _with_models(audit: Audit, models: list[Scored]) -> Audit:
    return replace(audit, models=sorted(models, key=lambda model: model.method != audit.settings.reference))


def _only_for_the_audit(study: Study) -> list[str]:
    margin_decides = study.select.rule == "within-margin" or study.shortcuts.inspect
    return ["verdict_metrics", "reference", *([] if margin_decides else ["margin"])]


def _has_code_of_the_session(study: Study) -> bool:
    """Such as a notebook's own method, which no file shows to have changed."""
    if study.model.module is not None:
        return True
    if "fairscale_ray.methods" not in sys.modules:  # then nobody has defined one, and it would import torch
        return False
    from fairscale_ray.methods.recipe import is_from_session

    return any(is_from_session(word) for arm in study.methods for word in arm.parts)


def _cohort_hash(cohort: Cohort) -> str:
    tables = (cohort.rows, cohort.flow, cohort.assigned, cohort.splits)
    hashes = [array_fingerprint(pd.util.hash_pandas_object(table).to_numpy()) for table in tables]
    return fingerprint(hashes, list(cohort.rows.columns), cohort.features and vars(cohort.features))


def _files_named(study: Study) -> Iterator[object]:
    yield from (*study.plugins, study.model.weights)
    for arm in study.methods:
        yield arm.settings.get("model.weights")
        if isinstance(searched := arm.search.get("model.weights"), list):
            yield from searched


def _content_hash(file: object) -> str | None:
    if not (isinstance(file, str | Path) and Location.of(file).info().is_file):
        return None
    return hashlib.sha256(Location.of(file).read_bytes()).hexdigest()


@cache
def _code_hash() -> str:
    """A checkout changes without a new version."""
    package = Location.of(Path(__file__).parents[1]).listing(recursive=True)
    sources = {
        name: info.mtime_ns for name, info in package.items() if info.is_file and "__pycache__" not in name
    }
    return fingerprint(sources, versions(STUDY_LIBRARIES))
