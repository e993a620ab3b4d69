"""Every analysis of a cohort that needs no training."""

import numpy as np

from fairscale_ray.analysis import composition
from fairscale_ray.analysis.class_images import class_images
from fairscale_ray.analysis.dependence import dependence_tests
from fairscale_ray.analysis.gallery import phantom_gallery
from fairscale_ray.analysis.inspection import Inspection
from fairscale_ray.analysis.pictures import Pictures
from fairscale_ray.cohort.manifest import Cohort, by_split
from fairscale_ray.study.schema import Study


def inspect_cohort(cohort: Cohort, study: Study, opener: Pictures | None = None) -> Inspection:
    """Of several folds the first is analysed, but every tested patient counts towards a verdict."""
    folds, settings, preprocessing = cohort.folds, study.inspect, study.data.preprocessing
    split = folds[0]
    counts = composition.prevalence(cohort, split)
    ever_tested = np.where((cohort.splits == "test").any(axis=1), "test", split)
    tested = counts if len(folds) == 1 else composition.prevalence(cohort, ever_tested)
    return Inspection(
        cohort=by_split(cohort),
        flow=cohort.flow,
        prevalence=counts,
        age_by_label=composition.age_by_label(cohort, split),
        label_bias=composition.label_bias(cohort, split),
        dependence=dependence_tests(cohort, split, settings),
        small_groups=composition.small_groups(tested, study.audit.margin),
        class_images=class_images(cohort, split, opener or Pictures(preprocessing), settings),
        preprocessing=preprocessing,
        gallery=phantom_gallery(preprocessing),
        settings=settings,
    )
