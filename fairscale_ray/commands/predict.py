"""`predict`: score raw images with a saved model."""

import os

import numpy as np
import pandas as pd

from fairscale_ray.errors import InputError, some
from fairscale_ray.kernels import KINDS, Distortions
from fairscale_ray.ownership import Output
from fairscale_ray.storage import Place
from fairscale_ray.tables import UTF8, write_csv
from fairscale_ray.terminal import Terminal
from fairscale_ray.training.card import ModelCard
from fairscale_ray.training.model import Model
from fairscale_ray.training.predicting import (
    ImageSource,
    best_device,
    check_masks,
    list_images,
    score_files,
)
from fairscale_ray.training.stated_groups import groups_in


def predict(
    model: str | os.PathLike[str] | Model,
    images: ImageSource,
    out: str | os.PathLike[str] | None = None,
    tta: bool = False,
    decisions: bool = False,
    precision: str | None = None,
    cluster: bool = False,
    quiet: bool = False,
    encoding: str = UTF8,
) -> pd.DataFrame:
    """`path` and a score per label, one row per image, in order.

    `images` is a folder, one file, or a table with `path`. An unreadable image keeps its row, with empty
    scores; the result's `attrs["unreadable"]` gives each such path and the cause. `decisions` adds a 0/1
    column per label, by the model's thresholds. `cluster` uses the Ray cluster in RAY_ADDRESS.
    """
    table = list_images(images, encoding)
    if out and not isinstance(images, pd.DataFrame) and Place.of(out) == Place.of(images):
        raise InputError("--out would overwrite the table of images. Choose another name.")
    file = Output.file(out, "predict") if out else None
    model = model if isinstance(model, Model) else Model.load(Place.of(model), best_device())
    card = model.card
    if tta and card.views is None:
        card = card.model_copy(
            update={"views": Distortions(KINDS).views(3, card.preprocessing.shape).tolist()}
        )
    card = ModelCard.parse(card.model_dump() | {"precision": precision or card.precision})
    if decisions and (not card.thresholds or card.views != model.card.views):
        raise InputError(
            "This model has no thresholds for these scores. For --tta, take a study's `+tta` model."
        )
    check_masks(table, card)
    table["route"] = groups_in(table, card, card.route_by)
    thresholds = card.thresholds_for(groups_in(table, card, card.threshold_by)) if decisions else None
    score = score_files
    if cluster:
        from fairscale_ray.sweep.remote_predict import score_on_cluster as score

    terminal, parts, problems = Terminal(quiet), [], []
    with terminal.progress(f"Scoring {len(table):,} images", len(table)) as update:
        for batch, reasons in score(Model(card, model.networks), table):
            parts.append(batch)
            problems += reasons
            update(len(problems))
    scores = np.concatenate(parts)
    result = pd.concat([table[["path"]], pd.DataFrame(scores, columns=list(card.labels))], axis=1)
    if thresholds is not None:
        calls = np.where(np.isnan(scores + thresholds), np.nan, scores >= thresholds)
        result[[f"{label} decision" for label in card.labels]] = pd.DataFrame(calls).astype("Int8")
    if file:
        write_csv(result, file)
    if unreadable := [(path, why) for path, why in zip(table["path"], problems, strict=True) if why]:
        terminal.say(
            f"{len(unreadable):,} image(s) have no score: {some(f'{p} ({why})' for p, why in unreadable)}"
        )
    result.attrs["unreadable"] = unreadable
    return result
