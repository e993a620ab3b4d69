"""Direct standardisation: every group is given the cohort's case mix, positives and negatives apart."""

import numpy as np

from fairscale_ray.auditing.population import Grouping
from fairscale_ray.common.small_cells import enough

LEAST_OVERLAP = 0.5  # of the two largest groups' rows, in strata that they share
LEAST_KEPT = 0.95  # of those strata's rows, once smaller groups have narrowed them
_RIDGE = 0.1  # keeps a few rows from being stretched to a mean that lies outside them
_NEWTON_STEPS = 12


def standard_weights(grouping: Grouping, truth: np.ndarray) -> np.ndarray:
    """A weight per row. It is 0 in groups that cannot be standardised, and in strata that the rest do not share."""
    weight, mix = np.zeros(len(truth)), grouping.case_mix
    if mix is None:
        return weight
    for rows in (truth == 0, truth == 1):
        counts = np.zeros((len(grouping.names), mix.stratum.max() + 1))
        np.add.at(counts, (grouping.group[rows], mix.stratum[rows]), 1)
        counts *= _comparable(counts, enough(grouping.membership.count(rows).patients) & grouping.is_compared)
        rows = rows & (counts[grouping.group, mix.stratum] > 0)
        if rows.any():
            group, stratum = grouping.group[rows], mix.stratum[rows]
            cell = np.unique(stratum * len(counts) + group, return_inverse=True)[1]
            expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
            weight[rows] = expected[group, stratum] * _shares_of_cell(cell, stratum, mix.measures[:, rows])
    return weight


def _comparable(counts: np.ndarray, large: np.ndarray) -> np.ndarray:
    """[group, stratum]. A smaller group joins only if it leaves the larger ones nearly all that they share."""
    by_size = [group for group in np.argsort(-counts.sum(1), kind="stable") if large[group]]
    joined = np.isin(np.arange(len(counts)), by_size[:2])
    shared = (counts[joined] > 0).all(0)
    rows = counts[joined].sum(0)
    overlap = rows[shared].sum()
    if len(by_size) < 2 or overlap < LEAST_OVERLAP * rows.sum():
        return np.zeros(counts.shape, bool)
    for group in by_size[2:]:
        narrower = shared & (counts[group] > 0)
        if rows[narrower].sum() >= LEAST_KEPT * overlap:
            shared, joined[group] = narrower, True
    return np.outer(joined, shared)


def _shares_of_cell(cell: np.ndarray, stratum: np.ndarray, measures: np.ndarray) -> np.ndarray:
    """Each row's share of its group's weight in its stratum, tilted so that the group has the stratum's mean age.

    A band alone leaves confounding, since one group's 70-year-olds may all be 79. This is entropy balancing.
    """
    size = np.bincount(cell)
    in_stratum = np.bincount(stratum)[stratum]
    offsets = [values - np.bincount(stratum, values)[stratum] / in_stratum for values in measures]
    scaled = [
        each / (np.sqrt(np.bincount(stratum, each**2)[stratum] / in_stratum) + 1e-9) for each in offsets
    ]
    share, tilts = 1 / size[cell], np.zeros((len(measures), len(size)))
    for _ in range(_NEWTON_STEPS):
        for tilt, values in zip(tilts, scaled, strict=True):
            mean = np.bincount(cell, share * values)
            variance = np.bincount(cell, share * values**2) - mean**2
            step = np.clip(-(mean + _RIDGE * tilt / size) / (variance + _RIDGE / size), -0.5, 0.5)
            tilt += step
            share = share * np.exp(step[cell] * values)
            share /= np.bincount(cell, share)[cell]
    return share
