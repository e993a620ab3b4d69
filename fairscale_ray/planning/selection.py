"""Choosing among candidates or arms by a named rule, on validation rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.validation import ranking_measures, within_group_influence
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.scores import Scores
from fairscale_ray.planning.plan import Plan, PlannedModel
from fairscale_ray.study.schema import Study
from fairscale_ray.study.sections import SelectSettings

WITHIN, NEEDS_ATTRIBUTE = "within-group-auroc", "needs the attribute"


@dataclass(frozen=True)
class Contender:
    """An arm or a candidate on one set of validation rows, with scores and a primary gap per seed."""

    scores: Sequence[np.ndarray]
    gaps: Sequence[float]
    needs_attribute: bool = False


def selection_table(models: Sequence[PlannedModel], plan: Plan) -> pd.DataFrame:
    """The pick among the arms. Each fold makes its own, since it tests the other folds' validation patients."""
    tables = []
    for fold in plan.folds:
        by_arm: dict[str, list[PlannedModel]] = {}
        for model in models:
            if model.fold == fold:
                by_arm.setdefault(model.arm.name, []).append(model)
        table = validation_table(by_arm, plan)
        tables.append(table if fold is None else table.assign(fold=fold))
    return pd.concat(tables, ignore_index=True)


def validation_table(contenders: Mapping[str, Sequence[PlannedModel]], plan: Plan) -> pd.DataFrame:
    """As `compare`, for finished models of one fold."""
    (first, *_), study = next(iter(contenders.values())), plan.study
    scored = {name: _contender(models, plan) for name, models in contenders.items()}
    return compare(
        scored, first.trial.validation.rows, study.primary.attribute, study.select, study.audit.margin
    )


def _contender(models: Sequence[PlannedModel], plan: Plan) -> Contender:
    by_seed = [each.read("validation") for each in dict.fromkeys(model.evaluation for model in models)]
    cohort = plan.table("validation", models[0].fold)
    gaps = [_primary_gap(cohort, scores, plan.study) for scores in by_seed]
    return Contender([scores.values for scores in by_seed], gaps, bool(models[0].candidate.needed_attributes))


def _primary_gap(cohort: pd.DataFrame, scores: Scores, study: Study) -> float:
    label, attribute, metric = study.primary
    column = [study.data.labels.index(label)]
    scored = Scored("contender", None, scores.values[:, column], scores.thresholds[:, column])
    settings = AuditSettings.parse({"resamples": 100, "primary": {"metric": metric}})
    gaps = audit_scores(cohort, [label], [attribute], [scored], settings, "validation").gaps
    return gaps["gap"][(gaps["metric"] == metric) & (gaps["attribute"] == attribute)].mean()


def compare(
    contenders: Mapping[str, Contender],
    rows: Rows,
    attribute: str,
    settings: SelectSettings,
    margin: float | None = None,
) -> pd.DataFrame:
    """Per contender, the mean over seeds of the AUROCs and the gap, and the pick.

    `noise` is half the width of the 95% interval of its within-group AUROC minus the best one's. `rule` is
    the one that made the pick.
    """
    by_seed, influences = [], []
    for each in contenders.values():
        measures = pd.DataFrame([ranking_measures(rows, scores, attribute) for scores in each.scores])
        by_seed.append(measures.drop(columns="weighted-auroc").assign(gap=each.gaps))
        influences.append(
            np.mean([within_group_influence(rows, scores, attribute) for scores in each.scores], 0)
        )
    table = pd.DataFrame([seeds.mean() for seeds in by_seed])
    table.insert(0, "name", list(contenders))
    # Thresholds per group are fitted on these very rows, so such a model's gap here says nothing.
    needs = np.array([each.needs_attribute for each in contenders.values()])
    eligible = np.flatnonzero(~needs | needs.all())
    best = eligible[np.argmax(table[WITHIN].iloc[eligible].fillna(-1))]
    table["noise"] = 0.0
    for index in table.index.drop(best):
        seeds = [by_seed[index][WITHIN], by_seed[best][WITHIN]]
        table.loc[index, "noise"] = _noise(influences[index] - influences[best], seeds)
    table["noise"] = table["noise"].where(table[WITHIN].notna())
    table[NEEDS_ATTRIBUTE] = needs
    table["picked"] = table.index == eligible[pick(table.iloc[eligible], settings, margin)]
    return table.assign(rule=usable_rule(table.iloc[eligible], settings))


def _noise(influence: np.ndarray, by_seed: Sequence[pd.Series]) -> float:
    """Welch's interval over patients and seeds."""
    between_seeds = [(values.var() / len(values), len(values) - 1) for values in by_seed if len(values) > 1]
    variance = np.square(influence).sum() + sum(part for part, _ in between_seeds)
    spread = sum(part**2 / freedom for part, freedom in between_seeds)
    return stdtrit(variance**2 / spread if spread > 0 else np.inf, 0.975) * np.sqrt(variance)


def usable_rule(table: pd.DataFrame, settings: SelectSettings) -> str | None:
    """The study's rule; `auroc` where too few patients leave it undefined; None where that is undefined too."""
    needed = {"smallest-gap": [WITHIN, "gap"], "within-margin": ["auroc", "gap"]}.get(
        settings.rule, [settings.rule]
    )
    if table[needed].notna().any().all():
        return settings.rule
    return "auroc" if table["auroc"].notna().any() else None


def pick(table: pd.DataFrame, settings: SelectSettings, margin: float | None = None) -> int:
    """An undefined value loses, and ties go to the first."""
    rule = usable_rule(table, settings)
    if rule == "within-margin":
        beyond = table["gap"].mask(table["gap"] <= margin, 0).fillna(np.inf)
        return int(np.lexsort((-table["auroc"].fillna(-1), beyond))[0])
    if rule != "smallest-gap":
        return int(np.argmax(table[rule].fillna(-1))) if rule else 0
    within = table[WITHIN].fillna(-1)
    affordable = within.max() - within <= settings.budget + table["noise"].fillna(0)
    return int(np.lexsort((-within, table["gap"].fillna(np.inf), ~affordable))[0])
