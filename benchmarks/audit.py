"""The audit beside a scikit-learn loop and Fairlearn: python -m benchmarks audit"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame
from scipy.special import expit
from sklearn import metrics as sk

from benchmarks.shell import time_command
from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings

RESAMPLES, THRESHOLD = 1000, 0.3
SHARES = {"sex": (0.53, 0.47), "band": (0.14, 0.31, 0.39, 0.16), "race": (0.76, 0.20, 0.04)}


def _ece(label: np.ndarray, score: np.ndarray) -> float:
    bins = np.searchsorted(np.unique(np.quantile(score, np.linspace(0, 1, 11)))[1:-1], score)
    return np.abs(np.bincount(bins, score - label)).sum() / len(label)


PEER_METRICS = {
    "auroc": sk.roc_auc_score,
    "auprc": sk.average_precision_score,
    "bce": sk.log_loss,
    "brier": sk.brier_score_loss,
    "ece": _ece,
    "error_rate": lambda label, score: sk.zero_one_loss(label, score >= THRESHOLD),
    "precision": lambda label, score: sk.precision_score(label, score >= THRESHOLD),
    "tpr": lambda label, score: sk.recall_score(label, score >= THRESHOLD),
    "fpr": lambda label, score: 1 - sk.recall_score(label, score >= THRESHOLD, pos_label=0),
    "selection_rate": lambda _, score: np.mean(score >= THRESHOLD),
}


def cohort(rows: int, labels: int) -> pd.DataFrame:
    random, patients = np.random.default_rng(0), rows // 4
    patient = random.integers(patients, size=rows)
    columns = {"patient": patient}
    for name, shares in SHARES.items():
        group = random.choice(len(shares), patients, p=shares)[patient]
        columns[name] = pd.Categorical.from_codes(group, [f"{name} {index}" for index in range(len(shares))])
    for index, prevalence in enumerate(np.linspace(0.3, 0.04, labels)):
        label = columns[f"label{index}"] = (random.random(rows) < prevalence).astype(int)
        columns[f"score{index}"] = expit(1.4 * label - 1.5 + random.normal(size=rows)).round(6)
    return pd.DataFrame(columns)


def _loop(table: pd.DataFrame, labels: int) -> dict[tuple[str, str, str], float]:
    return {
        (f"label{index}", group, name): metric(
            rows[f"label{index}"].to_numpy(), rows[f"score{index}"].to_numpy()
        )
        for attribute in SHARES
        for group, rows in table.groupby(attribute)
        for index in range(labels)
        for name, metric in PEER_METRICS.items()
    }


def _fairlearn(table: pd.DataFrame, labels: int) -> dict[tuple[str, str, str], float]:
    found = {}
    for attribute in SHARES:
        for index in range(labels):
            label, score = table[f"label{index}"], table[f"score{index}"]
            groups = table[attribute].astype(str)
            frame = MetricFrame(metrics=PEER_METRICS, y_true=label, y_pred=score, sensitive_features=groups)
            found |= {(label.name, *key): value for key, value in frame.by_group.stack().items()}
    return found


def _agree(metrics: pd.DataFrame, theirs: dict[tuple[str, str, str], float]) -> bool:
    ours = metrics.set_index(["label", "group", "metric"])["estimate"].to_dict()
    return all(abs(ours[key] - value) < 1e-6 for key, value in theirs.items())


def _timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def _audit_file(table: pd.DataFrame, labels: int, folder: Path) -> tuple[float, float, pd.DataFrame]:
    table.to_csv(folder / "scores.csv", index=False)
    options = [f"--{kind}={kind}{index}" for index in range(labels) for kind in ("label", "score")]
    options += [f"--group={name}" for name in SHARES]
    options += ["--patient=patient", f"--threshold={THRESHOLD}", "--margin=0.1", f"--out={folder}"]
    return *time_command("audit", folder / "scores.csv", *options), pd.read_csv(folder / "metrics.csv")


def measure() -> list[dict]:
    """A peer's resample costs what its pass over the cohort does, so one pass is timed and scaled."""
    table, names = cohort(58_618, 10), [f"label{index}" for index in range(10)]
    model = Scored("model", None, table.filter(like="score").to_numpy(), np.array(THRESHOLD))
    arguments = (table, names, list(SHARES), [model], AuditSettings(resamples=RESAMPLES, margin=0.1))
    audit_scores(*arguments)  # compiles the kernels, or loads them
    seconds, result = _timed(audit_scores, *arguments)
    loop_seconds, by_loop = _timed(_loop, table, 10)
    fairlearn_seconds, by_fairlearn = _timed(_fairlearn, table, 10)
    scaled = f"one pass timed, × {RESAMPLES:,} resamples"
    loop, size = f"scikit-learn loop ({scaled})", "58,618 rows × 10 labels × 3 attributes"
    fairlearn = f"Fairlearn MetricFrame ({scaled})"
    rows = [
        (f"Audit statistics, {size}", loop, seconds, loop_seconds, _agree(result.metrics, by_loop)),
        (
            f"Audit statistics, {size}",
            fairlearn,
            seconds,
            fairlearn_seconds,
            _agree(result.metrics, by_fairlearn),
        ),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for count, labels in ((58_618, 10), (5_000_000, 1)):
            table = cohort(count, labels)
            seconds, peak, metrics = _audit_file(table, labels, Path(folder))
            loop_seconds, by_loop = _timed(_loop, table, labels)
            stage = (
                f"Whole audit command, {count:,} rows × {labels} labels × 3 attributes, peak {peak:.2f} GB"
            )
            rows.append((stage, loop, seconds, loop_seconds, _agree(metrics, by_loop)))
    rows = [(stage, peer, ours, theirs * RESAMPLES, agree) for stage, peer, ours, theirs, agree in rows]
    return [
        dict(zip(("stage", "peer", "ours_seconds", "peer_seconds", "agree"), row, strict=True))
        for row in rows
    ]
