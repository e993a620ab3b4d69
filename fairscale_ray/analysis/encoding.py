"""How well groups can be read: from each model's frozen features, and by networks trained to do it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairscale_ray.auditing.auroc import class_aurocs
from fairscale_ray.auditing.settings import AuditSettings

COLUMNS = ["method", "split", "attribute", "group"]


@dataclass(frozen=True)
class Guesses:
    """What several methods make of one attribute, on the same rows."""

    split: str
    attribute: str
    groups: Sequence[str]
    rows: pd.DataFrame
    by_method: Mapping[str, list[np.ndarray]]
    """Per seed, (rows, groups) of probabilities."""


def reading_table(guesses: Iterable[Guesses], settings: AuditSettings) -> pd.DataFrame:
    """One-vs-rest AUROC per group, with paired changes from the first method."""
    parts = [_aurocs(each, settings) for each in guesses if each.attribute in each.rows]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
    return table[[*COLUMNS, *(column for column in table if column not in COLUMNS)]]


def _aurocs(guesses: Guesses, settings: AuditSettings) -> pd.DataFrame:
    codes = pd.Index(guesses.groups).get_indexer(guesses.rows[guesses.attribute])[:, None]
    # A group that this cohort lacks would leave the macro average undefined.
    present = [index for index in range(len(guesses.groups)) if (codes == index).any()] or [0]
    truth = np.where(codes < 0, np.nan, codes == present)
    scores = {method: [each[:, present] for each in seeds] for method, seeds in guesses.by_method.items()}
    names = [guesses.groups[index] for index in present]
    found = class_aurocs(truth, scores, guesses.rows["patient"], names, settings.resamples, settings.seed)
    return found.rename(columns={"label": "group"}).assign(attribute=guesses.attribute, split=guesses.split)
