"""Cohorts and models whose true performance is known.

A patient has four images on average, which share much of their label and their score.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

from fairscale_ray.auditing.engine import Audit, Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings

CORRELATION = 0.6
SEPARATION = 1.466  # an AUROC of 0.85
TPR = 0.8
CUT = SEPARATION - ndtri(TPR)
MARGIN = 0.1
SHIFT_TO_MARGIN = ndtri(TPR - MARGIN) - ndtri(TPR)
RESAMPLES = 255


@dataclass(frozen=True)
class Setting:
    patients: int
    prevalence: float
    miscalibration: float = 0.0
    """Added to every logit."""
    shares: tuple[float, ...] = (0.76, 0.20, 0.04)

    def __str__(self) -> str:
        return f"{self.patients:,}, {self.prevalence:.0%}"

    def score(self, signal: np.ndarray | float) -> np.ndarray:
        return expit(SEPARATION * (signal - SEPARATION / 2) + logit(self.prevalence) + self.miscalibration)


@cache
def true_values(setting: Setting, shift: float = 0.0) -> dict[str, float]:
    """Where every signal is moved by `shift`. By scikit-learn, from evenly spaced quantiles of each class."""
    sizes = np.round(np.array([1 - setting.prevalence, setting.prevalence]) * 100_000).astype(int)
    label = np.repeat([0, 1], sizes)
    noise = np.concatenate([ndtri((np.arange(size) + 0.5) / size) for size in sizes])
    signal = SEPARATION * label + noise + shift
    score, called = setting.score(signal), signal >= CUT
    ece = pd.Series(score - label).groupby(pd.qcut(score, 10)).mean().abs().mean()
    return {
        "auroc": roc_auc_score(label, score),
        "auprc": average_precision_score(label, score),
        "tpr": called[label == 1].mean(),
        "fpr": called[label == 0].mean(),
        "precision": label[called].mean(),
        "error_rate": (called != label).mean(),
        "selection_rate": called.mean(),
        "bce": log_loss(label, score),
        "brier": brier_score_loss(label, score),
        "ece": ece,
        "ece_debiased": ece,
        "calibration_in_the_large": score.mean() - label.mean(),
    }


def rates_when_spread(spread: float, shift: float = 0.0) -> dict[str, float]:
    """The mean TPR and FPR where the signal is also moved by a normal amount."""
    deviation = np.hypot(1, spread)
    return {"tpr": ndtr((SEPARATION + shift - CUT) / deviation), "fpr": ndtr((shift - CUT) / deviation)}


class Cohort:
    def __init__(self, setting: Setting, random: np.random.Generator) -> None:
        self.setting, self.random = setting, random
        images = np.ceil(random.lognormal(0.8, 1.0, setting.patients)).astype(int)
        self.patient = np.repeat(np.arange(setting.patients), images)
        self.group = random.choice(len(setting.shares), setting.patients, p=setting.shares)[self.patient]
        self.label = self.noise() < ndtri(setting.prevalence)
        names = np.array(list("ABCD"))[self.group]
        self.table = pd.DataFrame({"patient": self.patient, "label": self.label, "group": names})

    def noise(self) -> np.ndarray:
        shared = self.random.normal(size=self.setting.patients)[self.patient]
        return np.sqrt(CORRELATION) * shared + np.sqrt(1 - CORRELATION) * self.random.normal(size=len(shared))

    def fair_signal(self) -> np.ndarray:
        return SEPARATION * self.label + self.noise()

    def seed_effect(self, spread: float) -> np.ndarray:
        """Training with another seed moves each group by a normal amount."""
        return self.random.normal(0, spread, len(self.setting.shares))[self.group]

    def audit(
        self,
        methods: dict[str, list[np.ndarray]],
        table: pd.DataFrame | None = None,
        labels: tuple[str, ...] = ("label",),
        **settings: object,
    ) -> Audit:
        """Each method has a signal per seed."""
        table, threshold = self.table if table is None else table, self.setting.score(CUT)
        models = [
            Scored(
                name,
                seed if len(runs) > 1 else None,
                self.setting.score(signal).reshape(len(table), -1),
                threshold,
            )
            for name, runs in methods.items()
            for seed, signal in enumerate(runs)
        ]
        chosen = AuditSettings.parse(
            {"resamples": RESAMPLES, "seed": int(self.random.integers(2**32))} | settings
        )
        return audit_scores(table, labels, ["group"], models, chosen)
