"""Each model's thresholds: as given, or fitted on patients other than those that they are applied to."""

from dataclasses import replace

import numpy as np

from fairscale_ray.auditing.measure import are_probabilities
from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.lottery import place
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, Tally, enough
from fairscale_ray.common.tables import id_key, loose
from fairscale_ray.exports.protocol import Protocol
from fairscale_ray.exports.reading import read_rows
from fairscale_ray.exports.rows import ScoredRows
from fairscale_ray.exports.terms import named

FOLDS = 5
Thresholds = dict[str, np.ndarray]  # per model, [label] or [row, label]; NaN where there is none


def threshold_rule(protocol: Protocol) -> ThresholdRule | None:
    """None unless a threshold is to be fitted."""
    asked = protocol.threshold_rule is not None or protocol.target is not None
    if protocol.threshold:
        if asked:
            raise InputError("Give --threshold or --threshold-rule, not both.")
        return None
    if asked or protocol.validation is not None:
        return ThresholdRule.parse({"rule": protocol.threshold_rule or "youden", "value": protocol.target})
    return None


def thresholds_for(rows: ScoredRows) -> Thresholds:
    protocol = rows.protocol
    rule = threshold_rule(protocol)
    if rule is None:
        if protocol.validation is not None:
            raise InputError("Give --threshold or --validation, not both.")
        return given_thresholds(rows)
    if protocol.validation is not None:
        groups = protocol.group if protocol.drop else ()
        dates = {} if protocol.drop else {"date": None, "birth_date": None}
        held_out = validation_rows(
            rows, protocol.changed(group=groups, **dates), f"threshold was fitted on (rule: {rule})"
        )
        return fitted_thresholds(held_out, rule)
    if protocol.every or not rows.labelled:
        raise InputError(
            "This needs the threshold that is in use. Give it with --threshold, or fit it with --validation."
        )
    return _cross_fitted(rows, rule, protocol.seed)


def given_thresholds(rows: ScoredRows) -> Thresholds:
    protocol, columns = rows.protocol, list(rows.scores.columns)
    if not protocol.threshold:
        are_decisions = (rows.scores.isin((0, 1)) | rows.scores.isna()).all()
        by_column = dict(zip(columns, np.where(are_decisions, 0.5, np.nan), strict=True))
    elif isinstance(protocol.threshold, dict):
        by_column = _by_name(rows, protocol.threshold)
    elif len(protocol.threshold) == 1:
        by_column = dict.fromkeys(columns, protocol.threshold[0])
    elif len(protocol.threshold) == len(protocol.score or protocol.label) == len(rows.models):
        by_column = {
            name: value
            for own, value in zip(rows.models.values(), protocol.threshold, strict=True)
            for name in own
        }
    elif len(protocol.threshold) == len(protocol.score or protocol.label) == len(columns):
        by_column = dict(zip(columns, protocol.threshold, strict=True))
    else:
        raise InputError(
            "Give one number as the threshold, one for each --score, or one by name, as in Effusion=0.3."
        )
    for name, threshold in by_column.items() if protocol.threshold else ():
        _refuse_off_scale(name, threshold, rows.scores[name].to_numpy(), rows.known[name])
    return {model: np.array([by_column[name] for name in own]) for model, own in rows.models.items()}


