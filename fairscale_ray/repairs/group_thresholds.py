"""A threshold for everyone, and one for each group."""

from collections.abc import Callable, Sequence

import numpy as np

from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.auditing.validation import scarcer_class
from fairscale_ray.common.rows import EVERYONE, Rows
from fairscale_ray.common.small_cells import enough

GroupRule = Callable[[ThresholdRule, float], ThresholdRule]  # from everyone's rule and the TPR that it gives


def equal_tpr(rule: ThresholdRule, overall_tpr: float) -> ThresholdRule:
    """Equal opportunity (Hardt et al., 2016)."""
    return ThresholdRule(rule="tpr", value=overall_tpr)


def fit_thresholds(
    rows: Rows,
    scores: np.ndarray,
    rules: Sequence[ThresholdRule],
    attributes: Sequence[str] = (),
    group_rule: GroupRule = equal_tpr,
) -> dict[str, list[float | None]]:
    """Per group and label, from a rule per label. None where the group is to get everyone's."""

    def fit(which: np.ndarray | slice, rules: Sequence[ThresholdRule]) -> list[float]:
        return list(map(fit_threshold, rows.labels[which].T, scores[which].T, rules))

    fitted = {EVERYONE: fit(slice(None), rules)}
    if attributes:
        positive = rows.labels == 1
        rates = (positive & (scores >= fitted[EVERYONE])).sum(0) / np.maximum(positive.sum(0), 1)
        rules = [group_rule(rule, float(rate)) for rule, rate in zip(rules, rates, strict=True)]
        for group, members in rows.by_cell(attributes).items():
            # A threshold from a few patients is noise, and is one patient's score.
            large = enough(scarcer_class(rows.take(members)))
            fitted[group] = np.where(large, fit(members, rules), np.nan).tolist()
    return {
        group: [None if np.isnan(value) else value for value in values] for group, values in fitted.items()
    }
