"""`predict`: score raw images with a saved model."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, write_csv
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.inference.files import ImageSource, list_images
from fairscale_ray.inference.given import predict_features
from fairscale_ray.inference.predicting import ScoredBatch, predict_table, score_files
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.devices import best_device
from fairscale_ray.models.model import EncoderSource, Model
from fairscale_ray.results.ownership import Output
from fairscale_warp import KINDS, Distortions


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
    encoder: EncoderSource = None,
) -> pd.DataFrame:
    """`path` and a score per label, one row per image, in order.

    `images` is a folder, one file, or a table with `path`; for a model of `data.features`, a file of features.
    An unreadable image keeps its row, with empty scores; the result's `attrs["unreadable"]` gives each such path
    and the cause. `decisions` adds a 0/1 column per label, by the model's thresholds. `cluster` uses the Ray
    cluster in RAY_ADDRESS. A model with your own encoder needs `encoder`: the file that defines it, or the module.
    DICOM files that come with no table gain `patient`, `sex`, `age` and `view` from their headers.
    """
    if out and not isinstance(images, pd.DataFrame) and Location.of(out) == Location.of(images):
        raise InputError("--out would overwrite the table of images. Choose another name.")
    file = Output.file(out, "predict") if out else None
    model = model if isinstance(model, Model) else Model.load(Location.of(model), best_device(), encoder)
    terminal = Terminal(quiet)
    if model.card.feature_names:
        if tta or cluster:
            raise InputError("This model scores features, so --tta and --cluster do not apply. Remove them.")
        result = predict_features(model, images, terminal, decisions, encoding)
    else:
        score: Callable[[Model, pd.DataFrame], Iterator[ScoredBatch]] = score_files
        if cluster:
            from fairscale_ray.cluster.remote_predict import score_on_cluster

            score = partial(score_on_cluster, terminal)

        model = Model(_card_in_use(model.card, tta, precision), model.networks)
        result = predict_table(model, list_images(images, encoding), terminal, decisions, score)
    if file:
        write_csv(result, file)
    if unreadable := result.attrs["unreadable"]:
        causes = some(f"{path} ({why})" for path, why in unreadable)
        terminal.say(f"{len(unreadable):,} image(s) have no score: {causes}")
    return result


def _card_in_use(card: ModelCard, tta: bool, precision: str | None) -> ModelCard:
    card = ModelCard.parse(card.model_dump() | {"precision": precision or card.precision})
    if not tta or card.views is not None:
        return card
    if card.calibration:
        raise InputError("This model's calibration was fitted without --tta. Take a study's `+tta` model.")
    views = Distortions(KINDS).views(3, card.preprocessing.shape).tolist()
    return card.model_copy(update={"views": views, "thresholds": {}})  # those were fitted on other scores
