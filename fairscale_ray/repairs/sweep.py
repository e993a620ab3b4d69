"""The gaps that one threshold for everyone leaves, wherever it is put."""

import numpy as np
import pandas as pd

from fairscale_ray.auditing.gaps import in_gap, width
from fairscale_ray.auditing.population import Grouping, Population
from fairscale_ray.common.small_cells import enough

OVERALL_TPRS = np.arange(0.05, 1, 0.05)


@np.errstate(divide="ignore", invalid="ignore")
def threshold_sweep(
    population: Population, scores: np.ndarray, fitting: tuple[np.ndarray, np.ndarray]
) -> pd.DataFrame:
    """Measured on `population`, at thresholds spread over the positives in `fitting`: others' truth and scores."""
    frames = []
    for at, label in enumerate(population.labels):
        other_truth, other_scores = (each[:, at] for each in fitting)
        cases = other_scores[(other_truth == 1) & ~np.isnan(other_scores)]
        thresholds = np.unique(np.quantile(cases, 1 - OVERALL_TPRS, method="lower")) if len(cases) else cases
        truth = population.truth[:, at]
        # How many of the thresholds each row reaches. With no score it is the wrong call at all of them.
        reached = np.searchsorted(thresholds, scores[:, at], side="right")
        reached[np.isnan(scores[:, at]) & (truth == 1)] = 0
        whole, *attributes = (by for by in population.groupings if not by.derived)
        classes = {"tpr": truth == 1, "fpr": truth == 0}
        overall = {name: _rates(whole, rows, reached, len(thresholds))[0] for name, rows in classes.items()}
        for by in attributes:
            gaps = {
                f"{name}_gap": _gap(_rates(by, rows, reached, len(thresholds)), by)
                for name, rows in classes.items()
            }
            frames.append(
                pd.DataFrame(
                    {"label": label, "attribute": by.attribute, "threshold": thresholds, **overall, **gaps}
                )
            )
    return pd.concat(frames, ignore_index=True)


def _rates(by: Grouping, rows: np.ndarray, reached: np.ndarray, thresholds: int) -> np.ndarray:
    """[group, threshold]; NaN for a group of too few patients."""
    counts = np.zeros((len(by.names), thresholds + 1))
    np.add.at(counts, (by.group[rows], reached[rows]), 1)
    rates = 1 - counts.cumsum(1)[:, :-1] / counts.sum(1, keepdims=True)
    return np.where(enough(by.membership.count(rows).patients)[:, None], rates, np.nan)


def _gap(rates: np.ndarray, by: Grouping) -> np.ndarray:
    compared = rates[by.is_compared].T
    return width(np.where(in_gap(~np.isnan(compared), by.reference), compared, np.nan), by.reference)
