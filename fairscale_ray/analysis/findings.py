"""A study's record and predictions as the one result that its report and MLflow show."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from fairscale_ray.analysis.record import StudyRecord
from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.result import Audit
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.study.schema import Study


class Predictions(NamedTuple):
    """An arm with one seed."""

    method: str
    seed: int
    table: pd.DataFrame
    """As in `predictions/`."""


@dataclass(frozen=True)
class Findings:
    record: StudyRecord
    audits: list[Audit]
    """Of the test split, then of each external cohort."""

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that the study does not ask for are empty."""
        record = self.record
        return {
            "selection": record.selection,
            "searches": pd.concat(record.searches) if record.searches else pd.DataFrame(),
            "tradeoff": record.tradeoff,
            "repairs": record.repairs,
            "probes": record.probes,
            "attribute_networks": record.attribute_networks,
        }


class ScoredCohort(NamedTuple):
    images: pd.Series
    models: list[Scored]


def audit_study(record: StudyRecord, predictions: Iterable[Predictions]) -> Findings:
    cohorts, scored = {"test": record.cohort, **record.external}, scored_models(record, predictions)
    return Findings(record, [_audit(record.study, cohorts[name], *scored[name], name) for name in cohorts])


def scored_models(record: StudyRecord, predictions: Iterable[Predictions]) -> dict[str, ScoredCohort]:
    """Keeps only the scores of each table, so that a large study's fit in memory."""
    labels, uses_groups = record.study.data.labels, set(record.acted_on["method"])
    scored: dict[str, ScoredCohort] = {}
    for method, seed, table in predictions:
        for target in ("test", *record.external):
            rows = table[table["split"] == target]
            scores = rows[[f"score_{label}" for label in labels]].to_numpy()
            thresholds = rows[[f"threshold_{label}" for label in labels]].to_numpy()
            evened = target == "test" and bool(record.study.data.split.folds) and method in uses_groups
            cohort = scored.setdefault(target, ScoredCohort(rows["image"], []))  # the same for every model
            cohort.models.append(Scored(method, seed, scores, thresholds, evened))
    return scored


def _audit(study: Study, cohort: Cohort, images: pd.Series, models: list[Scored], target: str) -> Audit:
    """An external cohort may lack the primary attribute, and the reference may have failed."""
    claim, reference = study.primary, study.audit.reference
    attribute = claim.attribute if claim.attribute in cohort.attributes else None
    primary = study.audit.primary.model_copy(update={"label": claim.label, "attribute": attribute})
    if not any(model.method == reference for model in models):
        reference = None
    settings = study.audit.model_copy(update={"reference": reference, "primary": primary})
    rows = cohort.rows.set_index("image").loc[images].reset_index()
    return audit_scores(rows, cohort.labels, cohort.attributes, models, settings, target)
