"""Where a gap in TPR or FPR lies: in ranking, in where the threshold falls, or in what a score means."""

from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.auditing.bootstrap import Resamples
from fairscale_ray.auditing.estimates import centred, quantile
from fairscale_ray.auditing.matching import Match, overall_tpr
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.auditing.metrics import ALPHA, MACRO
from fairscale_ray.auditing.population import Population
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.small_cells import enough

RANKING, THRESHOLD, CALIBRATION = "ranking", "threshold", "calibration"
_GAP = ["method", "label", "attribute", "metric", "worst_group", "best_group", "gap"]
COLUMNS = [
    *_GAP,
    *(part + end for part in (RANKING, THRESHOLD, CALIBRATION) for end in ("", "_low", "_high")),
    "lies_in",
]
_RESAMPLES = 200
_ROWS_A_BIN, _MOST_BINS = 50, 500
_Z = float(quantile(ALPHA / 2, 0))


@np.errstate(divide="ignore", invalid="ignore")
def gap_causes(population: Population, model: Scored, gaps: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A row for each gap that is larger than noise, between its worst and its best group."""
    gaps = gaps[
        (gaps["method"] == model.method)
        & gaps["metric"].isin(["tpr", "fpr"])
        & (gaps["low"] > 0)
        & (gaps["label"] != MACRO)
    ]
    resamples = Resamples.draw(population.patients, _RESAMPLES, seed)
    groupings = {by.attribute: by for by in population.groupings}

    def line(gap: Any) -> list[object]:
        label, by = population.labels.index(gap.label), groupings[gap.attribute]
        truth, (score, threshold) = population.truth[:, label], model.column(label)
        worst, best = (
            (by.group == by.names.index(name)) & ~np.isnan(truth)
            for name in (gap.worst_group, gap.best_group)
        )
        if gap.metric == "tpr":  # missed cases are the false alarms of the opposite question
            asked, excess, called = 1 - truth, threshold - score, score < threshold
        else:
            asked, excess, called = truth, score - threshold, score >= threshold
        ranking, placing = _parts(asked, excess, called, population.patient, worst, best, resamples)
        scored = (worst | best) & ~np.isnan(score)
        risk = _risk_at_equal_scores(truth[scored], score[scored], worst[scored], population.patient[scored])
        lies_in = _lies_in(gap, ranking, placing, risk)
        return [*(getattr(gap, name) for name in _GAP), *ranking, *placing, *risk, lies_in]

    return pd.DataFrame(side_by_side(line, gaps.itertuples()), columns=COLUMNS)


def _parts(
    truth: np.ndarray,
    excess: np.ndarray,
    called: np.ndarray,
    patient: np.ndarray,
    worst: np.ndarray,
    best: np.ndarray,
    resamples: Resamples,
) -> tuple[np.ndarray, np.ndarray]:
    """The FPR gap that is left once the worst group's threshold gives it the best group's TPR, and the rest."""

    def fpr(rows: np.ndarray) -> np.ndarray:
        return overall_tpr(1 - truth[rows], (called | np.isnan(excess))[rows], patient[rows], resamples)

    tpr = overall_tpr(truth[best], called[best], patient[best], resamples)
    match = Match.fit(truth[worst], excess[worst], tpr, patient[worst], resamples)
    if match is None or not enough(
        min(len(np.unique(patient[rows & (truth == 1)])) for rows in (worst, best))
    ):
        return np.full(3, np.nan), np.full(3, np.nan)
    matched = match.fpr(patient[worst], resamples)
    ranking, placing = matched - fpr(best), fpr(worst) - matched
    return _interval(ranking[0], centred(ranking[1:]).std()), _interval(
        placing[0], centred(placing[1:]).std()
    )


def _risk_at_equal_scores(
    truth: np.ndarray, score: np.ndarray, in_worst: np.ndarray, patient: np.ndarray
) -> np.ndarray:
    """How much more often the worst group has the finding than the best, within narrow bands of score."""
    if not len(score):
        return np.full(3, np.nan)
    count = int(np.clip(len(score) // _ROWS_A_BIN, 5, _MOST_BINS))
    band = np.searchsorted(np.sort(score)[len(score) * np.arange(1, count) // count], score)
    group, outcome = (
        each - np.bincount(band, each)[band] / np.bincount(band)[band] for each in (in_worst, truth)
    )
    difference = group @ outcome / (group @ group)
    influence = np.bincount(patient, group * (outcome - difference * group)) / (group @ group)
    return _interval(difference, np.sqrt(influence @ influence))


def _interval(value: float, error: float) -> np.ndarray:
    return value + _Z * error * np.array([0, -1, 1])


def _lies_in(gap: Any, ranking: np.ndarray, placing: np.ndarray, risk: np.ndarray) -> str:
    """Scores that understate a group's risk cost it cases, and scores that overstate it raise false alarms."""
    explains = risk[1] > 0 if gap.metric == "tpr" else risk[2] < 0
    shown = {RANKING: ranking[1] > 0, THRESHOLD: placing[1] > 0, CALIBRATION: placing[1] > 0 and explains}
    return ", ".join(name for name, is_shown in shown.items() if is_shown)
