"""What `run --dry-run` shows: trials, resources, time, disk, what is already done, and what would be refused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd
import torch

from fairscale_ray.cluster.driver import layout_here
from fairscale_ray.cluster.resources import Layout, Node, lay_out
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.commands.concluding import Request
from fairscale_ray.commands.stages import make_plan
from fairscale_ray.common.errors import InputError
from fairscale_ray.models.backbones.registry import outline
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.estimate import Work, feature_bytes, seconds_left, work_left
from fairscale_ray.planning.plan import Picks, Plan, PlannedModel, count_trials
from fairscale_ray.planning.preparing import refuse_copies, refuse_unreadable
from fairscale_ray.planning.search import searches_of
from fairscale_ray.planning.workers import refuse_small_shares
from fairscale_ray.results.changes import refusals
from fairscale_ray.results.folder import UNREADABLE
from fairscale_ray.results.format_1.trials import Format1
from fairscale_ray.results.publishing import model_folder
from fairscale_ray.results.splits import HeldSplits

COPIES_OF_A_MODEL = 3  # in the work folder, in models/ and in MLflow
SECONDS_FOR_RAY = 20.0


@dataclass(frozen=True)
class Preview:
    trials: pd.DataFrame
    """`method, seed, fold, status` for each model."""
    layout: Layout
    images: int
    shards_built: bool
    """If not, changes to the images and labels are not among the refusals yet."""
    shard_bytes: int
    model_bytes: int
    """An estimate."""
    feature_bytes: int
    """Of the features that are still to be computed."""
    seconds: float | None
    """Roughly how long the run would take if no trial stopped early. None if its GPUs cannot be timed from here."""
    refusals: list[str]
    """Why the run would stop, if it would."""


def preview(request: Request, cohorts: Mapping[str, Cohort], splits: HeldSplits) -> Preview:
    from fairscale_ray.cluster.connecting import expected_nodes

    study, plan = request.study, make_plan(request.study, cohorts, request.out)
    picks, format_1 = _picks(plan), Format1(plan)
    rows, models = [], []
    for arm, fold, seed in product(plan.arms, plan.folds, study.seeds):
        model = plan.model(arm, picks.get((arm, fold), arm.candidates[0]), seed, fold)
        if not plan.is_decoded and model_folder(model, request.out).exists():
            status = "to check once decoded"
        elif arm.is_searched and (arm, fold) not in picks:
            status = f"to search, {len(arm.candidates)} candidates" if seed == study.seeds[0] else "to train"
            models += [
                plan.model(arm, each, seed, fold) for each in arm.candidates[1:] if seed == study.seeds[0]
            ]
        else:
            status = _status(model, format_1)
        models += [model] if status not in ("to migrate", "to check once decoded") else []
        if not (arm.point and arm.point.is_after_training):
            rows.append((arm.name, seed, fold, status))
    refuse_small_shares(model.candidate for model in models if not model.trial.is_trained())
    nodes, work = expected_nodes(), work_left(plan, models)
    layout = lay_out(study.train, nodes, count_trials(study, plan.arms))
    return Preview(
        trials=pd.DataFrame(rows, columns=["method", "seed", "fold", "status"]).dropna(axis=1),
        layout=layout,
        images=len(plan.sharded[OWN].listed.rows),
        shards_built=plan.is_decoded,
        shard_bytes=plan.shard_bytes,
        model_bytes=_model_bytes(models),
        feature_bytes=feature_bytes(work),
        seconds=_seconds(plan, work, len(rows), layout, nodes),
        refusals=list(_refusals(request, plan, picks, splits, format_1)),
    )


def _model_bytes(models: Sequence[PlannedModel]) -> int:
    """A frozen encoder counts once."""
    total, encoders = 0, {}
    for model in (each for each in models if not each.arm.point):
        trial = model.trial
        network = outline(trial.model, trial.preprocessing, len(trial.train.rows.label_names))
        whole, backbone = (
            sum(each.nbytes for each in part.state_dict().values()) for part in (network, network.backbone)
        )
        total += whole - backbone if trial.encoder else whole
        encoders[trial.encoder] = backbone if trial.encoder else 0
    return COPIES_OF_A_MODEL * (total + sum(encoders.values()))


def _seconds(plan: Plan, work: Work, models: int, layout: Layout, nodes: Sequence[Node]) -> float | None:
    cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
    if not cpus or (layout.gpus and not (gpus and torch.cuda.is_available())):
        return None
    if layout.gpus:
        device = "cuda"
        machines = min(gpus, layout.concurrent * layout.workers) if +work.trained else gpus
    else:
        device, machines = "cpu", cpus / torch.get_num_threads()
    seconds = seconds_left(plan, work, models, torch.device(device), machines, cpus)
    return seconds + SECONDS_FOR_RAY * _starts_ray(plan, work)


def _starts_ray(plan: Plan, work: Work) -> bool:
    frozen = sum(count for trial, count in work.stored.items() if trial.encoder)
    return bool(+work.embedded or not plan.is_decoded) and not layout_here(plan, frozen)


def _picks(plan: Plan) -> Picks:
    """Of the searches that need no more training."""
    finished = (search for search in searches_of(plan) if plan.is_decoded and not search.unfinished())
    picked = {search: search.conclude([], {}).picked for search in finished}
    return {
        (each.arm, each.fold): each.arm.candidates[index]
        for each, index in picked.items()
        if index is not None
    }


def _status(model: PlannedModel, format_1: Format1) -> str:
    if model.trial.is_trained():
        return "to score" if model.evaluation.missing() else "done"
    if format_1.can_adopt(model):
        return "to migrate"
    return "to resume" if model.trial.checkpoints.exists() else "to train"


def _refusals(
    request: Request, plan: Plan, picks: Picks, splits: HeldSplits, format_1: Format1
) -> Iterator[str]:
    """In the order that a run meets them."""
    if splits.refusal and not request.overwrite:
        yield splits.refusal
    try:
        refuse_unreadable(plan.study, plan.sharded, request.out / UNREADABLE)
        refuse_copies(plan.sharded)
    except InputError as error:
        yield str(error)
    if not request.overwrite:
        yield from refusals(plan, picks, request.out, format_1)
