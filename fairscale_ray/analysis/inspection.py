"""What the analyses of a cohort found."""

from dataclasses import dataclass

import pandas as pd

from fairscale_ray.analysis.class_images import ClassImages
from fairscale_ray.analysis.gallery import Gallery
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.study.inspecting import InspectSettings

CLASSES = ["positive_patients", "negative_patients"]  # columns of `prevalence` and `small_groups`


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
    preprocessing: Preprocessing
    gallery: Gallery
    """Each preprocessing and distortion, on a drawn image."""
    settings: InspectSettings
