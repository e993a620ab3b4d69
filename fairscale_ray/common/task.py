"""What a network's outputs mean."""

from enum import StrEnum

import numpy as np


class Task(StrEnum):
    MULTI_LABEL = "multi-label"  # any number of the labels may hold; each has its own sigmoid
    EXCLUSIVE = "exclusive"  # the labels are classes of which exactly one holds, under a softmax


def against_the_rest(logits: np.ndarray) -> np.ndarray:
    """Exclusive classes' logits as each one's log-odds, whose sigmoid is its share of the softmax."""
    none = np.full_like(logits[..., :1], -np.inf)
    before = np.logaddexp.accumulate(np.concatenate([none, logits[..., :-1]], -1), -1)
    after = np.logaddexp.accumulate(np.concatenate([none, logits[..., :0:-1]], -1), -1)[..., ::-1]
    return logits - np.logaddexp(before, after)