def validation_rows(rows: ScoredRows, protocol: Protocol, purpose: str) -> ScoredRows:
    """The other patients in `protocol.validation`, who are counted in `rows`."""
    plain = protocol.changed(adjust_for=(), search=(), split=None, since=None)
    held_out = read_rows(protocol.validation, plain, "validation")
    if not held_out.labelled or set(rows.labels) - set(held_out.labels):
        raise InputError("The validation table needs labels, and cases, for every audited finding.")
    order = [held_out.labels.index(label) for label in rows.labels]
    held_out.models = {
        name: [own[at] for at in order]
        for name, own in zip(rows.models, held_out.models.values(), strict=True)
    }
    held_out.labels = rows.labels
    patients = held_out.cohort["patient"].drop_duplicates()
    if protocol.patient is None:
        shared = len(held_out.scores) * np.array_equal(held_out.scores, rows.scores, equal_nan=True)
    else:
        shared = id_key(patients).isin(id_key(rows.cohort["patient"].drop_duplicates())).sum()
    if shared:
        raise InputError(
            f"{shared:,} patients are in both the validation and the audited table, counting ids that differ "
            "only in leading zeros or case as one. Keep each patient in one table."
        )
    if not enough(len(patients)):
        raise InputError(
            f"A threshold needs at least {FEWEST_PATIENTS} validation patients, not {len(patients)}."
        )
    rows.tallies.append(
        Tally(f"Separate validation rows that the {purpose}", len(held_out.cohort), len(patients))
    )
    rows.tallies.extend(
        replace(each, what=f"{each.what}, in the validation table") for each in held_out.tallies
    )
    return held_out


def fitted_thresholds(rows: ScoredRows, rule: ThresholdRule) -> Thresholds:
    thresholds = {model: _fit(rows.truth, rows.scores_of(model), rule) for model in rows.models}
    for model, each in thresholds.items():
        if np.isnan(each).any():
            name = rows.models[model][np.isnan(each).argmax()]
            raise InputError(
                f"The rows to fit on need both positives and negatives with a score in {name!r}."
            )
    return thresholds


def _fit(truth: np.ndarray, scores: np.ndarray, rule: ThresholdRule) -> np.ndarray:
    return np.array([fit_threshold(*pair, rule) for pair in zip(truth.T, scores.T, strict=True)])


def _cross_fitted(rows: ScoredRows, rule: ThresholdRule, seed: int) -> Thresholds:
    fold = (place(rows.cohort["patient"], "threshold", seed) * FOLDS).astype(int)
    rows.remarks.append(
        f"No threshold was given. Each of {FOLDS} parts of the patients is judged at the threshold that the others "
        f"give (rule: {rule})."
    )
    thresholds, truth = {}, rows.truth
    for model in rows.models:
        scores = rows.scores_of(model)
        thresholds[model] = np.array(
            [_fit(truth[fold != at], scores[fold != at], rule) for at in range(FOLDS)]
        )[fold]
    return thresholds


def _by_name(rows: ScoredRows, given: dict[str, float]) -> dict[str, float]:
    """Keys name a column of scores, `model:finding`, a finding, a model or, if empty, all the rest."""
    keys = {
        column: [column, f"{model}:{label}", label, model, ""]
        for model, own in rows.models.items()
        for label, column in zip(rows.labels, own, strict=True)
    }
    known = [name for names in keys.values() for name in names]
    values = {
        loose(named(key, known, "--threshold names no finding or model")): value
        for key, value in given.items()
    }
    thresholds = {}
    for column, names in keys.items():
        if not (found := [values[loose(name)] for name in names if loose(name) in values]):
            raise InputError(
                f"--threshold gives none for {column!r}. Add one, or a plain number for all the rest."
            )
        thresholds[column] = found[0]
    return thresholds


def _refuse_off_scale(name: str, threshold: float, scores: np.ndarray, known: tuple[float, float]) -> None:
    low, high = (0, 1) if are_probabilities(scores) else (np.nanmin(scores), np.nanmax(scores))
    meant_as_probability = 0 < threshold < 1 and low >= 0 and high > 20
    if meant_as_probability or not low <= threshold <= high:
        raise InputError(
            f"The scores in {name!r} run from {np.nanmin(scores):g} to {np.nanmax(scores):g}, so a "
            f"threshold of {threshold:g} looks to be on another scale. Give both on the same one."
        )
    if not known[0] <= threshold <= known[1]:
        bound = f"below {known[0]:g}" if threshold < known[0] else f"above {known[1]:g}"
        raise InputError(
            f"{name!r} gives some scores only as {bound}, so a threshold of {threshold:g} cannot place them. "
            "Export the exact scores."
        )
