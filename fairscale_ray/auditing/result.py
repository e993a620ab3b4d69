"""What an audit found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from fairscale_ray.auditing import sharing
from fairscale_ray.auditing.disclosure import rounding_steps
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.auditing.metrics import ALL, MACRO, MEAN
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, PASS
from fairscale_ray.common.small_cells import CountRule, Tally

TABLES = ("metrics", "gaps", "comparisons")


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    metrics: pd.DataFrame
    gaps: pd.DataFrame
    comparisons: pd.DataFrame
    counts: pd.DataFrame
    """Images and patients by label and group."""
    verdicts: dict[str, str]
    """Each method's overall verdict, corrected for the number of its checks. Empty without a margin."""
    at_chance: dict[str, list[str]]
    """Each method's labels on which it is not shown to beat chance, and so cannot pass."""
    split: str
    settings: AuditSettings
    """With the reference, the primary claim and the verdict's metrics filled in."""
    population: Population
    models: list[Scored]
    tallies: list[Tally] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """What a reader should know about the input, such as rows that found no match."""
        return list(map(str, self.tallies))

    @cached_property
    def count_rule(self) -> CountRule:
        unlabelled = self.counts["unlabelled_patients"]
        classes = self.counts[["positive_patients", "negative_patients"]]
        return CountRule.among(classes, unlabelled[unlabelled > 0], [each.patients for each in self.tallies])

    @cached_property
    def shared(self) -> sharing.Shared:
        """The tables that reports, LaTeX and MLflow are made from."""
        steps = rounding_steps(self.population)
        return sharing.Shared(
            metrics=sharing.shared_metrics(self.metrics, steps, self.counts, self.count_rule),
            gaps=sharing.shared_gaps(self.gaps, steps, self.metrics, self.settings.margin),
            comparisons=sharing.shared_comparisons(self.comparisons, steps, self.metrics, self.count_rule),
        )

    @property
    def verdict(self) -> str | None:
        """The worst of the methods' verdicts; None without a margin."""
        return next((each for each in (FAIL, INCONCLUSIVE, PASS) if each in self.verdicts.values()), None)

    @property
    def methods(self) -> list[str]:
        """The reference comes first."""
        return list(dict.fromkeys(model.method for model in self.models))

    def overall_auroc(self) -> pd.DataFrame:
        """The shared rows of AUROC over all patients and labels, per method and seed."""
        labels, table = self.population.labels, self.shared.metrics
        label = MACRO if len(labels) > 1 else labels[0]
        return table[(table["label"] == label) & (table["attribute"] == ALL) & (table["metric"] == "auroc")]

    def primary_gaps(self) -> pd.DataFrame:
        """The shared rows of the primary claim's gap, per method and seed."""
        claim, table = self.settings.primary.model_dump(), self.shared.gaps
        return table[(table[list(claim)] == claim).all(axis=1)]

    def __repr__(self) -> str:
        return (
            f"Audit(methods={self.methods}, labels={self.population.labels}, "
            f"attributes={self.population.attributes}, verdict={self.verdict!r})"
        )


def shared_table(audits: Sequence[Audit], name: str) -> pd.DataFrame:
    """One of TABLES over several cohorts, as it may be shared."""
    return pd.concat([getattr(audit.shared, name) for audit in audits])


def headline(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `metrics` or `gaps` that speak for each method: its mean over seeds, if it has seeds."""
    return table[table["seed"].isna() | (table["seed"] == MEAN)]
