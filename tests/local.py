"""Plans and runs a study's trials in this process, with the product's own code and no Ray."""

import multiprocessing

import torch

from fairscale_ray.cohort.build import external_cohort, list_cohort, split_cohort
from fairscale_ray.cohort.splits import split_patients
from fairscale_ray.commands.stages import make_plan
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.features import PLAIN
from fairscale_ray.feed.shards import ensure_shards
from fairscale_ray.planning.cohorts import accept_cohorts, list_own_cohort
from fairscale_ray.planning.given_features import store_given_features
from fairscale_ray.planning.initial_weights import draw_encoder, fetch_initial_weights
from fairscale_ray.results import publishing
from fairscale_ray.results.splits import hold_splits
from fairscale_ray.study.loading import load_study
from fairscale_ray.training.cached import Memory
from fairscale_ray.training.embedding import Embedder, for_encoder
from fairscale_ray.training.evaluation import Evaluator
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.worker import run_trial

CPU = ProcessGroup(torch.device("cpu"))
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


def cohort(data, cache, extra=None, external=False):
    """As a new output folder would get it."""
    if external:
        return external_cohort(data, cache, extra)
    listing = list_cohort(data, cache, extra)
    return split_cohort(
        listing.cohort, split_patients(listing.cohort, data.split, listing.stated, None), data
    )


def cohorts(study, folder):
    return settled(study, folder)[1]


def settled(study, folder):
    out = Location.of(folder)
    study, listing = list_own_cohort(study, out / "work")
    splits = hold_splits(listing, study.data, out)
    return study, accept_cohorts(study, splits.cohort, out / "work")


def plan(folder, overrides=(), study=TINY):
    """The plan with its shards built, and a model per arm, candidate, seed and fold."""
    study, out = load_study(study, overrides=overrides), Location.of(folder)
    study, accepted = settled(study, folder)
    for sharded in make_plan(study, accepted, out).sharded.values():
        for job in sharded.jobs:
            ensure_shards(job, list(sharded.shards))
    made = make_plan(study, accepted, out)
    assert made.is_decoded
    models = [
        made.model(arm, candidate, seed, fold)
        for arm in made.arms
        for candidate in arm.candidates
        for seed in study.seeds
        for fold in made.folds
    ]
    return made, models


def train(folder, overrides=(), study=TINY, group=CPU):
    made, models = plan(folder, overrides, study)
    for model in models:
        if model.evaluation.missing():
            fetch_initial_weights(model.trial.model, model.trial.preprocessing, made.work)
            if model.trial.encoder and group.is_leader:
                embed(made, model.evaluation)
            run_trial([model.evaluation], group)
            if group.size > 1 and group.is_leader:
                Evaluator(model.trial, Memory()).run(model.evaluation)
            group.gather(None)
    return made, models


def embed(made, evaluation):
    encoder = evaluation.trial.encoder
    if encoder.weights is None:
        return store_given_features(made, encoder.store(PLAIN))
    draw_encoder(encoder)
    for embedding in for_encoder([evaluation]):
        Embedder(encoder, CPU.device).run(embedding)
    return None


def publish(folder, overrides=(), study=TINY):
    made, models = train(folder, overrides, study)
    for result in publishing.finished_results(made, models):
        publishing.publish(result, Location.of(folder))
    return made, models


def train_on_two(folder, overrides):
    (planned,) = plan(folder, overrides)[1]
    spawn = multiprocessing.get_context("spawn")
    ranks = [spawn.Process(target=train_as_rank, args=(rank, folder, overrides)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    return planned


def train_as_rank(rank, folder, overrides):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    train(folder, overrides, group=ProcessGroup(torch.device("cpu"), rank, 2))
