"""Saliency averaged by group, for several models on the same images."""

from collections.abc import Callable, Iterator, Mapping
from math import prod

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import InputError, suggest
from fairscale_ray.common.groups import group_order
from fairscale_ray.common.task import Task
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.imaging.load import load_preprocessed_mask
from fairscale_ray.inference.explanation import (
    HISTOGRAM_EDGES,
    INTEGRATED_GRADIENTS,
    KINDS,
    Case,
    Explanation,
)
from fairscale_ray.inference.files import check_masks, load_batches
from fairscale_ray.inference.saliency import saliency_maps
from fairscale_ray.inference.scoring import Scorer, as_scores
from fairscale_ray.models.model import Model
from fairscale_ray.models.stated_groups import groups_in

PIXELS_PER_BATCH = 2**17
FindCases = Callable[[Model, pd.DataFrame, str | None], Iterator[Case]]


def sample_patients(table: pd.DataFrame, per_group: int) -> pd.DataFrame:
    """A seeded draw from each `group`, with one image per `patient` if that column is there."""
    shuffled = table.dropna(subset="group").sample(frac=1, random_state=0)
    if "patient" in table:
        shuffled = shuffled.drop_duplicates("patient")
    return shuffled.groupby("group").head(per_group).reset_index(drop=True)


def cases(model: Model, table: pd.DataFrame, label: str | None) -> Iterator[Case]:
    """Each readable row's maps: for `label` or, among classes that it is none of, for the model's own answer."""
    card = model.card
    if label and card.task is Task.MULTI_LABEL and label not in card.labels:
        raise InputError(f"The model has no label {label!r}. {suggest(label, card.labels)}")
    check_masks(table, card)
    routes = card.routes_for(groups_in(table, card, card.route_by))
    scorer = Scorer(DirectPipeline(model.device, card.mean, card.std), bf16=False)
    for batch in load_batches(table, card, max(1, PIXELS_PER_BATCH // prod(card.preprocessing.shape))):
        for route, network in enumerate(model.networks):
            chosen = (routes[batch.rows] == route) & batch.readable
            if not chosen.any():
                continue
            pixels = batch.pixels[chosen]
            scores = as_scores(scorer.outputs(network, pixels).logits, card.task).cpu().numpy()
            if card.task is Task.EXCLUSIVE and label not in card.labels:
                outputs = scores.argmax(1)
            else:
                outputs = np.full(len(pixels), card.labels.index(label or card.labels[0]))
            maps = saliency_maps(network, card, pixels, outputs)
            for at, row in enumerate(batch.rows[chosen]):
                yield Case(row, pixels[at], scores[at, outputs[at]], {kind: maps[kind][at] for kind in maps})


def explain_groups(
    models: Mapping[str, Model],
    table: pd.DataFrame,
    label: str | None,
    progress: Callable[[float], None],
    cases: FindCases = cases,
) -> Explanation:
    """`table` has `path`, `file`, `mask_file` and `group`."""
    sums: dict[tuple[str, str, str], np.ndarray] = {}
    histograms = {name: np.zeros(len(HISTOGRAM_EDGES) - 1, int) for name in models}
    records, scores = [], table[["path", "group"]].assign(**dict.fromkeys(models, np.nan))
    for name, model in models.items():
        for case in cases(model, table, label):
            file, mask_file, group = table.loc[case.row, ["file", "mask_file", "group"]]
            mask = load_preprocessed_mask(file, mask_file, model.card.preprocessing) if mask_file else np.nan
            shares = {kind: abs(found) / max(abs(found).sum(), 1e-30) for kind, found in case.maps.items()}
            for kind, picture in {"image": case.pixels.astype(np.float32), **shares}.items():
                sums[name, group, kind] = sums.get((name, group, kind), 0) + picture
            for kind, share in shares.items():
                inside = (share * mask).sum() if share.any() else np.nan  # Grad-CAM can be 0 everywhere
                records.append((name, group, kind, inside, np.mean(mask)))
            strength = abs(case.maps[INTEGRATED_GRADIENTS]) * case.maps[INTEGRATED_GRADIENTS].size
            histograms[name] += np.histogram(strength.clip(*HISTOGRAM_EDGES[[0, -1]]), HISTOGRAM_EDGES)[0]
            scores.loc[case.row, name] = case.score
            progress(len(records) / len(KINDS))
    if not records:
        raise InputError(
            "None of the images could be read. `fairscale-ray predict` gives the cause for each."
        )
    each = pd.DataFrame(records, columns=["model", "group", "map", "inside_mask", "mask_area"])
    grouped = each.groupby(["model", "group", "map"], sort=False)
    summary = grouped.mean().assign(patients=grouped.size())[["patients", "inside_mask", "mask_area"]]
    order = [
        (name, group, kind) for name in models for group in group_order(table["group"]) for kind in KINDS
    ]
    summary = summary.loc[[key for key in order if key in summary.index]]
    means = {
        (name, group, kind): total / summary["patients"][name, group, INTEGRATED_GRADIENTS]
        for (name, group, kind), total in sums.items()
    }
    unreadable = int(scores[list(models)].isna().any(axis=1).sum())
    return Explanation(summary.reset_index(), means, histograms, scores, unreadable)


def telling_cases(
    models: Mapping[str, Model],
    table: pd.DataFrame,
    explanation: Explanation,
    label: str | None,
    count: int,
    cases: FindCases = cases,
) -> dict[int, dict[str, Case]]:
    """By row and model. Per group, the rows where the second model takes away most of the first one's score; with
    one model, those that it scores highest."""
    first, *others = (explanation.scores[name] for name in models)
    interest = (first - others[0] if others else first).dropna().sort_values(ascending=False)
    rows = interest.groupby(explanation.scores["group"]).head(count).index
    found: dict[int, dict[str, Case]] = {row: {} for row in rows}
    for name, model in models.items() if count else ():
        for case in cases(model, table.loc[rows].reset_index(drop=True), label):
            found[rows[case.row]][name] = case
    return found
