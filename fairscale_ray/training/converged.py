"""The head of a trial that converges, fitted to all of a route's training rows or to some of them."""

from collections.abc import Sequence

import torch

from fairscale_ray.common.rows import Rows
from fairscale_ray.methods.base import FirstStage
from fairscale_ray.methods.recipe import MethodSpec
from fairscale_ray.methods.ridge import Basis
from fairscale_ray.training.cached import TrialFeatures, read_only
from fairscale_ray.training.heads import Examples, Fitted, HeadSolver

RANDOM_HOOKS = ("sample", "setup", "emphasis", "penalty")


def draws_nothing(methods: Sequence[MethodSpec]) -> bool:
    """Whether a converged head under these methods is the same with every seed."""
    return not any(spec.kind.overrides(*RANDOM_HOOKS) for spec in methods)


def fit_head(features: TrialFeatures, train: Rows, validation: Rows, ridge: float | None) -> Fitted:
    trial = features.trial
    first_view = trial.views[0]
    basis = features.memory.keep(
        ("basis", first_view), lambda: Basis.of(torch.from_numpy(features.read(trial.train, first_view)))
    )
    solver = HeadSolver(basis, trial.settings, trial.task, trial.seed or 0, trial.attribute)
    examples = (
        Examples(train, features.for_training(train)),
        Examples(validation, torch.from_numpy(features.of(validation))[None]),
    )
    methods = [spec.build() for spec in trial.methods]
    if later := [method for method in methods if method.overrides("second_stage")]:
        others = [spec.build() for spec in trial.methods if not spec.kind.overrides("second_stage")]
        head, seen = solver.fit(others, *examples, ridge).head, features.of(train)
        first = FirstStage(
            train, train.log_odds(head(torch.from_numpy(seen)).detach().numpy()), lambda: read_only(seen)
        )
        for method in later:
            method.second_stage(first)
    return solver.fit(methods, *examples, ridge)
