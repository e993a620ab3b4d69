"""Loss weights and bias measures on the labels, after Kwasniewska and Szankin.

Groups are integer codes, −1 where missing. Labels are 0, 1 or NaN (unknown). `counts` says how much each row
counts; by default 1.
"""

import numpy as np


def reweighing(groups: np.ndarray, labels: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Kamiran and Calders' FT weights, n_g·n_y / (N·n_gy), which make group and label independent.

    A row with no group or no label weighs 1 and is not counted.
    """
    groups, labels = np.asarray(groups), np.asarray(labels, float)
    counts = np.ones(len(labels)) if counts is None else counts
    known = (groups >= 0) & ~np.isnan(labels) & (counts > 0)
    weights = np.ones(len(labels))
    if known.any():
        group, label = groups[known].astype(int), labels[known].astype(int)
        cells = np.bincount(2 * group + label, counts[known], 2 * group.max() + 2).reshape(-1, 2)
        weights[known] = cells.sum(1)[group] * cells.sum(0)[label] / (cells.sum() * cells[group, label])
    return weights


def class_weights(labels: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """GS weights, max(1, ln(N / 2n_y)). They exceed 1 only for a class rarer than 18.4%."""
    labels = np.asarray(labels, float)
    counts = np.ones(len(labels)) if counts is None else counts
    known = ~np.isnan(labels) & (counts > 0)
    label, weights = labels[known].astype(int), np.ones(len(labels))
    classes = np.bincount(label, counts[known])
    weights[known] = np.maximum(1, np.log(classes.sum() / (2 * classes[label])))
    return weights


def parity_difference(
    groups: np.ndarray, labels: np.ndarray, group: int, reference: int, weights: np.ndarray | None = None
) -> float:
    """P(label | group) − P(label | reference)."""
    return _rate(groups == group, labels, weights) - _rate(groups == reference, labels, weights)


def disparate_impact(
    groups: np.ndarray, labels: np.ndarray, group: int, reference: int, weights: np.ndarray | None = None
) -> float:
    """P(label | group) / P(label | reference); NaN if the reference has no positives."""
    base = _rate(groups == reference, labels, weights)
    return _rate(groups == group, labels, weights) / base if base else np.nan


def _rate(members: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> float:
    known = members & ~np.isnan(labels)
    if not known.any():
        return np.nan
    return float(np.average(labels[known], weights=None if weights is None else weights[known]))
