"""Direct standardisation: every group is given the cohort's mix of strata, positives and negatives apart."""

import numpy as np

from fairscale_ray.auditing.metrics import FEWEST_PATIENTS, MISSING
from fairscale_ray.auditing.population import Grouping


def standard_weights(grouping: Grouping, truth: np.ndarray) -> np.ndarray:
    """A weight per row. It is 0 in small groups, and in strata where some compared group has no rows."""
    weight = np.zeros(len(truth))
    if grouping.stratum is None:
        return weight
    for rows in (truth == 0, truth == 1):
        compared = (grouping.patients(rows)[0] >= FEWEST_PATIENTS) & (np.array(grouping.names) != MISSING)
        cells = (grouping.group[rows], grouping.stratum[rows])
        counts = np.zeros((len(grouping.names), grouping.stratum.max() + 1))
        np.add.at(counts, cells, 1)
        counts *= compared[:, None] & (counts[compared] > 0).all(0)
        expected = np.outer(counts.sum(1), counts.sum(0)) / max(counts.sum(), 1)
        weight[rows] = (expected / np.maximum(counts, 1))[cells]
    return weight
