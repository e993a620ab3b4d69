"""From one model's scores to its estimates in every group."""

from dataclasses import dataclass, replace

import numpy as np

from fairscale_ray.auditing import bootstrap
from fairscale_ray.auditing.bootstrap import NO_RESULT, Resamples
from fairscale_ray.auditing.estimates import Estimates, centred, joined, over_labels
from fairscale_ray.auditing.metrics import ADJUSTED, FEWEST_PATIENTS, METRICS
from fairscale_ray.auditing.population import Grouping, Population
from fairscale_ray.auditing.standardise import standard_weights

_WHO = {
    "positive": "positive patients",
    "negative": "negative patients",
    "called": "patients called positive",
}


@dataclass(frozen=True)
class Scored:
    """One trained model's scores on the audited rows."""

    method: str
    seed: int | None
    scores: np.ndarray
    """[row, label]; NaN where the model gave no result."""
    thresholds: np.ndarray
    """Broadcasts to `scores`. A label with a NaN threshold gets no threshold metrics."""

    def column(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        thresholds = np.broadcast_to(np.asarray(self.thresholds, np.float64), self.scores.shape)
        return self.scores[:, label].astype(np.float64), thresholds[:, label]


def overall_tpr(population: Population, model: Scored) -> np.ndarray:
    """Per label; NaN without positives or a threshold."""
    margins = (model.scores - model.thresholds).T
    positives = (population.truth.T == 1) & ~np.isnan(margins)
    return (positives & (margins >= 0)).sum(1) / positives.sum(1)


def measure(
    population: Population,
    resamples: Resamples,
    model: Scored,
    metrics: list[str],
    match_tpr: np.ndarray | None = None,
) -> Estimates:
    """Several labels are followed by their macro average. `match_tpr` sets each label's matched threshold."""
    raw = [name for name in metrics if name not in ADJUSTED]
    by_grouping: list[list[Estimates]] = [[] for _ in population.groupings]
    for label, truth in enumerate(population.truth.T):
        column = _Column.of(truth, *model.column(label), np.nan if match_tpr is None else match_tpr[label])
        for grouping, parts in zip(population.groupings, by_grouping, strict=True):
            part = _estimate(column, grouping, population.patient, resamples, raw, np.ones(len(truth)))
            if len(raw) < len(metrics):
                part = joined([part, _standardised(column, grouping, population.patient, resamples)], 1)
            parts.append(part)
    each = [joined(parts, 0) for parts in by_grouping]
    if len(population.labels) > 1:
        each = [joined([part, over_labels(part)], 0) for part in each]
    return joined(each, 2)


def are_probabilities(scores: np.ndarray) -> bool:
    return not ((scores < 0) | (scores > 1)).any()


@dataclass(frozen=True)
class _Column:
    """One label under one model."""

    truth: np.ndarray
    """NaN where either the label or the score is missing."""
    score: np.ndarray
    outcome: np.ndarray
    order: np.ndarray
    """The labelled rows, by falling score."""
    bases: dict[str, np.ndarray]
    lacks: dict[str, str]

    @classmethod
    def of(cls, truth: np.ndarray, score: np.ndarray, threshold: np.ndarray, match_tpr: float) -> "_Column":
        labelled = ~np.isnan(truth)
        scored = labelled & ~np.isnan(score)
        positive, margin = scored & (truth == 1), score - threshold
        called = matched = scored & (margin >= 0)
        if positive.any() and not np.isnan(match_tpr):
            falling = np.append(np.inf, np.sort(margin[positive])[::-1])
            matched = margin >= falling[round(match_tpr * positive.sum())]
        outcome = np.where(scored, 4 * positive + 2 * called + matched, NO_RESULT).astype(np.uint8)
        order = np.argsort(-score)
        bases = {"positive": positive, "negative": scored & ~positive, "called": called}
        bases |= {"scored": scored, "labelled": labelled}
        lacks = {}
        if np.isnan(threshold[scored]).any():
            lacks["threshold"] = "no threshold"
        if not are_probabilities(score):
            lacks["probabilities"] = "scores are not probabilities"
        return cls(np.where(scored, truth, np.nan), score, outcome, order[labelled[order]], bases, lacks)


def _standardised(
    column: _Column, grouping: Grouping, patient: np.ndarray, resamples: Resamples
) -> Estimates:
    weight = standard_weights(grouping, column.truth)
    part = _estimate(column, grouping, patient, resamples, list(ADJUSTED.values()), weight)
    left_out = grouping.rows(column.bases["scored"] & (weight == 0))
    reason = np.char.mod(
        "%d images left out: too few patients, or strata that not all groups share", left_out
    )
    note = np.where((left_out > 0) & (part.eligible | (part.patients == 0)), reason, part.note)
    return replace(part, metrics=list(ADJUSTED), note=note)


def _estimate(
    column: _Column,
    grouping: Grouping,
    patient: np.ndarray,
    resamples: Resamples,
    metrics: list[str],
    weight: np.ndarray,
) -> Estimates:
    rows = column.order[weight[column.order] > 0]
    rows = rows[np.argsort(grouping.group[rows], kind="stable")]
    edges = np.append(0, grouping.rows(rows).cumsum())
    sums = resamples.sums(edges, patient[rows], column.outcome[rows], column.score[rows], weight[rows])
    by_name, slack_by_name = _ratios(sums)
    replicates = np.stack([by_name[name] for name in metrics])
    slack = np.stack([slack_by_name.get(name, np.zeros((len(grouping.names), 2))) for name in metrics])

    people = {basis: grouping.patients(chosen * weight) for basis, chosen in column.bases.items()}
    people["both"] = np.minimum(people["positive"], people["negative"])
    patients, size = np.stack([people[METRICS[name].basis] for name in metrics], 1)
    note = np.full(patients.shape, "", object)
    for index, metric in enumerate(METRICS[name] for name in metrics):
        if metric.needs in column.lacks:
            replicates[index], note[index] = np.nan, column.lacks[metric.needs]
            continue
        for group in np.flatnonzero(patients[index] < FEWEST_PATIENTS):
            scarcer = min(("positive", "negative"), key=lambda basis: people[basis][0, group])
            who = _WHO.get(
                scarcer if metric.basis == "both" else metric.basis, "patients with a label and a score"
            )
            note[index, group] = f"too few {who}" if patients[index, group] else f"no {who}"
    value = np.where(patients[..., None] > 0, replicates[..., :1], np.nan)
    arrays = (value, centred(replicates[..., 1:]), patients, size, slack, note)
    return Estimates(metrics, *(array[None] for array in arrays))


def _ratios(sums: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each metric as [group, 1 + resample], and the slack of those that have any."""
    false, true = sums[2] + sums[3], sums[6] + sums[7]
    negatives, positives = sums[0] + sums[1] + false, sums[4] + sums[5] + true
    total = positives + negatives
    residuals = sums[bootstrap.RESIDUALS :] / total
    observed, noise = residuals[..., :1], centred(residuals[..., 1:])
    # Signs stay as observed: |·| folds the resamples of a well-calibrated bin and understates their spread.
    ece = (np.where(observed < 0, -1, 1) * residuals).sum(0)
    debiased = np.sqrt(np.maximum(observed[..., 0] ** 2 - np.square(noise).mean(-1), 0)).sum(0)
    removed, inflation = ece[:, 0] - debiased, np.abs(noise).mean(-1).sum(0)
    ratios = {
        "auroc": np.clip(1 - sums[bootstrap.DISCORDANT] / (positives * negatives), 0, 1),
        "auprc": np.minimum(sums[bootstrap.PRECISIONS] / positives, 1),
        "tpr": true / positives,
        "fpr": false / negatives,
        "underdiagnosis": false / negatives,
        "precision": true / (true + false),
        "error_rate": (false + positives - true) / total,
        "selection_rate": (true + false) / total,
        "bce": sums[bootstrap.LOSS] / total,
        "brier": sums[bootstrap.SQUARES] / total,
        "ece": ece,
        "ece_debiased": ece - removed[:, None],
        "calibration_in_the_large": residuals.sum(0),
        "no_result_rate": sums[NO_RESULT] / (total + sums[NO_RESULT]),
        "tpr_matched": (sums[5] + sums[7]) / positives,
        "fpr_matched": (sums[1] + sums[3]) / negatives,
    }
    slack = {
        "ece": np.stack([inflation, 0 * removed], -1),
        "ece_debiased": np.stack([inflation - removed, removed], -1),
    }
    return ratios, slack
