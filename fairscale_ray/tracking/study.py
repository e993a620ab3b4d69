"""What a study puts in MLflow. Only settings and aggregate figures go in: no patient id and no path."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.analysis.record import ModelRecord
from fairscale_ray.auditing.metrics import ALL, BALANCED, MEAN
from fairscale_ray.auditing.result import TABLES, Audit, shared_table
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.tables import csv_text
from fairscale_ray.tracking.store import Tracker, metric_name, shared

LOGGED = ["auroc", "tpr", "fpr", "precision", "error_rate", "bce", "ece", BALANCED]
LOGGED_BY_GROUP = ["auroc", "tpr", "fpr", BALANCED]
Values = Mapping[tuple[str, str], dict[str, float]]


class LiveCurves:
    """Logs curves during training. A store that is down is left alone until the end."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.is_up = tracker, True

    def log(self, model: ModelRecord) -> None:
        try:
            if self.is_up:
                with self.tracker.session():
                    self.tracker.log_curves(_trial_run(self.tracker, model), model.history)
        except RunError:
            traceback.print_exc()
            self.is_up = False


def log_findings(findings: Findings, tracker: Tracker, seconds: Mapping[str, float | None]) -> None:
    """`seconds` is how long each model took to train, by its path."""
    record, out = findings.record, tracker.out
    with tracker.session():
        values, models = _values(findings.audits), (*record.models, *record.failed)
        for method in dict.fromkeys(model.method for model in models):
            own = [model for model in record.models if model.method == method]
            known = [taken for model in own if (taken := seconds.get(model.path)) is not None]
            run = tracker.run([method], age=sum(known))
            trials = [_log_trial(tracker, findings, model, values, seconds.get(model.path)) for model in own]
            tracker.log_results(run, values.get((method, MEAN), {}))
            tracker.set_tags(run, _about(findings, method, trials))
            tracker.close(run, sum(known) if known else None, failed=(method, MEAN) not in values)
        for model in record.failed:
            tracker.close(_trial_run(tracker, model), None, failed=True)
        files = {f"{name}.csv": csv_text(shared_table(findings.audits, name)).encode() for name in TABLES}
        tracker.log_files(tracker.run(), files | {"report.html": (out / "report.html").read_bytes()})
        tracker.close_study(failed=bool(record.failed))
        tracker.delete_others()


def _log_trial(
    tracker: Tracker, findings: Findings, model: ModelRecord, values: Values, seconds: float | None
) -> str:
    run = _trial_run(tracker, model, seconds or 0)
    tracker.log_curves(run, model.history)
    tracker.log_results(run, values[model.method, str(model.seed)], in_detail=False)
    if model.curves_by:
        tracker.set_tags(run, {"curves_by": model.curves_by})
    if findings.record.study.tracking.models:
        tracker.log_model(run, tracker.out / "models" / model.path)
    tracker.close(run, seconds)
    return run


def _trial_run(tracker: Tracker, model: ModelRecord, age: float = 0) -> str:
    return tracker.run([model.method, model.title], model.settings, age)


def method_settings(models: Iterable[ModelRecord]) -> dict[str, dict[str, Any]]:
    """What a method's models share. Folds may differ in what their searches picked."""
    by_method: dict[str, list[dict[str, Any]]] = {}
    for model in models:
        own = {name: value for name, value in model.settings.items() if name not in ("seed", "key")}
        by_method.setdefault(model.method, []).append(own)
    return {method: shared(each) for method, each in by_method.items()}


def _about(findings: Findings, method: str, trials: Sequence[str]) -> dict[str, str]:
    record = findings.record
    picks = record.selection["name"][record.selection["picked"]]
    times = int((picks == method).sum())
    return {
        "verdict": findings.audits[0].verdict_of(method) or "none",
        "picked": {len(picks): "yes", 0: "no"}.get(times, f"in {times} of {len(picks)} folds"),
        "models": f"models/{method}" if trials else "none",
        "model": f"runs:/{trials[0]}/model" if trials and record.study.tracking.models else "not logged",
    }


def _values(audits: Sequence[Audit]) -> Values:
    """Per method and seed. The few names without a `/` are the ones to rank by."""
    values: dict[tuple[str, str], dict[str, float]] = {}

    def add(table: pd.DataFrame, column: str, path: Sequence[str], name: str = "") -> None:
        for row in table.to_dict("records"):
            stem = name or metric_name(*(row[key] for key in path)) + ("_gap" if column == "gap" else "")
            bounds = {stem: row[column], f"{stem}_low": row["low"], f"{stem}_high": row["high"]}
            values.setdefault((row["method"], row["seed"]), {}).update(bounds)

    for audit in audits:
        metrics, gaps = audit.shared.metrics, audit.shared.gaps
        whole = metrics["attribute"] == ALL
        add(metrics[whole & metrics["metric"].isin(LOGGED)], "estimate", ["split", "label", "metric"])
        by_group = metrics[~whole & metrics["metric"].isin(LOGGED_BY_GROUP)]
        add(by_group, "estimate", ["split", "label", "attribute", "group", "metric"])
        add(gaps[gaps["metric"].isin(LOGGED)], "gap", ["split", "label", "attribute", "metric"])
    add(audits[0].primary_gaps(), "gap", (), "primary_gap")
    add(audits[0].overall_auroc(), "estimate", (), "auroc")
    return values
