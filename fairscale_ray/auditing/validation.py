"""Measures on validation rows, which pick epochs, settings and arms. Test rows never come here."""

from collections.abc import Iterator

import numpy as np

from fairscale_ray.common.rows import Rows
from fairscale_ray.common.small_cells import enough


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of the others that lie below it. A tie counts half."""
    others = np.sort(others)
    return (np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")) / (
        2 * len(others)
    )


def auroc(labels: np.ndarray, scores: np.ndarray) -> float:
    negatives, positives = scores[labels == 0], scores[labels == 1]
    if not (len(negatives) and len(positives)):
        return np.nan
    return _share_below(positives, negatives).mean()


def scarcer_class(rows: Rows) -> np.ndarray:
    """Per label, how many patients have a positive image or how many a negative one, whichever is fewer."""
    return np.array(
        [min(rows.count_patients(label == 0), rows.count_patients(label == 1)) for label in rows.labels.T]
    )


def each_group(rows: Rows, attribute: str) -> Iterator[np.ndarray]:
    return (np.flatnonzero(members) for members in rows.membership(attribute).T)


def _mean(values: np.ndarray, weights: np.ndarray | float = 1.0, axis: int = 0) -> np.ndarray:
    """Of the defined values; NaN if there are none."""
    weights = np.where(np.isnan(values), 0, weights)
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(values) * weights).sum(axis) / weights.sum(axis)


def _aurocs(rows: Rows, scores: np.ndarray) -> np.ndarray:
    """Per label; NaN where too few patients are positive or negative."""
    values = np.array(list(map(auroc, rows.labels.T, scores.T)))
    return np.where(enough(scarcer_class(rows)), values, np.nan)


def ranking_measures(rows: Rows, scores: np.ndarray, attribute: str) -> dict[str, float]:
    """AUROC averaged over labels: of all rows, within groups (weighted by size), and of the worst group."""
    overall, groups = _aurocs(rows, scores), list(each_group(rows, attribute))
    by_group = np.array([_aurocs(rows.take(group), scores[group]) for group in groups])
    sizes = np.array([[len(group)] for group in groups])
    measures = {
        "auroc": _mean(overall),
        "weighted-auroc": _mean(overall, np.nansum(rows.labels, 0)),
        "within-group-auroc": _mean(_mean(by_group, sizes)),
        "worst-group-auroc": np.fmin.reduce(_mean(by_group, axis=1), initial=np.nan),
    }
    return {name: float(value) for name, value in measures.items()}


def within_group_influence(rows: Rows, scores: np.ndarray, attribute: str) -> np.ndarray:
    """Each patient's part in the sampling error of the within-group AUROC (DeLong et al., summed by patient).

    Its sum of squares is the variance. The difference of two models' gives the variance of their difference.
    """
    groups = list(each_group(rows, attribute))
    sizes = np.array([len(group) * enough(scarcer_class(rows.take(group))) for group in groups])
    influence = np.zeros(len(rows))
    for group, label in zip(*np.nonzero(sizes), strict=True):
        weight = sizes[group, label] / sizes[:, label].sum() / sizes.any(0).sum()
        members, score = groups[group], scores[:, label]
        positives, negatives = (members[rows.labels[members, label] == value] for value in (1, 0))
        wins = _share_below(score[positives], score[negatives])
        losses = _share_below(score[negatives], score[positives])
        influence[positives] += weight * (wins - wins.mean()) / len(positives)
        influence[negatives] -= weight * (losses - losses.mean()) / len(negatives)
    return np.bincount(rows.patient_codes(), influence)
