"""Plans and runs a study's trials in this process, with the product's own code and no Ray."""

import torch

from fairscale_ray.feed.shards import ensure_shards
from fairscale_ray.storage import Place
from fairscale_ray.study import load_study
from fairscale_ray.sweep.arms import study_arms
from fairscale_ray.sweep.cohorts import read_cohorts
from fairscale_ray.sweep.plan import Planner
from fairscale_ray.sweep.preparing import lay_out_corpora
from fairscale_ray.sweep.starts import fetch_start
from fairscale_ray.training.team import Team
from fairscale_ray.training.worker import run_trial

CPU = Team(torch.device("cpu"))
TINY = {
    "name": "tiny",
    "data": {
        "format": "phantom",
        "labels": ["Opacity", "Nodule"],
        "attributes": ["sex", "age"],
        "image_size": 32,
        "equalize": False,
        "phantom": {"train": 300, "validation": 100, "test": 200},
    },
    "model": {"name": "small"},
    "train": {"epochs": 3, "batch_size": 32, "learning_rate": 0.01},
    "audit": {"resamples": 100},
}


def plan(folder, overrides=(), study=TINY):
    """The planner, and an entry per arm, seed and fold."""
    study, work = load_study(study, overrides=overrides), Place.of(folder) / "work"
    arms = study_arms(study)
    corpora = lay_out_corpora(study, read_cohorts(study, work), arms, work)
    for corpus in corpora.values():
        for job in corpus.jobs:
            ensure_shards(job, list(corpus.shards), corpus.folder)
        assert corpus.read_receipts()
    for arm in arms:
        fetch_start(arm.candidates[0].model, study.data.shape, work)
    planner = Planner(study, corpora, work)
    entries = [
        planner.entry(arm, candidate, seed, fold)
        for arm in arms
        for candidate in arm.candidates
        for seed in study.seeds
        for fold in planner.folds
    ]
    return planner, entries


def train(folder, overrides=(), study=TINY, team=CPU):
    planner, entries = plan(folder, overrides, study)
    for entry in entries:
        if entry.finish.missing():
            run_trial([entry.finish], team)
    return planner, entries


def train_as_rank(rank, folder, overrides):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    train(folder, overrides, team=Team(torch.device("cpu"), rank, 2))
