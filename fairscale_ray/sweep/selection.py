"""Choosing among candidates or arms by a named rule, on validation rows alone."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.sweep.plan import Entry, Planner
from fairscale_ray.sweep.settings import SelectSettings
from fairscale_ray.training.validation import ranking_measures


def validation_table(contenders: Mapping[str, Sequence[Entry]], planner: Planner) -> pd.DataFrame:
    """Per contender, the mean over its models of the validation AUROCs and the primary gap, and the pick."""
    study, (label, attribute) = planner.study, planner.study.primary
    settings = study.audit.model_copy(
        update={"resamples": 100, "reference": None, "adjust_for": (), "margin": None}
    )
    settings = settings.model_copy(
        update={"primary": settings.primary.model_copy(update={"attribute": attribute})}
    )
    records = []
    for name, entries in contenders.items():
        for entry in entries:
            arrays, cohort = entry.finish.read("validation"), planner.table("validation", entry.fold)
            scored = Scored(name, None, arrays["scores"], arrays["thresholds"])
            gaps = audit_scores(cohort, study.data.labels, [attribute], [scored], settings, "validation").gaps
            gap = gaps["gap"][(gaps["label"] == label) & (gaps["metric"] == settings.primary.metric)].mean()
            measures = ranking_measures(entry.finish.trial.validation.rows, arrays["scores"], attribute)
            records.append(
                {"name": name, **measures, "gap": gap, "needs the attribute": entry.candidate.needs_attribute}
            )
    table = (
        pd.DataFrame(records).drop(columns="weighted-auroc").groupby("name", sort=False).mean().reset_index()
    )
    # Thresholds per group are fitted on these very rows, so such a model's gap here says nothing.
    table["needs the attribute"] = needs = table["needs the attribute"] > 0
    eligible = table if needs.all() else table[~needs]
    return table.assign(picked=table.index == eligible.index[pick(eligible, study.select)])


def pick(table: pd.DataFrame, settings: SelectSettings) -> int:
    """An undefined value loses, and ties go to the first."""
    if settings.rule != "smallest-gap":
        return int(np.argmax(table[settings.rule].fillna(-1)))
    within = table["within-group-auroc"].fillna(-1).to_numpy()
    affordable = within >= within.max() - settings.budget
    return int(np.lexsort((-within, table["gap"].fillna(np.inf), ~affordable))[0])
