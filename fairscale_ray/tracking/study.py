"""What a study puts in MLflow. Only settings and aggregate figures go in: no patient id and no path."""

import traceback
from collections.abc import Mapping, Sequence

import pandas as pd

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.analysis.record import ModelRecord
from fairscale_ray.auditing.metrics import ALL, MEAN
from fairscale_ray.auditing.result import TABLES, Audit, shared_table
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.tables import csv_text
from fairscale_ray.tracking.store import Tracker, metric_name

LOGGED = ["auroc", "tpr", "fpr", "precision", "error_rate", "bce", "ece"]
LOGGED_BY_GROUP = ["auroc", "tpr", "fpr"]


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


def log_findings(findings: Findings, tracker: Tracker) -> None:
    record, out = findings.record, tracker.out
    with tracker.session():
        values = _values(findings.audits)
        for model in record.models:
            run = _trial_run(tracker, model)
            tracker.log_curves(run, model.history)
            tracker.log_results(run, values[model.method, str(model.seed)])
            if model.curves_by:
                tracker.client.set_tag(run, "curves_by", model.curves_by)
            if record.study.tracking.models:
                tracker.log_model(run, out / "models" / model.path)
            tracker.close(run)
        for model in record.failed:
            tracker.close(_trial_run(tracker, model), failed=True)
        for method in dict.fromkeys(model.method for model in (*record.models, *record.failed)):
            tracker.log_results(tracker.run([method]), values.get((method, MEAN), {}))
            tracker.close(tracker.run([method]), failed=(method, MEAN) not in values)
        files = {f"{name}.csv": csv_text(shared_table(findings.audits, name)).encode() for name in TABLES}
        tracker.log_files(tracker.run(), files | {"report.html": (out / "report.html").read_bytes()})
        tracker.close(tracker.run(), failed=bool(record.failed))
        tracker.delete_others()


def _trial_run(tracker: Tracker, model: ModelRecord) -> str:
    return tracker.run([model.method, model.title], model.settings)


def _values(audits: Sequence[Audit]) -> Mapping[tuple[str, str], dict[str, float]]:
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
