"""Saliency averaged by group, for several models on the same images."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.errors import InputError, suggest
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.groups import group_order
from fairscale_ray.imaging.load import load_view_mask
from fairscale_ray.shortcuts.saliency import KINDS, saliency_maps
from fairscale_ray.training.model import Model
from fairscale_ray.training.predicting import check_masks, load_batches
from fairscale_ray.training.scoring import activate, run_views, same_views
from fairscale_ray.training.stated_groups import groups_in

# Of a pixel's attribution over the value that an even spread of one logit would give it.
HISTOGRAM_EDGES = np.logspace(-3, 4, 57)


class Case(NamedTuple):
    row: int
    pixels: np.ndarray
    output: str
    score: float
    maps: dict[str, np.ndarray]


@dataclass(frozen=True)
class Explanation:
    summary: pd.DataFrame
    """`model, group, map, patients, inside_mask, mask_area`: the mean share of saliency inside the mask."""
    means: dict[tuple[str, str, str], np.ndarray]
    """By model, group and map (or `image`). Each saliency map counts equally, by absolute value."""
    histograms: dict[str, np.ndarray]
    """Per model, how many pixels' integrated gradients fall between HISTOGRAM_EDGES."""
    scores: pd.DataFrame
    """`path, group` and each model's score for the explained output."""
    unreadable: int


def sample_patients(table: pd.DataFrame, per_group: int) -> pd.DataFrame:
    """A seeded draw from each `group`, with one image per `patient` if that column is there."""
    shuffled = table.dropna(subset="group").sample(frac=1, random_state=0)
    if "patient" in table:
        shuffled = shuffled.drop_duplicates("patient")
    return shuffled.groupby("group").head(per_group).reset_index(drop=True)


def cases(model: Model, table: pd.DataFrame, label: str | None) -> Iterator[Case]:
    """Each readable row's maps: for `label`, or for an attribute network's own answer."""
    card = model.card
    if label and not card.exclusive and label not in card.labels:
        raise InputError(f"The model has no label {label!r}. {suggest(label, card.labels)}")
    check_masks(table, card)
    routes = pd.Index(card.routes).get_indexer(groups_in(table, card, card.route_by))
    feed, size = (
        DirectPipeline(model.device, card.mean, card.std),
        max(1, 2**17 // prod(card.preprocessing.shape)),
    )
    for step, (pixels, problems) in enumerate(load_batches(table, card, size)):
        rows = step * size + np.arange(len(pixels))
        for route, network in enumerate(model.networks):
            if not (chosen := (routes[rows] == route) & (np.array(problems) == "")).any():
                continue
            logits = run_views(network, feed, pixels[chosen], same_views(None, chosen.sum()), False)[0]
            scores = activate(logits[:, 0].cpu(), card.exclusive).numpy()
            fixed = 0 if card.exclusive else card.labels.index(label or card.labels[0])
            outputs = scores.argmax(1) if card.exclusive else np.full(len(scores), fixed)
            maps = saliency_maps(network, card, pixels[chosen], outputs)
            for at, (row, output) in enumerate(zip(rows[chosen], outputs, strict=True)):
                own = {kind: found[at] for kind, found in maps.items()}
                yield Case(row, pixels[chosen][at], card.labels[output], scores[at, output], own)


def explain_groups(
    models: Mapping[str, Model], table: pd.DataFrame, label: str | None, progress: Callable[[float], None]
) -> Explanation:
    """`table` has `path`, `file`, `mask_file` and `group`."""
    sums: dict[tuple[str, str, str], np.ndarray] = {}
    histograms = {name: np.zeros(len(HISTOGRAM_EDGES) - 1, int) for name in models}
    records, scores = [], table[["path", "group"]].assign(**dict.fromkeys(models, np.nan))
    for name, model in models.items():
        for case in cases(model, table, label):
            file, mask_file, group = table.loc[case.row, ["file", "mask_file", "group"]]
            mask = load_view_mask(file, mask_file, model.card.preprocessing) if mask_file else np.nan
            shares = {kind: abs(found) / max(abs(found).sum(), 1e-30) for kind, found in case.maps.items()}
            for kind, picture in {"image": case.pixels.astype(np.float32), **shares}.items():
                sums[name, group, kind] = sums.get((name, group, kind), 0) + picture
            for kind, share in shares.items():
                inside = (share * mask).sum() if share.any() else np.nan  # Grad-CAM can be 0 everywhere
                records.append((name, group, kind, inside, np.mean(mask)))
            strength = np.clip(abs(case.maps[KINDS[1]]) * case.pixels.size, *HISTOGRAM_EDGES[[0, -1]])
            histograms[name] += np.histogram(strength, HISTOGRAM_EDGES)[0]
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
    means = {key: total / summary["patients"][(*key[:2], KINDS[1])] for key, total in sums.items()}
    return Explanation(
        summary.reset_index(), means, histograms, scores, int(scores[list(models)].isna().any(axis=1).sum())
    )


def telling_rows(scores: pd.DataFrame, count: int) -> list[int]:
    """Per group, the rows where the second model takes away most of the first one's score; with one model,
    those that it scores highest."""
    first, *others = (scores[name] for name in scores.columns[2:])
    interest = first - others[0] if others else first
    return list(interest.dropna().sort_values(ascending=False).groupby(scores["group"]).head(count).index)
