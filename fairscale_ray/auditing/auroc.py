"""AUROC per class with intervals over patients, for analyses that have no groups."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.metrics import ALL, MEAN
from fairscale_ray.auditing.settings import AuditSettings


def class_aurocs(
    truth: np.ndarray,
    scores: Mapping[str, np.ndarray | Sequence[np.ndarray]],
    patients: Sequence[object] | np.ndarray | pd.Series,
    classes: Sequence[str],
    resamples: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """One row per score set and class, then `macro`, with the paired change from the first set.

    `truth` is [row, class] of 0, 1 or NaN. Each set is [row, class], or a list of those with one per seed.
    The columns are `method, label, estimate, low, high, note, patients_used, change, change_low, change_high,
    finding`.
    """
    keys = [f"class {index}" for index in range(len(classes))]  # a class may be called anything
    cohort = pd.DataFrame(truth, columns=keys).assign(patient=np.asarray(patients), cohort="whole")
    models = [
        Scored(name, index, run, np.array(np.nan))
        for name, runs in scores.items()
        for index, run in enumerate(np.reshape(runs, (-1, *truth.shape)))
    ]
    audit = audit_scores(cohort, keys, ["cohort"], models, AuditSettings(resamples=resamples, seed=seed))
    levels, changes = (
        table[(table["metric"] == "auroc") & (table["attribute"] == ALL)]
        for table in (audit.metrics[audit.metrics["seed"] == MEAN], audit.comparisons)
    )
    changes = changes[["method", "label", "change", "low", "high", "finding"]].rename(
        columns={"low": "change_low", "high": "change_high"}
    )
    table = levels[["method", "label", "estimate", "low", "high", "note", "patients_used"]].merge(
        changes, how="left"
    )
    table = table.astype(dict.fromkeys(["change", "change_low", "change_high"], float))
    return table.replace({"label": dict(zip(keys, classes, strict=True))})
