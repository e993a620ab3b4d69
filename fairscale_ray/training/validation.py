"""Measures on validation rows, which pick epochs, settings and arms. Test rows never come here."""

import numpy as np

from fairscale_ray.rows import Rows


def auroc(labels: np.ndarray, scores: np.ndarray) -> float:
    negatives, positives = np.sort(scores[labels == 0]), scores[labels == 1]
    if not (len(negatives) and len(positives)):
        return np.nan
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return beaten.mean() / (2 * len(negatives))


def _mean(values: np.ndarray, weights: np.ndarray | float = 1.0, axis: int = 0) -> np.ndarray:
    """Of the defined values; NaN if there are none."""
    weights = np.where(np.isnan(values), 0, weights)
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(values) * weights).sum(axis) / weights.sum(axis)


def ranking_measures(rows: Rows, scores: np.ndarray, attribute: str) -> dict[str, float]:
    """AUROC averaged over labels: of all rows, within groups (weighted by size), and of the worst group."""

    def per_label(which: np.ndarray | slice) -> np.ndarray:
        return np.array(list(map(auroc, rows.labels[which].T, scores[which].T)))

    members = rows.membership(attribute).T > 0
    overall = per_label(slice(None))
    by_group = np.array([per_label(member) for member in members]).reshape(len(members), len(overall))
    measures = {
        "auroc": _mean(overall),
        "weighted-auroc": _mean(overall, np.nansum(rows.labels, 0)),
        "within-group-auroc": _mean(_mean(by_group, members.sum(1, keepdims=True))),
        "worst-group-auroc": np.fmin.reduce(_mean(by_group, axis=1), initial=np.nan),
    }
    return {name: float(value) for name, value in measures.items()}
