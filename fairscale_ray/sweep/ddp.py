"""One trial on several workers, under Ray Train."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray import train
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.tune.integration.ray_train import TuneReportCallback

from fairscale_ray.sweep.cluster import Cluster
from fairscale_ray.sweep.resources import Layout
from fairscale_ray.training.team import Team


class _FileBackend(_TorchBackend):
    def on_start(self, group: Any, config: Any) -> None:
        ranks = range(len(group))
        meeting = {"backend": config.backend, "world_size": len(group), "init_method": config.init_method}
        ray.get(
            [
                group.execute_single_async(rank, _setup_torch_process_group, world_rank=rank, **meeting)
                for rank in ranks
            ]
        )


@dataclass
class _MeetInFile(TorchConfig):
    """For one machine. PyTorch's usual meeting point listens on every network interface, with no password."""

    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _FileBackend


def train_with_ddp(
    work: Callable[[Team, Callable[[dict[str, Any]], None]], None], layout: Layout, cluster: Cluster
) -> None:
    """`work` runs on each worker, with its team and a function that reports to Tune."""

    def each_worker() -> None:
        context = train.get_context()
        work(Team(get_device(), context.get_world_rank(), context.get_world_size()), train.report)

    name = f"train-{uuid.uuid4().hex}"  # a trial resumes from its own checkpoint, never from Train's
    backend, scratch = "nccl" if layout.gpus else "gloo", cluster.scratch
    TorchTrainer(
        each_worker,
        torch_config=_MeetInFile(backend, f"file://{scratch}/{name}.store")
        if cluster.private
        else TorchConfig(backend),
        scaling_config=train.ScalingConfig(
            num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=layout.per_worker
        ),
        run_config=train.RunConfig(
            name=name,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            callbacks=[TuneReportCallback()],  # type: ignore[list-item]
        ),
    ).fit()
