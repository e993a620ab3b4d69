"""Every analysis of a cohort that needs no training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairscale_ray.cohort.manifest import Cohort, by_split
from fairscale_ray.cohort.settings import DataSettings
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.ownership import INSPECTION_TABLES
from fairscale_ray.shortcuts import composition
from fairscale_ray.shortcuts.class_images import ClassImages, class_images
from fairscale_ray.shortcuts.dependence import dependence_tests
from fairscale_ray.shortcuts.settings import InspectSettings
from fairscale_ray.storage import Place
from fairscale_ray.tables import write_csv


@dataclass(frozen=True)
class Inspection:
    cohort: pd.DataFrame
    """Images and patients by fold, split and group."""
    flow: pd.DataFrame
    prevalence: pd.DataFrame
    age_by_label: pd.DataFrame
    label_bias: pd.DataFrame
    dependence: pd.DataFrame
    small_groups: pd.DataFrame
    class_images: list[ClassImages]
    view: Preprocessing
    settings: InspectSettings

    def write_tables(self, folder: Place) -> None:
        for file in INSPECTION_TABLES:
            write_csv(getattr(self, file.removesuffix(".csv")), folder / file)


def inspect_cohort(
    cohort: Cohort,
    splits: Sequence[np.ndarray],
    data: DataSettings,
    settings: InspectSettings,
    margin: float | None = None,
) -> Inspection:
    """Of several folds the first is analysed, but every tested patient counts towards a verdict."""
    split, view = splits[0], Preprocessing(shape=data.shape, equalize=data.equalize)
    counts = composition.prevalence(cohort, split)
    ever_tested = np.where((np.array(splits) == "test").any(axis=0), "test", split)
    tested = counts if len(splits) == 1 else composition.prevalence(cohort, ever_tested)
    return Inspection(
        cohort=by_split(cohort, splits),
        flow=cohort.flow,
        prevalence=counts,
        age_by_label=composition.age_by_label(cohort, split),
        label_bias=composition.label_bias(cohort, split),
        dependence=dependence_tests(cohort, split, settings),
        small_groups=composition.small_groups(tested, margin),
        class_images=class_images(cohort, split, view, settings),
        view=view,
        settings=settings,
    )
