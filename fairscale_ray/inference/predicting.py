"""A table of raw files to a table of scores."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.feed.pipeline import DirectPipeline
from fairscale_ray.inference.files import FROM_HEADERS, Batch, check_masks, load_batches
from fairscale_ray.inference.scoring import Scorer, scoring_batch
from fairscale_ray.models.devices import tune_device, uses_bf16
from fairscale_ray.models.model import Model
from fairscale_ray.models.stated_groups import groups_in
from fairscale_ray.repairs.recalibration import calibrated


class ScoredBatch(NamedTuple):
    scores: np.ndarray
    problems: list[str | None]
    """Why each image with no score could not be read."""


def score_files(model: Model, table: pd.DataFrame) -> Iterator[ScoredBatch]:
    """On this machine. `table` has `file`, `mask_file` and `route`."""
    card, device = model.card, model.device
    tune_device(device)
    scorer = Scorer(DirectPipeline(device, card.mean, card.std), uses_bf16(card.precision, device))
    routes = table["route"].to_numpy(int)

    def score(scorer: Scorer, batch: Batch) -> ScoredBatch:
        scores = scorer.scores(model, batch.pixels, routes[batch.rows])
        scores[~batch.readable] = np.nan
        return ScoredBatch(scores, batch.problems)

    size = scoring_batch(card.preprocessing.shape, device)
    return scorer.map(score, load_batches(table, card, size), len(table) // size, model.networks)


def predict_table(
    model: Model,
    table: pd.DataFrame,
    terminal: Terminal,
    decisions: bool = False,
    score: Callable[[Model, pd.DataFrame], Iterator[ScoredBatch]] = score_files,
) -> pd.DataFrame:
    """`path` and a score per label. `attrs["unreadable"]` gives each path with no score, and the cause."""
    card = model.card
    if decisions and not card.thresholds:
        raise InputError(
            "This model has no thresholds for these scores. For --tta, take a study's `+tta` model."
        )
    check_masks(table, card)
    headers = table[[name for name in table.attrs.get(FROM_HEADERS, ()) if name not in card.labels]]
    table = table.assign(route=card.routes_for(groups_in(table, card, card.route_by)))
    thresholds = card.thresholds_for(groups_in(table, card, card.threshold_by)) if decisions else None
    calibration_groups = groups_in(table, card, card.calibration_by)
    batches, problems = [], []
    with terminal.progress(f"Scoring {len(table):,} images", len(table)) as update:
        for batch in score(model, table):
            batches.append(batch.scores)
            problems += batch.problems
            update(len(problems))
    scores = calibrated(np.concatenate(batches), calibration_groups, card.calibration)
    result = pd.concat([table[["path"]], pd.DataFrame(scores, columns=list(card.labels))], axis=1)
    if thresholds is not None:
        calls = np.where(np.isnan(scores + thresholds), np.nan, scores >= thresholds)
        result[[f"{label} decision" for label in card.labels]] = pd.DataFrame(calls).astype("Int8")
    result[headers.columns] = headers
    result.attrs["unreadable"] = [
        (path, why) for path, why in zip(table["path"], problems, strict=True) if why
    ]
    return result
