"""Operating points. Everywhere, a row is called positive when its score is at or above the threshold."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from fairscale_ray.common.settings import Settings


class ThresholdRule(Settings):
    rule: Literal["youden", "f1", "tpr", "fpr", "fixed"] = "youden"
    """How each label's threshold is chosen on validation rows: the largest TPR − FPR (`youden`), the largest
    F1, the highest threshold whose TPR reaches `value`, the lowest whose FPR stays within `value`, or `value`
    itself (`fixed`)."""
    value: float | None = None
    """The target rate for `tpr` and `fpr`; the threshold for `fixed`."""

    @model_validator(mode="after")
    def _value_suits_rule(self) -> Self:
        if (self.value is None) != (self.rule in ("youden", "f1")):
            raise ValueError(f"the rule {self.rule} {'needs a' if self.value is None else 'takes no'} value")
        if self.value is not None and self.rule != "fixed" and not 0 <= self.value <= 1:
            raise ValueError(f"the target {self.rule} must be between 0 and 1, not {self.value:g}")
        return self

    def __str__(self) -> str:
        return self.rule if self.value is None else f"{self.rule} {self.value:g}"


def fit_threshold(labels: np.ndarray, scores: np.ndarray, rule: ThresholdRule) -> float:
    """The threshold under `rule`, the highest among equals. Ignores NaN; is NaN if only one class is left."""
    if rule.rule == "fixed" and rule.value is not None:
        return rule.value
    labels, scores = np.asarray(labels, np.float64), np.asarray(scores, np.float64)
    known = ~(np.isnan(labels) | np.isnan(scores))
    negated, level = np.unique(-scores[known], return_inverse=True)
    true = np.bincount(level, labels[known]).cumsum()
    false = np.bincount(level, 1 - labels[known]).cumsum()
    if not (known.any() and true[-1] and false[-1]):
        return float("nan")
    if rule.rule == "youden":
        best = np.argmax(true * false[-1] - false * true[-1])  # whole numbers, so that ties are exact
    elif rule.rule == "f1":
        best = np.argmax(true / (true + false + true[-1]))
    elif rule.rule == "tpr":
        best = np.argmax(true / true[-1] >= rule.value)
    else:
        best = np.sum(false / false[-1] <= rule.value) - 1
        if best < 0:
            return float(np.nextafter(-negated[0], np.inf))
    return float(-negated[best])
