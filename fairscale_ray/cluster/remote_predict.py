"""Scoring raw files on a Ray cluster."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import ray.cloudpickle
import ray.data
import torch

from fairscale_ray.cluster.connecting import Patience, connect
from fairscale_ray.cluster.resources import lay_out
from fairscale_ray.common.plugins import plugin_modules
from fairscale_ray.common.storage import Location
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.inference.predicting import ScoredBatch, score_files
from fairscale_ray.models.devices import best_device
from fairscale_ray.models.model import Model
from fairscale_ray.training.settings import TrainSettings

ROWS_PER_TASK = 512


class _Scorer:
    def __init__(self, model: ray.ObjectRef, threads: int) -> None:
        torch.set_num_threads(threads)
        self.model = ray.get(model).to(best_device())

    def __call__(self, rows: dict[str, np.ndarray]) -> dict[str, Any]:
        scores, problems = zip(*score_files(self.model, pd.DataFrame(rows, dtype=object)), strict=True)
        return {"scores": np.concatenate(scores), "problems": np.array(list(chain(*problems)), object)}


def shipped(model: Model) -> ray.ObjectRef:
    """It travels through the object store, so only the images must be shared."""
    for module in plugin_modules():  # no worker could import it
        ray.cloudpickle.register_pickle_by_value(module)
    return ray.put(model.to(torch.device("cpu")))


def score_on_cluster(terminal: Terminal, model: Model, table: pd.DataFrame) -> Iterator[ScoredBatch]:
    """As `score_files`."""
    tasks = -(-len(table) // ROWS_PER_TASK)
    files = (file for file in table["file"] if file and Location.of(file).exists())
    with connect(None, list(islice(files, 1))) as cluster:
        cluster.await_any(Patience(terminal.say, TrainSettings().wait_minutes))
        layout = lay_out(TrainSettings(), cluster.nodes(), tasks)
        columns = table[["file", "mask_file", "route"]]
        rows = ray.data.from_pandas(
            [columns.iloc[at : at + ROWS_PER_TASK] for at in range(0, len(table), ROWS_PER_TASK)]
        )
        rows.context.execution_options.preserve_order = True
        scored = rows.map_batches(
            _Scorer,
            batch_size=None,
            fn_constructor_args=(shipped(model), layout.cpus),
            compute=ray.data.ActorPoolStrategy(size=layout.concurrent),
            num_cpus=layout.cpus,
            num_gpus=layout.gpus,
        )
        for batch in scored.iter_batches(batch_size=None):
            # Arrow turns a column of nothing but None into NaN.
            yield ScoredBatch(
                batch["scores"], [None if pd.isna(each) else each for each in batch["problems"]]
            )
