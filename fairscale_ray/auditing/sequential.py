"""Bounds that hold however often one looks: Robbins's normal mixture (Howard et al., 2021)."""

import math

import numpy as np

# The bound is tightest at some ten times this many patients, and widens very slowly from there.
PATIENTS_A_UNIT = 500

_erfc = np.vectorize(math.erfc, otypes=[float])


def boundary(tail: float | np.ndarray, information: float | np.ndarray) -> np.ndarray:
    """The z that a growing mean ever exceeds with chance `tail`. `information` is in units fixed beforehand."""
    return np.sqrt(2 * (1 + 1 / information) * np.log(np.sqrt(1 + information) / (2 * tail) + 1))


def tail_at_one_look(tail: float | np.ndarray, patients: int) -> np.ndarray:
    """What a look at this many patients may spend, for all looks together to spend `tail`."""
    return _erfc(boundary(tail, patients / PATIENTS_A_UNIT) / math.sqrt(2)) / 2
