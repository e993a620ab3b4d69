"""One trial on several workers, under Ray Train."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch
from ray import train
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.tune.integration.ray_train import TuneReportCallback

from fairscale_ray.cluster.connecting import Cluster
from fairscale_ray.cluster.resources import Layout
from fairscale_ray.training.process_group import ProcessGroup


def _meet(backend: str, file: str, seconds: int, rank: int, size: int) -> None:
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # as Train sets it: a lost peer is an error
    torch.distributed.init_process_group(backend, file, timedelta(seconds=seconds), size, rank)


class _FileBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, workers: Any, config: Any) -> None:
        meetings = [
            workers.execute_single_async(
                rank, _meet, config.backend, config.init_method, config.timeout_s, rank, len(workers)
            )
            for rank in range(len(workers))
        ]
        ray.get(meetings)


@dataclass
class _MeetInFile(TorchConfig):
    """For one machine. PyTorch's usual meeting point listens on every network interface, with no password."""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


def train_with_ddp(
    work: Callable[[ProcessGroup, Callable[[dict[str, Any]], None]], None],
    layout: Layout,
    cluster: Cluster,
    rehearsing: bool = False,
) -> None:
    """`work` runs on each worker, with its group and a function that reports to Tune.

    A rehearsal has no Tune, spreads over every node, and soon gives up on a worker that does not answer.
    """

    def each_worker() -> None:
        context = train.get_context()
        work(ProcessGroup(get_device(), context.get_world_rank(), context.get_world_size()), train.report)

    name = f"train-{uuid.uuid4().hex}"  # a trial resumes from its own checkpoint, never from Train's
    backend, scratch = "nccl" if layout.gpus else "gloo", cluster.scratch
    seconds = 60 if rehearsing else 1800
    config = TorchConfig(backend, timeout_s=seconds)
    if cluster.private:
        config = _MeetInFile(backend, f"file://{scratch}/{name}.store", seconds)
    TorchTrainer(
        each_worker,
        torch_config=config,
        scaling_config=train.ScalingConfig(
            num_workers=layout.workers,
            use_gpu=bool(layout.gpus),
            resources_per_worker=layout.per_worker,
            placement_strategy="SPREAD" if rehearsing else "PACK",
        ),
        run_config=train.RunConfig(
            name=name,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            callbacks=[] if rehearsing else [TuneReportCallback()],  # type: ignore[list-item]
        ),
    ).fit()
