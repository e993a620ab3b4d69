"""A linear probe: how well a group can be read from a network's frozen features."""

from collections.abc import Callable

import numpy as np


def fit_probe(features: np.ndarray, membership: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from features to each group's probability; NaN for a group that was not seen."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    known, seen = membership.any(1), membership.any(0)
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=10, max_iter=1000))
    if seen.sum() > 1:
        probe.fit(features[known], membership[known].argmax(1))

    def guess(others: np.ndarray) -> np.ndarray:
        probabilities = np.full((len(others), membership.shape[1]), np.nan)
        if seen.sum() > 1:
            probabilities[:, seen] = probe.predict_proba(others)
        return probabilities

    return guess
