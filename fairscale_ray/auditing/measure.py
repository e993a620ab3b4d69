"""From one model's scores to its estimates in every group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairscale_ray.auditing import bootstrap
from fairscale_ray.auditing.bootstrap import Resamples
from fairscale_ray.auditing.estimates import Estimates, centred, joined, over_labels
from fairscale_ray.auditing.matching import Match, overall_tpr
from fairscale_ray.auditing.metrics import ADJUSTED, BALANCED, MATCHED, METRICS
from fairscale_ray.auditing.population import Grouping, Population
from fairscale_ray.auditing.standardise import standard_weights
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.small_cells import enough

NO_THRESHOLD, NOT_PROBABILITIES = "no threshold", "scores are not probabilities"
UNMATCHED = "no threshold gives the reference's TPR"
OTHER_MIX = "its case mix has too little in common with the other groups'"
_WHO = {
    "positive": "positive patients",
    "negative": "negative patients",
    "called": "patients called positive",
    "scored": "patients with a label and a score",
    "labelled": "patients with a label",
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
    evened_across_folds: bool = False
    """Each fold's model was made to treat the groups alike on the patients whom the other folds test."""

    def answers_like(self, other: "Scored") -> bool:
        pairs = ((self.scores, other.scores), (self.thresholds, other.thresholds))
        return all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs)

    def errors(self, label: int, truth: np.ndarray) -> np.ndarray | None:
        """The rows that are called wrongly or not at all. None without a threshold."""
        score, threshold = self.column(label)
        if np.isnan(threshold).any():
            return None
        return ~np.where(truth == 1, score >= threshold, score < threshold)

    def column(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        thresholds = np.broadcast_to(np.asarray(self.thresholds, np.float64), self.scores.shape)
        return self.scores[:, label].astype(np.float64), thresholds[:, label]


def tpr_to_match(population: Population, resamples: Resamples, reference: Sequence[Scored]) -> np.ndarray:
    """[label, 1 + resample]: the reference's overall TPR, averaged over its seeds. NaN without a threshold."""

    def tpr(model: Scored, label: int) -> np.ndarray:
        score, threshold = model.column(label)
        found = overall_tpr(population.truth[:, label], score >= threshold, population.patient, resamples)
        return found * np.nan if np.isnan(threshold).any() else found

    labels = range(len(population.labels))
    return np.mean([[tpr(model, label) for label in labels] for model in reference], axis=0)


def measure(
    population: Population,
    resamples: Resamples,
    model: Scored,
    metrics: list[str],
    match_tpr: np.ndarray | None = None,
) -> Estimates:
    """Several labels are followed by their macro average. The matched metrics need `match_tpr`."""
    raw = [name for name in metrics if name not in (*ADJUSTED, BALANCED)]
    answers = _highest(model.scores) if BALANCED in metrics else None

    def measure_label(label: int) -> list[Estimates]:
        truth, (score, threshold) = population.truth[:, label], model.column(label)
        column = _Column.of(truth, score, threshold)
        answer = None if answers is None else _Column.of(truth, 1.0 * (answers == label), np.ones(len(truth)))
        match = None
        if match_tpr is not None:
            match = Match.fit(truth, score - threshold, match_tpr[label], population.patient, resamples)
        parts = []
        for grouping in population.groupings:
            part = _estimate(column, grouping, population.patient, resamples, raw, np.ones(len(truth)), match)
            if ADJUSTED.keys() & metrics:
                part = joined([part, _standardised(column, grouping, population.patient, resamples, part)], 1)
            if answer:
                recall = _estimate(
                    answer, grouping, population.patient, resamples, ["tpr"], np.ones(len(truth))
                )
                part = joined([part, replace(recall, metrics=[BALANCED])], 1).only(metrics)
            parts.append(part)
        return parts

    by_label = side_by_side(measure_label, range(len(population.labels)))
    each = [joined(list(parts), 0) for parts in zip(*by_label, strict=True)]
    if len(population.labels) > 1:
        macros = (
            over_labels(part, by.is_compared) for part, by in zip(each, population.groupings, strict=True)
        )
        each = [joined([part, macro], 0) for part, macro in zip(each, macros, strict=True)]
    return joined(each, 2)


def _highest(scores: np.ndarray) -> np.ndarray:
    """Each row's class; −1 if a score is missing or the highest is shared, which is no answer."""
    is_top = scores == scores.max(1, keepdims=True)
    return np.where(is_top.sum(1) == 1, is_top.argmax(1), -1)


def are_probabilities(scores: np.ndarray) -> bool:
    return not ((scores < 0) | (scores > 1)).any()


@dataclass(frozen=True)
class _Column:
    """One label under one model."""

    truth: np.ndarray
    score: np.ndarray
    outcome: np.ndarray
    order: np.ndarray
    """The labelled rows, by falling score."""
    bases: dict[str, np.ndarray]
    lacks: dict[str | None, str]

    @classmethod
    def of(cls, truth: np.ndarray, score: np.ndarray, threshold: np.ndarray) -> "_Column":
        labelled, positive = ~np.isnan(truth), truth == 1
        scored = labelled & ~np.isnan(score)
        called = scored & (score >= threshold)
        outcome = np.where(scored, 2 * positive + called, bootstrap.UNSCORED_NEGATIVE + positive)
        order = np.argsort(-score)
        bases = {"positive": positive, "negative": truth == 0, "called": called}
        bases |= {"scored": scored, "labelled": labelled}
        bases |= {"scored positive": scored & positive, "scored negative": scored & ~positive}
        lacks: dict[str | None, str] = {}
        if np.isnan(threshold[labelled]).any():
            lacks["threshold"] = NO_THRESHOLD
        if not are_probabilities(score):
            lacks["probabilities"] = NOT_PROBABILITIES
        return cls(truth, score, outcome.astype(np.uint8), order[labelled[order]], bases, lacks)


def _standardised(
    column: _Column, grouping: Grouping, patient: np.ndarray, resamples: Resamples, raw: Estimates
) -> Estimates:
    weight = standard_weights(grouping, column.truth)
    counterparts = list(ADJUSTED.values())
    part, raw = _estimate(column, grouping, patient, resamples, counterparts, weight), raw.only(counterparts)
    left_out = grouping.rows(column.bases["labelled"] & (weight == 0))
    counted = np.char.mod("%d images left out, in strata that not all groups share", left_out)
    note = np.where(part.eligible, np.where(left_out > 0, counted, ""), OTHER_MIX).astype(object)
    return replace(part, metrics=list(ADJUSTED), note=np.where(raw.eligible, note, raw.note))


def _estimate(
    column: _Column,
    grouping: Grouping,
    patient: np.ndarray,
    resamples: Resamples,
    metrics: list[str],
    weight: np.ndarray,
    match: Match | None = None,
) -> Estimates:
    rows = column.order[weight[column.order] > 0]
    rows = rows[np.argsort(grouping.group[rows], kind="stable")]
    edges = np.append(0, grouping.rows(rows).cumsum())
    sums = resamples.sums(edges, patient[rows], column.outcome[rows], column.score[rows], weight[rows])
    matched = match.called(grouping, patient, resamples) if match else np.full((2, 1, 1), np.nan)
    by_name, slack_by_name = _ratios(sums, matched)
    replicates = np.stack([by_name[name] for name in metrics])
    slack = np.stack([slack_by_name.get(name, np.zeros((len(grouping.names), 2))) for name in metrics])

    people = {
        basis: grouping.membership.effective_patients(chosen * weight)
        for basis, chosen in column.bases.items()
    }
    people["both"] = np.minimum(people["scored positive"], people["scored negative"])
    scarcer = np.where(people["scored positive"][0] <= people["scored negative"][0], "positive", "negative")
    patients, size = np.stack([people[METRICS[name].basis] for name in metrics], 1)
    note = np.full(patients.shape, "", object)
    for index, name in enumerate(metrics):
        metric = METRICS[name]
        if metric.needs in column.lacks or (name in MATCHED and not match):
            replicates[index], note[index] = np.nan, column.lacks.get(metric.needs, UNMATCHED)
            continue
        for group in np.flatnonzero(~enough(patients[index])):
            who = _WHO[scarcer[group] if metric.basis == "both" else metric.basis]
            note[index, group] = f"too few {who}" if patients[index, group] else f"no {who}"
    value = np.where(patients[..., None] > 0, replicates[..., :1], np.nan)
    arrays = (value, centred(replicates[..., 1:]), patients, size, slack, note)
    return Estimates(metrics, *(array[None] for array in arrays))


def _ratios(sums: np.ndarray, matched: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each metric as [group, 1 + resample], and the slack of those that have any.

    A row with no score counts as the wrong call. Ranking and calibration describe the rows that have one.
    """
    true, false = sums[bootstrap.TRUE_POSITIVE], sums[bootstrap.FALSE_POSITIVE]
    unscored_positives = sums[bootstrap.UNSCORED_POSITIVE]
    unscored_negatives = sums[bootstrap.UNSCORED_NEGATIVE]
    scored_positives = true + sums[bootstrap.FALSE_NEGATIVE]
    scored_negatives = false + sums[bootstrap.TRUE_NEGATIVE]
    positives, negatives = scored_positives + unscored_positives, scored_negatives + unscored_negatives
    scored, total = scored_positives + scored_negatives, positives + negatives
    uncleared = false + unscored_negatives

    residuals = sums[bootstrap.RESIDUALS :] / scored
    observed, noise = residuals[..., :1], centred(residuals[..., 1:])
    # Signs stay as observed: |·| folds the resamples of a well-calibrated bin and understates their spread.
    ece = (np.where(observed < 0, -1, 1) * residuals).sum(0)
    debiased = np.sqrt(np.maximum(observed[..., 0] ** 2 - np.square(noise).mean(-1), 0)).sum(0)
    removed, inflation = ece[:, 0] - debiased, np.abs(noise).mean(-1).sum(0)
    ratios = {
        "auroc": np.clip(1 - sums[bootstrap.DISCORDANT] / (scored_positives * scored_negatives), 0, 1),
        "auprc": np.minimum(sums[bootstrap.PRECISIONS] / scored_positives, 1),
        "tpr": true / positives,
        "fpr": uncleared / negatives,
        "underdiagnosis": uncleared / negatives,
        "precision": true / (true + false),
        "error_rate": (uncleared + positives - true) / total,
        "selection_rate": (true + false) / total,
        "bce": sums[bootstrap.LOSS] / scored,
        "brier": sums[bootstrap.SQUARES] / scored,
        "ece": ece,
        "ece_debiased": ece - removed[:, None],
        "calibration_in_the_large": residuals.sum(0),
        "no_result_rate": (unscored_positives + unscored_negatives) / total,
        "no_result_positives": unscored_positives / positives,
        "no_result_negatives": unscored_negatives / negatives,
        "tpr_matched": matched[1] / positives,
        "fpr_matched": matched[0] / negatives,
    }
    slack = {
        "ece": np.stack([inflation, 0 * removed], -1),
        "ece_debiased": np.stack([inflation - removed, removed], -1),
    }
    return ratios, slack
