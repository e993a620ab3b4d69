"""The last stages of `run`, from a study's record to its report and MLflow. They need no torch or Ray."""

from dataclasses import dataclass

from fairscale_ray.analysis.findings import Findings, audit_study
from fairscale_ray.analysis.record import StudyRecord
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.results.ownership import Output
from fairscale_ray.results.record_file import read_predictions, write_record
from fairscale_ray.study.schema import Study
from fairscale_ray.tracking.tracker import Tracker


@dataclass(frozen=True)
class Request:
    study: Study
    out: Output
    overwrite: bool
    terminal: Terminal


def conclude(request: Request, record: StudyRecord, tracker: Tracker) -> Findings:
    from fairscale_ray.report.study import write_findings  # a rerun with nothing to do draws nothing

    out = request.out
    request.terminal.say("Auditing, and writing the report and MLflow's runs")
    write_record(record, out)
    findings = audit_study(record, read_predictions(record, out))
    tracker.log_findings(findings)
    write_findings(findings, out)
    tracker.finish(failed=bool(record.failed))
    for title, reason in record.failures.items():
        request.terminal.warn(f"Failed: {title}: {reason}")
    return findings
