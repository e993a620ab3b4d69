"""All that a study leaves behind besides its predictions, as plain tables and arrays."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fairscale_ray.analysis.inspection import Inspection
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.inference.explanation import Explanation
from fairscale_ray.study.schema import Study


@dataclass(frozen=True)
class ModelRecord:
    """One model of an audited arm."""

    method: str
    seed: int
    title: str
    path: str
    """Below `models/`."""
    settings: dict[str, Any]
    history: list[dict[str, float]]
    curves_by: str | None
    """The attribute whose groups its history measures: the primary one when it was trained."""
    seconds: float | None = None
    """How long its training took."""


@dataclass(frozen=True)
class PredictionsRecord:
    method: str
    seed: int
    digest: str
    """Of what made them, so that a later run's are not taken for these."""


@dataclass(frozen=True)
class StudyRecord:
    study: Study
    cohort: Cohort
    external: dict[str, Cohort]
    predictions: list[PredictionsRecord]
    models: list[ModelRecord]
    """Those behind the predictions."""
    failed: list[ModelRecord]
    failures: dict[str, str]
    """The cause, by title, for each of `failed` and for any other trial that failed."""
    acted_on: pd.DataFrame
    """`method, part, attributes, labels` for each part of an arm that uses groups."""
    needed_groups: dict[str, tuple[str, ...]]
    """For each attribute that some model must be told, the groups that it knows."""
    selection: pd.DataFrame
    searches: list[pd.DataFrame]
    probes: pd.DataFrame
    attribute_networks: pd.DataFrame
    explanation: Explanation | None
    inspection: Inspection | None
    tradeoff: pd.DataFrame = field(default_factory=pd.DataFrame)
    repairs: pd.DataFrame = field(default_factory=pd.DataFrame)
    """`method, seed, fold, label, attribute, applied, reason, ranking_differs`: what each repair found."""
