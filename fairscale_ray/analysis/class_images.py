"""Kwasniewska and Szankin's mean, deviation, difference and eigen-images, per label and per group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairscale_ray.analysis.pictures import Pictures
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.groups import group_order
from fairscale_ray.common.lottery import lottery
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough
from fairscale_ray.study.inspecting import InspectSettings

MOST_EIGEN_IMAGES = 4


@dataclass(frozen=True)
class ClassImages:
    """Of one image per patient; for volumes, of the middle axial slice. Grey levels run from 0 to 255."""

    name: str
    patients: int
    mean: np.ndarray
    deviation: np.ndarray
    difference: np.ndarray | None
    """This class's mean minus that of the images outside it."""
    eigen_images: np.ndarray
    explained: np.ndarray
    """Each eigen-image's share of the variance."""
    components_needed: int
    """How many eigen-images it takes to reach `explained_variance`."""


def class_images(
    cohort: Cohort, split: np.ndarray, opener: Pictures, settings: InspectSettings
) -> list[ClassImages]:
    """From the training split. Classes with too few readable patients are left out."""
    rows = cohort.rows[(split == "train") & cohort.has_file]
    # One order for all classes, so that they share most of the images that have to be decoded.
    rows = rows.iloc[np.argsort(lottery(rows["image"], settings.seed, "class images"))]
    classes = {
        name: [rows[part].drop_duplicates("patient").index[: settings.images_per_class] for part in parts]
        for name, *parts in _classes(cohort, rows)
    }
    classes = {name: parts for name, parts in classes.items() if enough(len(parts[0]))}
    wanted = rows.loc[sorted({row for parts in classes.values() for part in parts for row in part})]
    pictures = opener.of(wanted)
    summaries = []
    for name, parts in classes.items():
        inside, outside = (np.array([pictures[row] for row in part if row in pictures]) for part in parts)
        if enough(len(inside)):
            summaries.append(summarise(name, inside, outside, settings.explained_variance))
    return summaries


def summarise(name: str, inside: np.ndarray, outside: np.ndarray, explained_variance: float) -> ClassImages:
    flat = inside.reshape(len(inside), -1).astype(np.float32)
    standard = (flat - flat.mean(axis=1, keepdims=True)) / np.maximum(flat.std(axis=1, keepdims=True), 1e-6)
    standard -= standard.mean(axis=0)
    variances, mixtures = np.linalg.eigh(standard @ standard.T)  # far fewer images than pixels
    shares = variances[::-1].clip(0) / max(variances.clip(0).sum(), 1e-12)
    needed = min(int(np.searchsorted(shares.cumsum(), explained_variance)) + 1, len(inside) - 1)
    shown = min(needed, MOST_EIGEN_IMAGES, len(inside) // FEWEST_PATIENTS)  # more would show individuals
    eigen = mixtures[:, ::-1][:, :shown].T @ standard
    eigen /= np.maximum(np.linalg.norm(eigen, axis=1, keepdims=True), 1e-12)
    mean = inside.mean(axis=0)
    difference = mean - outside.mean(axis=0) if enough(len(outside)) else None
    eigen = eigen.reshape(shown, *mean.shape)
    return ClassImages(name, len(inside), mean, inside.std(axis=0), difference, eigen, shares[:shown], needed)


def _classes(cohort: Cohort, rows: pd.DataFrame) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    for label in cohort.labels:
        yield label, rows[label] == 1, rows[label] == 0
    for attribute in cohort.attributes:
        groups = rows[attribute]
        for group in group_order(groups):
            yield f"{attribute}: {group}", groups == group, groups.notna() & (groups != group)
