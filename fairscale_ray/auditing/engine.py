"""The audit of any number of models on one cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairscale_ray.auditing import rows
from fairscale_ray.auditing.bootstrap import Resamples
from fairscale_ray.auditing.criteria import Criteria
from fairscale_ray.auditing.estimates import Estimates, over_seeds
from fairscale_ray.auditing.measure import Scored, measure, tpr_to_match
from fairscale_ray.auditing.metrics import (
    ADJUSTED,
    BALANCED,
    MACRO,
    MATCHED,
    MEAN,
    METRICS,
    NO_RESULT,
    is_no_finding,
)
from fairscale_ray.auditing.population import Population
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.verdicts import Judge, beats_chance, joint_lows
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.tables import MOST_LABELS

__all__ = ["Audit", "Scored", "audit_scores", "complete_settings"]


@np.errstate(divide="ignore", invalid="ignore", over="ignore")  # 0/0 is how a metric comes out undefined
def audit_scores(
    cohort: pd.DataFrame,
    labels: Sequence[str],
    attributes: Sequence[str],
    models: Sequence[Scored],
    settings: AuditSettings,
    split: str = "test",
    criteria: Criteria | None = None,
) -> Audit:
    """`cohort` has `patient`, labels as 0, 1 or NaN, attributes as group names, and any `adjust_for`."""
    settings = complete_settings(settings, labels, attributes, [model.method for model in models])
    criteria = criteria or Criteria()
    population = Population.of(cohort, labels, attributes, settings.adjust_for, criteria.references)
    by_method: dict[str, list[Scored]] = {str(settings.reference): []}
    for model in models:
        if model.scores.shape != population.truth.shape:
            raise ValueError(
                f"{model.method} has scores of shape {model.scores.shape}, not {population.truth.shape}"
            )
        by_method.setdefault(model.method, []).append(model)
    is_matched = criteria.matched and len(by_method) > 1
    left_out = set(() if settings.adjust_for else ADJUSTED) | set(() if is_matched else MATCHED)
    left_out.update(() if population.has_classes else [BALANCED])
    if any(population.lacks(model.scores) for model in models):
        # A model must not pass by giving no result for the patients whom it finds hard.
        judged = dict.fromkeys([*settings.verdict_metrics, *NO_RESULT])
        settings = settings.model_copy(update={"verdict_metrics": tuple(judged)})
    else:
        left_out.update(NO_RESULT)
    resamples = Resamples.draw(population.patients, settings.resamples, settings.seed)
    tables = _Tables(
        population, settings, criteria, resamples, [name for name in METRICS if name not in left_out]
    )

    reference, *others = by_method.values()
    match_tpr = tpr_to_match(population, resamples, reference) if is_matched else None
    before = tables.add_method(reference, match_tpr)
    for runs in others:
        after = tables.add_method(runs, match_tpr)
        shared = {
            "method": runs[0].method,
            "reference": settings.reference,
            "seeds": min(len(runs), len(reference)),
        }
        compared = rows.comparison_rows(
            population, before, after, settings.primary, len(others), criteria.every_label
        )
        tables.comparisons += [frame.assign(**shared) for frame in compared]
        if criteria.losses:
            losses = rows.loss_rows(
                population, before, after, criteria.losses, settings.verdict_metrics, len(others)
            )
            tables.losses.append(losses.assign(**shared))
    return Audit(
        metrics=_table(tables.metrics, rows.METRIC_COLUMNS, split),
        gaps=_table(tables.gaps, rows.GAP_COLUMNS, split),
        comparisons=_table(tables.comparisons, rows.COMPARISON_COLUMNS, split),
        floors=_table(tables.floors, rows.FLOOR_COLUMNS, split),
        non_inferiority=_table(tables.losses, rows.LOSS_COLUMNS, split),
        differences=_table(tables.differences, rows.DIFFERENCE_COLUMNS, split),
        counts=population.counts(),
        joint_lows=pd.concat(tables.joint_lows),
        verdicts=tables.verdicts,
        at_chance=tables.at_chance,
        precision=tables.precision,
        split=split,
        settings=settings,
        criteria=criteria,
        population=population,
        models=[model for runs in by_method.values() for model in runs],
    )


def complete_settings(
    settings: AuditSettings, labels: Sequence[str], attributes: Sequence[str], methods: Sequence[str]
) -> AuditSettings:
    """Fill in the reference and the primary claim, or refuse them. Cheap enough to call before training."""

    def require(what: str, given: str, choices: Sequence[str]) -> None:
        if given not in choices:
            raise InputError(f"The {what} {given!r} is not among those audited. {suggest(given, choices)}")

    for what, choices in (("label", labels), ("attribute", attributes), ("model", methods)):
        if not choices:
            raise InputError(f"An audit needs at least one {what}.")
    if len(labels) > MOST_LABELS:
        raise InputError(f"There are {len(labels):,} labels; the most is {MOST_LABELS}. Take them in parts.")
    claim, reference = settings.primary.among(labels, attributes), settings.reference or methods[0]
    require("primary label", claim.label, [*labels, MACRO] if len(labels) > 1 else labels)
    require("primary attribute", claim.attribute, [attribute_name(spec) for spec in attributes])
    require("reference", reference, methods)
    wrong_claim = claim.metric == "underdiagnosis" and not is_no_finding(claim.label)
    wrong_verdict = "underdiagnosis" in settings.verdict_metrics and not any(map(is_no_finding, labels))
    if wrong_claim or wrong_verdict:
        raise InputError(
            "The underdiagnosis rate belongs to a label called No Finding. Use tpr or fpr instead."
        )
    primary = settings.primary.model_copy(update=claim._asdict())
    return settings.model_copy(update={"primary": primary, "reference": reference})


@dataclass
class _Tables:
    """Gathers rows method by method, so that few models' resamples are in memory at once."""

    population: Population
    settings: AuditSettings
    criteria: Criteria
    resamples: Resamples
    measured: list[str]
    metrics: list[pd.DataFrame] = field(default_factory=list)
    gaps: list[pd.DataFrame] = field(default_factory=list)
    comparisons: list[pd.DataFrame] = field(default_factory=list)
    floors: list[pd.DataFrame] = field(default_factory=list)
    losses: list[pd.DataFrame] = field(default_factory=list)
    differences: list[pd.DataFrame] = field(default_factory=list)
    joint_lows: list[pd.DataFrame] = field(default_factory=list)
    precision: dict[str, Estimates] = field(default_factory=dict)
    verdicts: dict[str, str] = field(default_factory=dict)
    at_chance: dict[str, list[str]] = field(default_factory=dict)

    def add_method(self, runs: list[Scored], match_tpr: np.ndarray | None) -> Estimates:
        watched = self.population.patients * self.criteria.watched

        def each_seed() -> Iterator[Estimates]:
            last = None
            for model in runs:
                if last is None or not model.answers_like(last):  # seeds may share one model
                    estimates = measure(self.population, self.resamples, model, self.measured, match_tpr)
                    estimates = replace(estimates, evened=model.evened_across_folds, watched=watched)
                    frames = None if model.seed is None or len(runs) == 1 else self._rows(estimates)[:2]
                if frames:
                    self._add(model.method, str(model.seed), *frames)
                last = model
                yield estimates

        method, mean = runs[0].method, over_seeds(each_seed())
        metrics, gaps, useful, judge = self._rows(mean)
        if len(runs) == 1 and runs[0].seed is not None:  # its one seed is its mean
            self._add(method, str(runs[0].seed), metrics, gaps)
        self._add(method, np.nan if runs[0].seed is None else MEAN, metrics, gaps)
        self.at_chance[method] = [
            label for label, shown in zip(self.population.labels, useful, strict=True) if not shown
        ]
        if judge:
            self.verdicts[method] = judge.overall(self.settings.verdict_metrics)
        lows = joint_lows(self.population, mean, self.settings.verdict_metrics)
        self.joint_lows.append(lows.assign(method=method))
        self.precision[method] = mean.without_resamples()
        if self.criteria.floors:
            self.floors.append(
                rows.floor_rows(self.population, mean, self.criteria.floors).assign(method=method)
            )
        self.differences += [
            each.assign(method=method) for each in rows.difference_rows(self.population, mean)
        ]
        return mean

    def _rows(
        self, estimates: Estimates
    ) -> tuple[pd.DataFrame, list[pd.DataFrame], np.ndarray, Judge | None]:
        margin, useful = self.settings.margin, beats_chance(self.population, estimates)
        judge = (
            None
            if margin is None
            else Judge(self.population, estimates, margin, self.criteria.margins, useful)
        )
        metrics = rows.metric_rows(self.population, estimates)
        return metrics, rows.gap_rows(self.population, estimates, judge), useful, judge

    def _add(self, method: str, seed: str | float, metrics: pd.DataFrame, gaps: list[pd.DataFrame]) -> None:
        self.metrics.append(metrics.assign(method=method, seed=seed))
        self.gaps += [each.assign(method=method, seed=seed) for each in gaps]


def _table(frames: list[pd.DataFrame], columns: list[str], split: str) -> pd.DataFrame:
    if not frames:
        return pd.DataFrame(columns=columns)
    return pd.concat(frames, ignore_index=True).assign(split=split)[columns]
