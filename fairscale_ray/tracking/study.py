"""What a study puts in MLflow. Only settings and aggregate figures go in: no patient id and no path."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.analysis.record import ModelRecord
from fairscale_ray.auditing.metrics import ALL, BALANCED, MEAN
from fairscale_ray.auditing.result import TABLES, Audit, shared_table
from fairscale_ray.common.storage import Location
from fairscale_ray.tracking.entries import MethodEntry, TrialEntry, metric_name

LOGGED = ["auroc", "tpr", "fpr", "precision", "error_rate", "bce", "ece", BALANCED]
LOGGED_BY_GROUP = ["auroc", "tpr", "fpr", BALANCED]
Values = Mapping[tuple[str, str], dict[str, float]]


def method_entries(findings: Findings, out: Location) -> list[MethodEntry]:
    record, values = findings.record, _values(findings.audits)
    trials: dict[str, list[TrialEntry]] = {}
    for model in record.models:
        entry = TrialEntry(
            title=model.title,
            settings=model.settings,
            history=model.history,
            results=values[model.method, str(model.seed)],
            curves_by=model.curves_by,
            seconds=model.seconds,
            model=out / "models" / model.path if record.study.tracking.models else None,
        )
        trials.setdefault(model.method, []).append(entry)
    for model in record.failed:
        trials.setdefault(model.method, []).append(TrialEntry(model.title, model.settings, [], failed=True))
    settings = method_settings([*record.models, *record.failed])
    return [
        MethodEntry(method, settings[method], own, values.get((method, MEAN), {}), _about(findings, method))
        for method, own in trials.items()
    ]


def study_tables(findings: Findings) -> dict[str, pd.DataFrame]:
    return {name: shared_table(findings.audits, name) for name in TABLES}


def method_settings(models: Iterable[ModelRecord]) -> dict[str, dict[str, Any]]:
    """What a method's models share. Folds may differ in what their searches picked."""
    by_method: dict[str, list[dict[str, Any]]] = {}
    for model in models:
        own = {name: value for name, value in model.settings.items() if name not in ("seed", "key")}
        by_method.setdefault(model.method, []).append(own)
    return {method: _shared(each) for method, each in by_method.items()}


def _shared(trees: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What all of these nested settings agree on."""
    common = {}
    for key in (key for key in trees[0] if all(key in tree for tree in trees)):
        values = [tree[key] for tree in trees]
        if values.count(values[0]) == len(values):
            common[key] = values[0]
        elif all(isinstance(value, Mapping) for value in values):
            common[key] = _shared(values)
    return common


def _about(findings: Findings, method: str) -> dict[str, str]:
    record = findings.record
    picks = record.selection["name"][record.selection["picked"]]
    times = int((picks == method).sum())
    return {
        "verdict": findings.audits[0].verdict_of(method) or "none",
        "picked": {len(picks): "yes", 0: "no"}.get(times, f"in {times} of {len(picks)} folds"),
        "models": f"models/{method}" if any(model.method == method for model in record.models) else "none",
    }


def _values(audits: Sequence[Audit]) -> Values:
    """Per method and seed. The few names without a `/` are the ones to rank by."""
    values: dict[tuple[str, str], dict[str, float]] = {}

    def add(table: pd.DataFrame, column: str, path: Sequence[str], name: str = "") -> None:
        columns = (table[key].tolist() for key in ("method", "seed", column, "low", "high", *path))
        for method, seed, value, low, high, *parts in zip(*columns, strict=True):
            stem = name or metric_name(*parts) + ("_gap" if column == "gap" else "")
            bounds = {stem: value, f"{stem}_low": low, f"{stem}_high": high}
            values.setdefault((method, seed), {}).update(bounds)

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
