"""What is measured, and the conventions that every table shares."""

import re
from dataclasses import dataclass, replace
from typing import Literal

ALL, MISSING, MACRO, MEAN, GAP = "all", "missing", "macro", "mean", "gap"
ALPHA = 0.05
TOO_FEW = "too few patients"  # a note
OVER_SOME_LABELS = "over {} of {} labels"  # a macro average's note
IS_OVER_SOME_LABELS = re.compile(OVER_SOME_LABELS.format(r"\d+", r"\d+"))

Basis = Literal["positive", "negative", "both", "called", "scored", "labelled"]


@dataclass(frozen=True)
class Metric:
    title: str
    basis: Basis
    """The patients it rests on. `both` is the scarcer class among those scored; `called` those whom the model
    calls positive."""
    better: Literal[1, 0, -1]
    """Whether higher or lower is better, or neither."""
    needs: Literal["threshold", "probabilities"] | None = None
    interval: Literal["wilson", "normal", "log"] = "wilson"
    lowest: float = 0.0
    compared: bool = True
    additive: bool = True
    """Whether the whole cohort's value follows from its groups' values and sizes."""


METRICS = {
    "auroc": Metric("AUROC", "both", 1, additive=False),
    "auprc": Metric("AUPRC", "both", 1, additive=False),
    "tpr": Metric("TPR", "positive", 1, "threshold"),
    "fpr": Metric("FPR", "negative", -1, "threshold"),
    "precision": Metric("precision", "called", 1, "threshold"),
    "error_rate": Metric("error rate", "labelled", -1, "threshold"),
    "selection_rate": Metric("selection rate", "labelled", 0, "threshold"),
    "bce": Metric("BCE", "scored", -1, "probabilities", "log"),
    "brier": Metric("Brier score", "scored", -1, "probabilities"),
    "ece": Metric("ECE", "scored", -1, "probabilities", "normal"),
    "ece_debiased": Metric("debiased ECE", "scored", -1, "probabilities", "normal", compared=False),
    "calibration_in_the_large": Metric("mean score − prevalence", "scored", 0, "probabilities", "normal", -1),
    "underdiagnosis": Metric("underdiagnosis rate", "negative", -1, "threshold"),
    "no_result_rate": Metric("no-result rate", "labelled", -1),
    "no_result_positives": Metric("no-result rate among positive cases", "positive", -1),
    "no_result_negatives": Metric("no-result rate among negative cases", "negative", -1),
    "balanced_accuracy": Metric("balanced accuracy", "positive", 1),
    "tpr_matched": Metric("TPR at matched overall TPR", "positive", 1, "threshold"),
    "fpr_matched": Metric("FPR at matched overall TPR", "negative", -1, "threshold"),
}
BALANCED = "balanced_accuracy"  # for a class, how often it scores highest where it is true; so named for their average
NO_RESULT = ("no_result_rate", "no_result_positives", "no_result_negatives")
MATCHED = ("tpr_matched", "fpr_matched")
ADJUSTED = {f"{name}_adjusted": name for name in ("auroc", "tpr", "fpr")}
METRICS |= {
    name: replace(METRICS[raw], title=f"standardised {METRICS[raw].title}", compared=False)
    for name, raw in ADJUSTED.items()
}


def is_no_finding(label: str) -> bool:
    return "".join(filter(str.isalpha, label.lower())) in ("nofinding", "nofindings")
