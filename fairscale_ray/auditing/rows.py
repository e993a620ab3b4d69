"""Estimates laid out as the rows of the metrics, gaps and comparisons tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.auditing.checks import floor_checks, loss_checks
from fairscale_ray.auditing.comparisons import FELL, gap_changes, group_changes
from fairscale_ray.auditing.criteria import Limits
from fairscale_ray.auditing.estimates import Estimates
from fairscale_ray.auditing.gaps import describe_gaps, from_reference, named_measures
from fairscale_ray.auditing.metrics import ADJUSTED, ALL, ALPHA, GAP, MATCHED, METRICS, is_no_finding
from fairscale_ray.auditing.population import Grouping, Population
from fairscale_ray.auditing.settings import Primary
from fairscale_ray.auditing.verdicts import INCONCLUSIVE, Judge

METRIC_COLUMNS = [
    "method", "seed", "split", "label", "attribute", "group", "metric", "estimate", "low", "high",
    "images", "patients", "positives", "note", "patients_used",
]  # fmt: skip
GAP_COLUMNS = [
    "method", "seed", "split", "label", "attribute", "metric", "gap", "low", "high", "noise_floor",
    "verdict", "median_distance", "mean_pairwise", "worst_group", "worst", "best_group", "best",
    "more_positive_patients", "note", "margin",
]  # fmt: skip
COMPARISON_COLUMNS = [
    "method", "reference", "split", "label", "attribute", "group", "metric", "change", "low", "high",
    "finding", "primary", "before", "after", "effect", "levelling_down", "seeds", "patients_used",
    "note",
]  # fmt: skip
_CELL = ["label", "attribute", "group", "metric"]
FLOOR_COLUMNS = ["method", *_CELL, "estimate", "low", "high", "limit", "verdict", "patients_used", "note"]
LOSS_COLUMNS = [
    "method", "reference", *_CELL, "before", "after", "change", "low", "high", "limit", "verdict",
    "patients_used", "note",
]  # fmt: skip
DIFFERENCE_COLUMNS = ["method", *_CELL, "reference", "difference", "low", "high"]


def compared(population: Population) -> list[Grouping]:
    """The attributes that have any group at all."""
    return [each for each in population.groupings[1:] if each.compared.stop > each.compared.start]


def metric_rows(population: Population, each: Estimates) -> pd.DataFrame:
    used, positive = ~np.isnan(population.truth), population.truth == 1
    if len(population.labels) > 1:
        used, positive = (np.column_stack([rows, rows.any(1)]) for rows in (used, positive))

    def count(chosen: np.ndarray) -> np.ndarray:
        """[images or patients, label, 1, group]"""
        by_label = [
            np.hstack([by.membership.count(rows) for by in population.groupings]) for rows in chosen.T
        ]
        return np.stack(by_label, axis=1)[:, :, None]

    (images, patients), (positives, _) = count(used), count(positive)
    low, high = each.bounds(ALPHA / 2)
    columns = {"estimate": each.value, "low": low, "high": high, "note": each.note}
    columns |= {"images": images, "patients": patients, "positives": positives}
    columns |= {"patients_used": each.patients.astype(int)}
    return _frame(population, each.metrics, population.groups, columns, leave_out=MATCHED)


def gap_rows(population: Population, each: Estimates, judge: Judge | None) -> list[pd.DataFrame]:
    positive = population.truth == 1
    whole = population.groupings[0]
    positive_patients = np.array(
        [whole.membership.count(rows).patients for rows in (*positive.T, positive.any(1))]
    )
    frames = []
    for grouping in compared(population):
        part = each.groups(grouping.compared, grouping.reference)
        gaps = describe_gaps(part, grouping.names[: part.value.shape[-1]])
        shape = gaps["gap"].shape
        unjudged = {
            "verdict": np.full(shape, None),
            "growth": np.full(shape, np.nan),
            "margin": np.full(shape, np.nan),
        }
        gaps |= judge.columns(grouping) if judge else unjudged
        named = named_measures(part, gaps)
        if judge:
            named["equalised_odds"] |= judge.equalised_odds(gaps, named["equalised_odds"]["low"])
        for name, column in gaps.items():
            empty = np.full(len(column), None if column.dtype == object else np.nan)
            gaps[name] = np.column_stack([column, *(measure.get(name, empty) for measure in named.values())])
        if judge:
            blocked = ~judge.useful[:, None] & (gaps["verdict"] == INCONCLUSIVE) & (gaps["note"] == "")
            gaps["note"][blocked] = "the model is not shown to beat chance"
        growth = gaps.pop("growth")
        gaps["more_positive_patients"] = np.ceil((growth - 1) * positive_patients[: len(growth)])
        columns = {name: column[..., None] for name, column in gaps.items()}
        frames.append(
            _frame(population, [*part.metrics, *named], [(grouping.attribute, GAP)], columns, MATCHED)
        )
    return frames


def difference_rows(population: Population, each: Estimates) -> list[pd.DataFrame]:
    frames = []
    for grouping in population.groupings:
        if grouping.reference is not None:
            part = each.groups(grouping.compared, grouping.reference).only(
                ["auroc", "tpr", "fpr", "selection_rate"]
            )
            frame = _frame(
                population, part.metrics, population.groups[grouping.compared], from_reference(part)
            )
            frames.append(
                frame.dropna(subset="difference").assign(reference=grouping.names[grouping.reference])
            )
    return frames


def floor_rows(population: Population, each: Estimates, floors: Limits) -> pd.DataFrame:
    columns = floor_checks(population, each.only(floors.metrics), floors)
    return _frame(population, floors.metrics, population.groups, columns).dropna(subset="limit")


def loss_rows(
    population: Population,
    before: Estimates,
    after: Estimates,
    losses: Limits,
    judged: Sequence[str],
    models: int,
) -> pd.DataFrame:
    metrics = list(dict.fromkeys([*judged, "tpr"]))  # the intervals of all changes need the TPR's size
    columns = loss_checks(population, before.only(metrics), after.only(metrics), losses, list(judged), models)
    frame = _frame(population, metrics, population.groups, columns)
    return frame.dropna(subset="limit").astype({"patients_used": int})


def comparison_rows(
    population: Population,
    before: Estimates,
    after: Estimates,
    primary: Primary,
    claims: int,
    every_label: bool,
) -> list[pd.DataFrame]:
    """`claims` is the number of methods that share the primary claim's error rate.

    With `every_label`, that claim is made of each label, and every claim's error rate is shared among the labels.
    """
    level = ALPHA / len(population.labels) if every_label else ALPHA
    metrics = [name for name in before.metrics if METRICS[name].compared]
    before, after = before.only(metrics), after.only(metrics)
    by_group = group_changes(before, after, level)
    frames = [
        _frame(population, metrics, population.groups, by_group | {"primary": False, "levelling_down": False})
    ]
    claimed = np.isin(population.labels_and_macro, population.labels if every_label else [str(primary.label)])
    for grouping in compared(population):
        is_primary = np.outer(claimed, np.array(metrics) == primary.metric)
        is_primary &= grouping.attribute == primary.attribute
        alpha = np.where(is_primary, level / claims, level)
        old, new = (side.groups(grouping.compared, grouping.reference) for side in (before, after))
        gaps = gap_changes(old, new, alpha)
        harmed = (by_group["effect"][..., grouping.compared] == "worse").any(-1)
        # With overall TPR held fixed, one group's gain is another's loss.
        harmed &= ~np.isin(metrics, MATCHED)
        gaps |= {"primary": is_primary, "levelling_down": (gaps["finding"] == FELL) & harmed}
        columns = {name: column[..., None] for name, column in gaps.items()}
        frames.append(_frame(population, metrics, [(grouping.attribute, GAP)], columns))
    return frames


def _frame(
    population: Population,
    metrics: list[str],
    groups: list[tuple[str, str]],
    columns: Mapping[str, Any],
    leave_out: Sequence[str] = (),
) -> pd.DataFrame:
    """One row for each label, group and metric that apply to one another."""
    labels = population.labels_and_macro
    attribute, group = np.array(groups, object).T
    label, metric = np.array(labels, object)[:, None, None], np.array(metrics, object)[:, None]
    unadjusted = [ALL, *(each.attribute for each in population.groupings if each.case_mix is None)]
    applies = (metric != "underdiagnosis") | np.array([is_no_finding(name) for name in labels])[:, None, None]
    applies = applies & ~(np.isin(metric, list(ADJUSTED)) & np.isin(attribute, unadjusted))
    applies = (applies & ~np.isin(metric, leave_out)).swapaxes(1, 2)
    keys = {"label": label, "attribute": attribute, "group": group, "metric": metric}
    shape = (len(labels), len(metrics), len(groups))
    return pd.DataFrame(
        {
            name: np.broadcast_to(column, shape).swapaxes(1, 2)[applies]
            for name, column in (keys | dict(columns)).items()
        }
    )
