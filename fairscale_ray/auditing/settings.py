"""The `audit:` section of a study file."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.settings import Settings

JudgedMetric = Literal[
    "auroc", "auprc", "tpr", "fpr", "precision", "error_rate", "selection_rate", "underdiagnosis", "brier"
]


class Primary(Settings):
    """The one claim that a study sets out to test. Every other comparison is exploratory."""

    label: str | None = None
    """The label of the primary claim; by default the first."""
    attribute: str | None = None
    """The attribute of the primary claim; by default the first."""
    metric: JudgedMetric = "tpr"
    """The metric whose gap the primary claim is about."""

    def among(self, labels: Sequence[str], attributes: Sequence[str]) -> "Claim":
        """With the defaults filled in."""
        return Claim(self.label or labels[0], attribute_name(self.attribute or attributes[0]), self.metric)


class Claim(NamedTuple):
    label: str
    attribute: str
    metric: str


class AuditSettings(Settings):
    resamples: int = Field(1000, ge=100, le=10_000)
    """How many times patients are resampled."""
    margin: float | None = Field(None, gt=0, lt=1)
    """The largest acceptable gap between groups, such as 0.1. Without it there is no verdict."""
    verdict_metrics: tuple[JudgedMetric, ...] = Field(("tpr", "fpr", "auroc"), min_length=1)
    """The metrics whose gaps make up the overall verdict."""
    adjust_for: tuple[str, ...] = ()
    """Columns, such as `age` or `view`, to standardise groups by. Their gaps appear beside the raw ones."""
    primary: Primary = Primary()
    """The label, attribute and metric of the claim that is corrected across methods."""
    reference: str | None = None
    """The method that the others are compared with; by default the first."""
    seed: int = Field(0, ge=0)
    """The seed of the resampling."""
