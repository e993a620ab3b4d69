"""Audit any model's scores."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from fairscale_ray.auditing.engine import Audit, Scored, audit_scores, complete_settings
from fairscale_ray.auditing.inputs import Layout, ScoredRows, read_rows
from fairscale_ray.auditing.measure import are_probabilities
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import attribute_name
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, Tally, enough
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, Source, Uncertain, id_key
from fairscale_ray.report.export import write_tables
from fairscale_ray.results.ownership import FINDINGS, Output

Names = str | Sequence[str]
ONE_MODEL = "model"


def audit(
    table: Source,
    *,
    label: Names,
    group: Names,
    score: Names = (),
    patient: str | None = None,
    one_row_per_patient: bool = False,
    threshold: float | Sequence[float] | None = None,
    validation: Source | None = None,
    threshold_rule: str | None = None,
    target: float | None = None,
    margin: float | None = None,
    verdict_metric: Names = (),
    primary_metric: str | None = None,
    demographics: Source | None = None,
    on: str | None = None,
    adjust_for: Names = (),
    split: str | None = None,
    uncertain: Uncertain = "negative",
    encoding: str = UTF8,
    resamples: int = 1000,
    seed: int = 0,
    out: str | os.PathLike[str] | Location | None = None,
) -> Audit:
    """Metrics by group, gaps, verdicts and, for one label with several scores, comparisons with the first.

    The arguments are the options of `fairscale-ray audit`, and any table may be a DataFrame. With `out`,
    the tables and the report are written there.
    """
    if (patient is None) != one_row_per_patient:
        raise InputError(
            "Give either --patient, the column of patient ids, or --one-row-per-patient if no patient has "
            "two rows. Counting one patient's images as independent makes intervals too narrow."
        )
    labels, scores = _paired(_listed(label), _listed(score))
    groups, adjusters = (list(dict.fromkeys(_listed(specs))) for specs in (group, adjust_for))
    attributes = [attribute_name(spec) for spec in groups]
    if uncertain not in get_args(Uncertain):
        raise InputError(f"--uncertain cannot be {uncertain!r}. {suggest(uncertain, get_args(Uncertain))}")
    complete_settings(AuditSettings(), labels, attributes, scores)  # refuses what it can before any reading
    layout = Layout(labels, scores, groups, adjusters, patient, demographics, on, split, uncertain, encoding)
    folder = None if out is None else Output.folder(out, "audit")
    if folder:
        folder.reserve(*FINDINGS)
    rows = read_rows(table, layout)
    if validation is None:
        if threshold_rule is not None or target is not None:
            raise InputError(
                "A threshold is never fitted on the audited rows. Give a table with --validation."
            )
        thresholds = _given_thresholds(threshold, layout, rows)
    elif threshold is None:
        rule = ThresholdRule.parse({"rule": threshold_rule or "youden", "value": target})
        thresholds = _fitted_thresholds(validation, rule, layout, rows)
    else:
        raise InputError("Give --threshold or --validation, not both.")

    judged = ("auroc",) if np.isnan(thresholds).all() else AuditSettings().verdict_metrics
    settings = AuditSettings.parse(
        {
            "resamples": resamples,
            "margin": margin,
            "verdict_metrics": _listed(verdict_metric) or judged,
            "adjust_for": adjusters,
            "primary": {"metric": primary_metric or judged[0]},
            "seed": seed,
        }
    )
    if len(labels) > 1:
        models = [Scored(ONE_MODEL, None, rows.scores.to_numpy(), thresholds)]
    else:
        models = [
            Scored(name, None, rows.scores[[name]].to_numpy(), thresholds[at])
            for at, name in enumerate(scores)
        ]
    result = audit_scores(rows.cohort, labels, attributes, models, settings, rows.split)
    result.tallies.extend(rows.tallies)
    if len(labels) > 1:
        for frame in (result.metrics, result.gaps):
            frame["method"] = frame["label"].map(dict(zip(labels, scores, strict=True))).fillna(ONE_MODEL)
    if folder:
        _write(result, folder)
    return result


def _write(result: Audit, out: Location) -> None:
    from fairscale_ray.report.audit import audit_sections
    from fairscale_ray.report.page import write_report

    write_tables([result], out)
    write_report(out / "report.html", "Fairness audit", audit_sections([result]))


def _listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _paired(labels: list[str], scores: list[str]) -> tuple[list[str], list[str]]:
    distinct, scores = list(dict.fromkeys(labels)), scores or labels
    if not labels or len(set(scores)) < len(scores) or len(distinct) not in (1, len(scores)):
        raise InputError(
            f"{len(labels)} labels and {len(scores)} scores do not pair up. Give each label its own score "
            "column, or one label and several scores to compare models."
        )
    return distinct, scores


def _given_thresholds(given: float | Sequence[float] | None, layout: Layout, rows: ScoredRows) -> np.ndarray:
    if given is None:
        are_decisions = (rows.scores.isin((0, 1)) | rows.scores.isna()).all()
        return np.where(are_decisions, 0.5, np.nan)
    if np.size(given) not in (1, len(layout.scores)) or not np.isfinite(given).all():
        raise InputError(
            f"Give one number as the threshold, or one for each of the {len(layout.scores)} scores."
        )
    thresholds = np.broadcast_to(np.asarray(given, np.float64), len(layout.scores))
    for name, threshold, scores in zip(layout.scores, thresholds, rows.scores.to_numpy().T, strict=True):
        low, high = (0, 1) if are_probabilities(scores) else (np.nanmin(scores), np.nanmax(scores))
        meant_as_probability = 0 < threshold < 1 and low >= 0 and high > 20
        if meant_as_probability or not low <= threshold <= high:
            raise InputError(
                f"The scores in {name!r} run from {np.nanmin(scores):g} to {np.nanmax(scores):g}, so a "
                f"threshold of {threshold:g} looks to be on another scale. Give both on the same one."
            )
    return thresholds


def _fitted_thresholds(source: Source, rule: ThresholdRule, layout: Layout, rows: ScoredRows) -> np.ndarray:
    held_out = read_rows(source, replace(layout, groups=[], adjusters=[], split=None), "validation")
    patients, scores = held_out.cohort["patient"].drop_duplicates(), held_out.scores.to_numpy()
    if layout.patient is None:
        shared = len(scores) * np.array_equal(scores, rows.scores, equal_nan=True)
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
    truth = np.broadcast_to(held_out.cohort[layout.labels].to_numpy(np.float64), scores.shape)
    thresholds = np.array([fit_threshold(*pair, rule) for pair in zip(truth.T, scores.T, strict=True)])
    if np.isnan(thresholds).any():
        name = layout.scores[np.isnan(thresholds).argmax()]
        raise InputError(
            f"The validation table needs both positive and negative rows with a score in {name!r}."
        )
    described = rule.rule if rule.value is None else f"{rule.rule} {rule.value:g}"
    rows.tallies.append(
        Tally(
            f"Separate validation rows that the threshold was fitted on (rule: {described})",
            len(truth),
            len(patients),
        )
    )
    rows.tallies.extend(
        replace(each, what=f"{each.what}, in the validation table") for each in held_out.tallies
    )
    return thresholds
