"""What an audit found."""

from dataclasses import dataclass, field

import pandas as pd

from fairscale_ray.auditing.gaps import FAIL, INCONCLUSIVE, PASS
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.auditing.metrics import MEAN
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.settings import AuditSettings


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    metrics: pd.DataFrame
    gaps: pd.DataFrame
    comparisons: pd.DataFrame
    counts: pd.DataFrame
    """Images and patients by label and group."""
    verdicts: dict[str, str]
    """Each method's overall verdict, corrected for the number of its checks. Empty without a margin."""
    split: str
    settings: AuditSettings
    """With the reference, the primary claim and the verdict's metrics filled in."""
    population: Population
    models: list[Scored]
    notes: list[str] = field(default_factory=list)
    """What a reader should know about the input, such as rows that found no match."""

    @property
    def verdict(self) -> str | None:
        """The worst of the methods' verdicts; None without a margin."""
        return next((each for each in (FAIL, INCONCLUSIVE, PASS) if each in self.verdicts.values()), None)

    @property
    def methods(self) -> list[str]:
        """The reference comes first."""
        return list(dict.fromkeys(model.method for model in self.models))

    def __repr__(self) -> str:
        return (
            f"Audit(methods={self.methods}, labels={self.population.labels}, "
            f"attributes={self.population.attributes}, verdict={self.verdict!r})"
        )


def headline(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `metrics` or `gaps` that speak for each method: its mean over seeds, if it has seeds."""
    return table[table["seed"].isna() | (table["seed"] == MEAN)]
