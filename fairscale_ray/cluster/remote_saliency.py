"""Saliency maps on a Ray cluster."""

from collections import deque
from collections.abc import Iterator

import pandas as pd
import ray
import torch
from ray.exceptions import RayError

from fairscale_ray.cluster.remote_predict import shipped
from fairscale_ray.cluster.resources import Layout
from fairscale_ray.common.errors import failing_as
from fairscale_ray.inference.explaining import cases
from fairscale_ray.inference.explanation import Case
from fairscale_ray.models.model import Model

MOST_ROWS_PER_TASK = 32


def _some_cases(model: Model, table: pd.DataFrame, label: str | None, layout: Layout) -> list[Case]:
    torch.set_num_threads(layout.cpus)
    model = model.to(torch.device("cuda:0" if layout.gpus else "cpu"))
    found = cases(model, table.reset_index(drop=True), label)
    return [case._replace(row=table.index[case.row]) for case in found]


def cases_on_cluster(layout: Layout, model: Model, table: pd.DataFrame, label: str | None) -> Iterator[Case]:
    """As `cases`. Few tasks run ahead, since their maps wait in memory."""
    # By default Ray would start a new process for each task on a GPU.
    task = ray.remote(num_cpus=layout.cpus, num_gpus=layout.gpus, max_calls=0)(_some_cases)
    shared, running = shipped(model), deque[ray.ObjectRef]()
    size = max(1, min(MOST_ROWS_PER_TASK, len(table) // layout.concurrent))
    with failing_as("Saliency", RayError):
        for start in range(0, len(table), size):
            running.append(task.remote(shared, table.iloc[start : start + size], label, layout))
            if len(running) > 2 * layout.concurrent:
                yield from ray.get(running.popleft())
        while running:
            yield from ray.get(running.popleft())
