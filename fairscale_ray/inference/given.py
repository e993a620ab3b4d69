"""Scoring precomputed features, with a model of a study that had `data.features`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from fairscale_ray.cohort.features import Vectors, read_vectors, same_features
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.groups import source_columns
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.inference.files import ImageSource
from fairscale_ray.inference.predicting import ScoredBatch, predict_table
from fairscale_ray.inference.scoring import routed_scores
from fairscale_ray.models.card import ModelCard
from fairscale_ray.models.model import Model
from fairscale_ray.models.stated_groups import keep_stated


def predict_features(
    model: Model, source: ImageSource, terminal: Terminal, decisions: bool = False, encoding: str = UTF8
) -> pd.DataFrame:
    """As `predict_table`. `path` is each row's id or, for an array, its number."""
    vectors = _read(source, model.card, encoding)
    numbers = "row " + pd.Series(np.arange(len(vectors.values)) + 1).astype("str")
    stated = pd.DataFrame(index=numbers.index) if vectors.others is None else vectors.others
    table = keep_stated(stated).assign(path=numbers if vectors.ids is None else vectors.ids, mask_file=None)

    @torch.no_grad()
    def score(model: Model, table: pd.DataFrame) -> Iterator[ScoredBatch]:
        features = torch.from_numpy(vectors.values)
        scores = routed_scores(
            model.card,
            table["route"].to_numpy(int),
            lambda route, rows: model.networks[route](features[rows].to(model.device)).logits[:, None],
        )
        usable = np.isfinite(vectors.values).all(1)
        scores[~usable] = np.nan
        yield ScoredBatch(
            scores, [None if each else "its features are blank or not finite" for each in usable]
        )

    return predict_table(model, table, terminal, decisions, score)


def _read(source: ImageSource, card: ModelCard, encoding: str) -> Vectors:
    others = [*card.labels, *(column for spec in card.attributes.values() for column in source_columns(spec))]
    named = card.feature_names if any(card.feature_names) else ()
    vectors = read_vectors(
        source if isinstance(source, pd.DataFrame) else Location.of(source), encoding, others, wanted=named
    )
    if not same_features(vectors.names, card.feature_names):
        names = f": {some(named)}" if named else ""
        raise InputError(
            f"This model takes {len(card.feature_names):,} features{names}. These are {len(vectors.names):,}."
        )
    return vectors
