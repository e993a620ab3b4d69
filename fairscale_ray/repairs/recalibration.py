"""Platt scaling by group: a slope and an intercept on each label's logit."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit

from fairscale_ray.auditing.validation import scarcer_class
from fairscale_ray.common.rows import EVERYONE, Rows
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.small_cells import enough

Line = tuple[float, float]
UNCHANGED: Line = (1.0, 0.0)
LEAST_SCORE = 1e-15
LEAST_SLOPE = 0.01  # a group's ranking is never reversed or erased


def fit_calibration(rows: Rows, scores: np.ndarray, attributes: Sequence[str]) -> dict[str, list[Line]]:
    """Per group and label. A group with too few patients gets everyone's line."""

    def lines(members: np.ndarray, otherwise: Sequence[Line]) -> list[Line]:
        own = rows.take(members)
        columns = zip(own.labels.T, scores[members].T, enough(scarcer_class(own)), otherwise, strict=True)
        return [_fit_line(label, score) if large else line for label, score, large, line in columns]

    shared = lines(np.ones(len(rows), bool), [UNCHANGED] * scores.shape[1])
    cells = rows.by_cell(attributes)
    own = side_by_side(lambda members: lines(members, shared), cells.values())
    return {EVERYONE: shared} | dict(zip(cells, own, strict=True))


def calibrated(
    scores: np.ndarray, groups: np.ndarray | pd.Categorical, calibration: Mapping[str, Sequence[Line]]
) -> np.ndarray:
    """`groups` names each row's group. One that is unknown or not stated gets everyone's line."""
    if not calibration:
        return scores
    lines = lines_for(groups, calibration)
    return expit(lines[..., 0] * _logits(scores) + lines[..., 1])


def lines_for(groups: np.ndarray | pd.Categorical, calibration: Mapping[str, Sequence[Line]]) -> np.ndarray:
    """(rows, labels, 2)."""
    lines = np.tile(calibration[EVERYONE], (len(groups), 1, 1))
    for name, own in calibration.items():
        lines[groups == name] = own
    return lines


def _fit_line(labels: np.ndarray, scores: np.ndarray) -> Line:
    known = ~np.isnan(labels)
    positive, inputs = labels[known] == 1, np.column_stack([_logits(scores[known]), np.ones(known.sum())])
    # Platt's softened targets keep the slope finite where the classes do not overlap.
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ line
        return (np.logaddexp(0, logits) - targets * logits).sum(), (expit(logits) - targets) @ inputs

    bounds = [(LEAST_SLOPE, None), (None, None)]
    slope, intercept = minimize(loss_and_gradient, UNCHANGED, jac=True, bounds=bounds).x
    return float(slope), float(intercept)


def _logits(scores: np.ndarray) -> np.ndarray:
    return logit(np.clip(scores, LEAST_SCORE, 1 - LEAST_SCORE))
