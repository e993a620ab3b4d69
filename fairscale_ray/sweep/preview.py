"""What `run --dry-run` shows: trials, resources, disk, and what is already done."""

from dataclasses import dataclass

import pandas as pd
import psutil
import torch

from fairscale_ray.sweep.cohorts import INTERNAL
from fairscale_ray.sweep.plan import Planner
from fairscale_ray.sweep.preparing import readable
from fairscale_ray.sweep.resources import Layout, Node, lay_out
from fairscale_ray.sweep.sweep import Sweep, count_trials
from fairscale_ray.training.backbones import build_backbone, build_network


@dataclass(frozen=True)
class Preview:
    trials: pd.DataFrame
    """`method, seed, fold, status` for each model."""
    layout: Layout
    images: int
    shards_built: bool
    shard_bytes: int
    model_bytes: int
    """An estimate: a copy of each model in the work folder, in models/ and in MLflow."""


def preview(sweep: Sweep) -> Preview:
    study, corpora = sweep.study, sweep.corpora
    built = all(corpus.read_receipts() for corpus in corpora.values())
    planner, rows, model_bytes = Planner(study, readable(corpora), sweep.work), [], 0
    for arm in sweep.arms:
        settings = arm.candidates[0].model
        network = build_network(settings, build_backbone(settings, study.data.shape), len(study.data.labels))
        for fold in planner.folds:
            candidate = sweep.decided(arm, fold, planner) if built else arm.candidates[0]
            for seed in study.seeds:
                status = "to train"
                if len(arm.candidates) > 1 and not (built and candidate):
                    status = (
                        f"to search, {len(arm.candidates)} candidates" if seed == study.seeds[0] else status
                    )
                elif built and candidate:
                    finish = planner.entry(arm, candidate, seed, fold).finish
                    if finish.trial.history_file.exists():
                        status = "to score" if finish.missing() else "done"
                    elif (finish.trial.folder / "checkpoints").exists():
                        status = "to resume"
                rows.append((arm.name, seed, fold, status))
                model_bytes += 3 * sum(value.nbytes for value in network.state_dict().values())
    trials = pd.DataFrame(rows, columns=["method", "seed", "fold", "status"]).dropna(axis=1)
    shard_bytes = sum(corpus.bytes for corpus in corpora.values())
    return Preview(
        trials, _layout(sweep), len(corpora[INTERNAL].cohort.rows), built, shard_bytes, model_bytes
    )


def _layout(sweep: Sweep) -> Layout:
    from ray._private.utils import get_num_cpus

    from fairscale_ray.sweep.cluster import connect, has_cluster

    nodes: list[Node] = [
        {
            "CPU": get_num_cpus(),
            "GPU": torch.cuda.device_count(),
            "memory": 0.7 * psutil.virtual_memory().available,
        }
    ]
    if has_cluster():
        with connect(None) as cluster:
            nodes = cluster.nodes()
    return lay_out(sweep.study.train, nodes, count_trials(sweep.study, sweep.arms))
