"""The audit of a hospital's rows on its protocol's terms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairscale_ray.auditing.engine import Audit, Scored, audit_scores
from fairscale_ray.auditing.unlabelled import audit_selection
from fairscale_ray.common.errors import InputError
from fairscale_ray.exports.rows import ScoredRows
from fairscale_ray.exports.terms import terms


def judge(rows: ScoredRows, models: Sequence[Scored], matched: bool = True) -> Audit:
    has_threshold = not all(np.isnan(model.thresholds).all() for model in models)
    if not (rows.labelled or has_threshold):
        raise InputError("With no labels, only selection rates can be measured, and they need --threshold.")
    settings, criteria = terms(rows.protocol, rows.labels, has_threshold)
    engine = audit_scores if rows.labelled else audit_selection
    result = engine(
        rows.cohort,
        rows.labels,
        rows.protocol.group,
        models,
        settings,
        rows.split,
        replace(criteria, matched=matched),
    )
    return replace(result, tallies=rows.tallies, remarks=rows.remarks)
