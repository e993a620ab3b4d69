"""What an audit found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.auditing import sharing
from fairscale_ray.auditing.criteria import Criteria
from fairscale_ray.auditing.disclosure import rounding_steps
from fairscale_ray.auditing.estimates import Estimates
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.auditing.metrics import ALL, MACRO, MEAN
from fairscale_ray.auditing.monitoring import ALARM_COLUMNS, PERFORMANCE, Monitoring
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.verdicts import INCONCLUSIVE, PASS, worst
from fairscale_ray.common.small_cells import CountRule, Tally

TABLES = ("metrics", "gaps", "comparisons")
# Written only if they have rows, or were asked for.
FURTHER_TABLES = ("floors", "non_inferiority", "differences", "causes", "subgroups", "series", "alarms")


class Quoted(NamedTuple):
    """A protocol, as a report may show it."""

    title: str | None
    text: str
    sha256: str
    departures: list[str]
    """The options that added to it or changed it."""


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    metrics: pd.DataFrame
    gaps: pd.DataFrame
    comparisons: pd.DataFrame
    floors: pd.DataFrame
    non_inferiority: pd.DataFrame
    differences: pd.DataFrame
    """Each group less its attribute's reference."""
    counts: pd.DataFrame
    """Images and patients by label and group."""
    joint_lows: pd.DataFrame
    """The lower bound of each judged gap, corrected for their number. It is exact, so it is never shown."""
    verdicts: dict[str, str]
    """Each method's verdict on its gaps, corrected for their number. Empty without a margin."""
    at_chance: dict[str, list[str]]
    """Each method's labels on which it is not shown to beat chance, and so cannot pass."""
    precision: dict[str, Estimates]
    """Each method's estimates with their variances, which a plan starts from."""
    split: str
    settings: AuditSettings
    """With the reference, the primary claim and the verdict's metrics filled in."""
    criteria: Criteria
    population: Population
    models: list[Scored]
    tallies: list[Tally] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """On the input too, but with no count."""
    labelled: bool = True
    source: str = ""
    """The name of the file of scores."""
    protocol: Quoted | None = None
    causes: pd.DataFrame = field(default_factory=pd.DataFrame)
    subgroups: pd.DataFrame = field(default_factory=pd.DataFrame)
    searched: list[str] = field(default_factory=list)
    """The columns that subgroups were sought in."""
    monitoring: Monitoring | None = None

    @property
    def notes(self) -> list[str]:
        """What a reader should know about the input, such as rows that found no match."""
        return [*map(str, self.tallies), *self.remarks]

    @property
    def series(self) -> pd.DataFrame:
        return self.monitoring.series if self.monitoring else pd.DataFrame()

    @property
    def alarms(self) -> pd.DataFrame:
        return self.monitoring.alarms if self.monitoring else pd.DataFrame(columns=ALARM_COLUMNS)

    @cached_property
    def declined(self) -> set[str]:
        """The methods whose performance has fallen. Their patients, pooled over time, can no longer give a pass."""
        return set(self.alarms.loc[self.alarms["kind"] == PERFORMANCE, "method"])

    @cached_property
    def count_rule(self) -> CountRule:
        unlabelled = self.counts["unlabelled_patients"]
        classes = self.counts[["positive_patients", "negative_patients"] if self.labelled else ["patients"]]
        return CountRule.among(classes, unlabelled[unlabelled > 0], [each.patients for each in self.tallies])

    @cached_property
    def shared(self) -> sharing.Shared:
        """The tables that reports, LaTeX and MLflow are made from."""
        steps = rounding_steps(self.population)
        return sharing.Shared(
            metrics=sharing.shared_metrics(self.metrics, steps, self.counts, self.count_rule),
            gaps=sharing.shared_gaps(self.gaps, steps, self.metrics),
            comparisons=sharing.shared_comparisons(self.comparisons, steps, self.metrics, self.count_rule),
            floors=sharing.shared_floors(self.floors, steps),
            non_inferiority=sharing.shared_comparisons(
                self.non_inferiority, steps, self.metrics, self.count_rule
            ),
            differences=sharing.shared_differences(self.differences, steps, self.metrics),
        )

    @cached_property
    def floor_verdicts(self) -> dict[str, str]:
        return self._by_method(self.floors)

    @cached_property
    def non_inferiority_verdicts(self) -> dict[str, str]:
        """Of each model but the first."""
        return self._by_method(self.non_inferiority)

    def _by_method(self, checks: pd.DataFrame) -> dict[str, str]:
        """Calling everyone positive meets any floor on TPR, so a pass needs a model that beats chance."""
        found = {
            str(method): str(worst(rows["verdict"])) for method, rows in checks.groupby("method", sort=False)
        }
        barred = {method for method in found if self.at_chance[method]} | self.declined
        return {
            method: INCONCLUSIVE if each == PASS and method in barred else each
            for method, each in found.items()
        }

    def verdict_of(self, method: str) -> str | None:
        """The worst of the verdicts that were asked for; None if none was."""
        losses = self.non_inferiority_verdicts if self.criteria.losses_decide else {}
        return worst(each.get(method) for each in (self.verdicts, self.floor_verdicts, losses))

    @property
    def verdict(self) -> str | None:
        return worst(map(self.verdict_of, self.methods))

    @property
    def methods(self) -> list[str]:
        """The reference comes first."""
        return list(dict.fromkeys(model.method for model in self.models))

    @property
    def labels_sharing(self) -> int:
        """How many labels share the error rate of each comparison."""
        return len(self.population.labels) if self.criteria.every_label else 1

    @property
    def has_threshold(self) -> bool:
        return not all(np.isnan(model.thresholds).all() for model in self.models)

    @property
    def has_seeds(self) -> bool:
        return any(model.seed is not None for model in self.models)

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
