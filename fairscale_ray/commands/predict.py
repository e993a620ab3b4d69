"""`predict`: score raw images with a saved model."""

import os

import pandas as pd

from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, write_csv
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.inference.files import ImageSource, list_images
from fairscale_ray.inference.predicting import predict_table, score_files
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.devices import best_device
from fairscale_ray.models.model import Model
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
) -> pd.DataFrame:
    """`path` and a score per label, one row per image, in order.

    `images` is a folder, one file, or a table with `path`. An unreadable image keeps its row, with empty
    scores; the result's `attrs["unreadable"]` gives each such path and the cause. `decisions` adds a 0/1
    column per label, by the model's thresholds. `cluster` uses the Ray cluster in RAY_ADDRESS.
    """
    table = list_images(images, encoding)
    if out and not isinstance(images, pd.DataFrame) and Location.of(out) == Location.of(images):
        raise InputError("--out would overwrite the table of images. Choose another name.")
    file = Output.file(out, "predict") if out else None
    model = model if isinstance(model, Model) else Model.load(Location.of(model), best_device())
    card = ModelCard.parse(model.card.model_dump() | {"precision": precision or model.card.precision})
    if tta and card.views is None:  # its thresholds were fitted on other scores
        views = Distortions(KINDS).views(3, card.preprocessing.shape).tolist()
        card = card.model_copy(update={"views": views, "thresholds": {}})
    score = score_files
    if cluster:
        from fairscale_ray.cluster.remote_predict import score_on_cluster as score

    terminal = Terminal(quiet)
    result = predict_table(Model(card, model.networks), table, terminal, decisions, score)
    if file:
        write_csv(result, file)
    if unreadable := result.attrs["unreadable"]:
        causes = some(f"{path} ({why})" for path, why in unreadable)
        terminal.say(f"{len(unreadable):,} image(s) have no score: {causes}")
    return result
