"""What a study puts in MLflow. Only settings and aggregate figures go in: no patient id and no path."""

import traceback
from collections.abc import Mapping, Sequence

import pandas as pd

from fairscale_ray.auditing.metrics import ALL, MEAN
from fairscale_ray.auditing.result import Audit
from fairscale_ray.errors import RunError
from fairscale_ray.report.export import TABLES, shared_table
from fairscale_ray.report.study_sweep import overall_auroc, primary_gaps
from fairscale_ray.report.tracking import Tracker, metric_name
from fairscale_ray.storage import Place
from fairscale_ray.sweep.plan import Entry
from fairscale_ray.sweep.results import Result, model_folder
from fairscale_ray.tables import csv_text
from fairscale_ray.training.loop import History

LOGGED = ["auroc", "tpr", "fpr", "precision", "error_rate", "bce", "ece"]
LOGGED_BY_GROUP = ["auroc", "tpr", "fpr"]


class StudyLog:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.live = tracker, True

    def _trial(self, entry: Entry) -> str:
        return self.tracker.run([entry.arm.name, entry.title], entry.finish.description())

    def follow(self, entry: Entry, history: History) -> None:
        """Curves during training. A store that is down is left alone until the end."""
        try:
            if self.live and entry.arm.audited:
                with self.tracker.session():
                    self.tracker.log_curves(self._trial(entry), history)
        except RunError:
            traceback.print_exc()
            self.live = False

    def complete(
        self,
        results: Sequence[Result],
        failed: Sequence[Entry],
        audits: Sequence[Audit],
        report: Place,
        models: bool,
    ) -> None:
        tracker = self.tracker
        with tracker.session():
            values = _values(audits)
            for result in results:
                for entry in result.entries:
                    run = self._trial(entry)
                    tracker.log_curves(run, entry.finish.trial.history_file.read_json())
                    tracker.log_results(run, values[result.name, str(result.seed)])
                    if models:
                        tracker.log_model(run, model_folder(entry, tracker.out))
                    tracker.close(run)
            for entry in failed:
                tracker.close(self._trial(entry), failed=True)
            for name in dict.fromkeys(
                entry.arm.name for entry in (*(each.entries[0] for each in results), *failed)
            ):
                tracker.log_results(tracker.run([name]), values.get((name, MEAN), {}))
                tracker.close(tracker.run([name]), failed=(name, MEAN) not in values)
            files = {f"{name}.csv": csv_text(shared_table(audits, name)).encode() for name in TABLES}
            tracker.log_files(tracker.run(), files | {report.name: report.read_bytes()})
            tracker.close(tracker.run(), failed=bool(failed))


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
    add(primary_gaps(audits[0]), "gap", (), "primary_gap")
    add(overall_auroc(audits[0]), "estimate", (), "auroc")
    return values
