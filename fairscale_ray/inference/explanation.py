"""What saliency found, as plain arrays. Needs no torch."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, PlainSerializer

GRAD_CAM, INTEGRATED_GRADIENTS = KINDS = ("Grad-CAM", "integrated gradients")
# Of a pixel's attribution over the value that an even spread of one logit would give it.
HISTOGRAM_EDGES = np.logspace(-3, 4, 57)

# JSON has no tuples as keys, so these are stored as pairs.
Means = Annotated[
    dict[tuple[str, str, str], np.ndarray],
    PlainSerializer(lambda means: list(means.items())),
    BeforeValidator(lambda pairs: {tuple(key): mean for key, mean in pairs}),
]


class Case(NamedTuple):
    """One model on one patient's image."""

    row: int
    pixels: np.ndarray
    score: float
    maps: dict[str, np.ndarray]


@dataclass(frozen=True)
class Explanation:
    summary: pd.DataFrame
    """`model, group, map, patients, inside_mask, mask_area`: the mean share of saliency inside the mask."""
    means: Means
    """By model, group and map (or `image`). Each saliency map counts equally, by absolute value."""
    histograms: dict[str, np.ndarray]
    """Per model, how many pixels' integrated gradients fall between HISTOGRAM_EDGES."""
    scores: pd.DataFrame
    """`path, group` and each model's score for the explained output."""
    unreadable: int
