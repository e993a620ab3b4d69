"""Training rows as stand-ins for held-out ones, where a network cannot be cross-fitted and validation is small.

A network ranks its own training rows too well, but within one class it keeps much of how it orders the groups.
"""

import numpy as np
import pandas as pd

from fairscale_ray.common.rows import Rows

ENOUGH_PATIENTS = 2000  # from here validation speaks alone, since stand-ins understate a gap


def rows_to_borrow(train: Rows, validation: Rows) -> np.ndarray:
    """Those of as many training patients as validation lacks."""
    patients = pd.factorize(train.patient_codes())[0]
    place = np.random.default_rng(1).permutation(patients.max() + 1)[patients]
    return np.flatnonzero(place < ENOUGH_PATIENTS - validation.count_patients())


def on_validation_scale(
    labels: np.ndarray, logits: np.ndarray, validation_labels: np.ndarray, validation_logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Labels and logits, each (rows, labels). A row gets the validation logit of its own rank within its class.

    Its label becomes unknown if validation has no two rows of that class.
    """
    usable, mapped = np.full_like(labels, np.nan), logits.copy()
    for label in range(labels.shape[1]):
        for value in (0, 1):
            rows = labels[:, label] == value
            held = validation_logits[validation_labels[:, label] == value, label]
            if len(held) > 1 and rows.any():
                ranks = (pd.Series(logits[rows, label]).rank().to_numpy() - 0.5) / rows.sum()
                usable[rows, label], mapped[rows, label] = value, np.quantile(held, ranks)
    return usable, mapped
