"""A model from 8-bit pixels to scores and calls, as one ONNX graph."""

import logging
import warnings
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from fairscale_ray.common.rows import join_groups
from fairscale_ray.inference.scoring import as_scores
from fairscale_ray.models.card import UNROUTED, ModelCard
from fairscale_ray.models.model import Model
from fairscale_ray.repairs.recalibration import LEAST_SCORE, lines_for
from fairscale_warp.grids import sampling_grid


def group_table(card: ModelCard) -> list[dict[str, str | None]]:
    """Every combination of the groups that the model must be told. The first has none stated."""
    names = sorted({*card.route_by, *card.threshold_by, *card.calibration_by})
    choices = ([None, *card.groups[name]] for name in names)
    return [dict(zip(names, each, strict=True)) for each in product(*choices)]


def cells(card: ModelCard, attributes: tuple[str, ...]) -> np.ndarray:
    table = group_table(card)
    return join_groups([[each[name] for each in table] for name in attributes], len(table))


class Graph(nn.Module):
    """Whatever depends on the patient's group is looked up by its place in `group_table`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.card = card = model.card
        self.networks = nn.ModuleList(model.networks).eval()
        shape, routes = card.preprocessing.shape, card.routes_for(cells(card, card.route_by))[:, None]
        used = (routes == np.arange(len(card.routes))) | (routes == UNROUTED)
        self.shares = _buffer(used / used.sum(1, keepdims=True))
        self.thresholds = _buffer(card.thresholds_for(cells(card, card.threshold_by)))
        self.lines = (
            _buffer(lines_for(cells(card, card.calibration_by), card.calibration))
            if card.calibration
            else None
        )
        self.mean, self.std = (
            _buffer(np.reshape(each, (-1, *[1] * len(shape))), torch.float32)
            for each in (card.mean, card.std)
        )
        self.grids = (
            None if card.views is None else _buffer(sampling_grid(np.array(card.views), shape), torch.float32)
        )

    def forward(self, pixels: Tensor, group: Tensor | None = None) -> tuple[Tensor, Tensor]:
        rows, channels = pixels.shape[0], int(self.card.preprocessing.channels)
        images = pixels.reshape(rows, channels, *self.card.preprocessing.shape).float() / 255
        if self.grids is not None:
            grids = self.grids.repeat(rows, *[1] * (self.grids.ndim - 1))
            images = nn.functional.grid_sample(
                images.repeat_interleave(len(self.grids), 0), grids, align_corners=False
            )
        images = (images - self.mean) / self.std
        logits = (
            network(images).logits.reshape(rows, -1, len(self.card.labels)) for network in self.networks
        )
        by_route = torch.stack([as_scores(each, self.card.task) for each in logits], 1)
        group = torch.zeros(rows, dtype=torch.int64) if group is None else group
        scores = (by_route * self.shares[group][..., None]).sum(1)
        if self.lines is not None:
            risks = scores.clamp(LEAST_SCORE, 1 - LEAST_SCORE)
            scores = (
                self.lines[group, :, 0] * (risks.log() - (1 - risks).log()) + self.lines[group, :, 1]
            ).sigmoid()
        return scores, self.thresholds[group]


def as_onnx(model: Model) -> bytes:
    """Takes `pixels` and, if the model must be told it, `group`. Gives `scores` and `thresholds`."""
    card, rows = model.card, torch.export.Dim("rows")
    inputs = {"pixels": torch.zeros(2, *card.preprocessing.array_shape, dtype=torch.uint8)}
    if len(group_table(card)) > 1:
        inputs["group"] = torch.zeros(2, dtype=torch.int64)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            Graph(model).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["scores", "thresholds"],
            dynamic_shapes=tuple({0: rows} for _ in inputs),
            verbose=False,
        )
    assert program
    graph = program.model_proto
    for node in graph.graph.node:  # each holds a traceback, with this machine's paths
        del node.metadata_props[:]
    return graph.SerializeToString()


def _buffer(values: np.ndarray, kind: torch.dtype = torch.float64) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=kind))
