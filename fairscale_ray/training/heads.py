"""A linear head on cached features: converged under the methods' objective, its penalty chosen on validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import cos, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fairscale_ray.common.errors import Diverged
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.methods.base import DRAWS, Method, parameter_groups, sampled
from fairscale_ray.methods.objective import Objective
from fairscale_ray.methods.ridge import TOLERANCE, Basis, Problem
from fairscale_ray.training.monitoring import best_of, measure, validation_objective
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.trial import History

# Per feature, from strong to weak. Each is solved from the one before, until two in a row do no better.
RIDGES = 16 / 2.0 ** np.arange(22)
PATIENCE = 2
ROUGH_TOLERANCE = 0.1  # enough to compare penalties; the chosen one is then solved in full
# For methods that act step by step.
BATCH_ROWS, FEWEST_STEPS, FEWEST_EPOCHS = 128, 400, 4
STEP_SIZE, LONGEST_GRADIENT = 0.02, 2.0


def acts_by_steps(methods: Sequence[Method]) -> bool:
    return any(method.overrides("emphasis", "penalty") for method in methods)


class Examples(NamedTuple):
    rows: Rows
    features: Tensor
    """(views, rows, width)."""

    def take(self, which: np.ndarray) -> "Examples":
        return Examples(self.rows.take(which), self.features[:, which])


class Fitted(NamedTuple):
    head: nn.Linear
    ridge: float
    history: History
    """The measures at each penalty tried."""


@dataclass(frozen=True)
class HeadSolver:
    basis: Basis
    settings: TrainSettings
    task: Task
    seed: int = 0
    attribute: str | None = None
    """Whose groups the validation measures use. Without one, the loss picks the penalty."""

    def fit(
        self, methods: Sequence[Method], train: Examples, validation: Examples, ridge: float | None = None
    ) -> Fitted:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            for method in methods:
                method.setup(train.rows)
            problem = self._problem(methods, train)
            coefficients, ridge, history = self._along_path(problem, methods, validation, ridge)
            if acts_by_steps(methods):
                coefficients = self._settled(problem, methods, coefficients, ridge)
        if not coefficients.isfinite().all():
            raise Diverged("The head's weights became NaN. Lower the method's weight.")
        return Fitted(self.basis.head(coefficients), ridge, history)

    @property
    def _options(self) -> tuple[float, bool, Task]:
        return self.settings.label_smoothing, self.settings.balance_positives, self.task

    def _problem(self, methods: Sequence[Method], train: Examples) -> Problem:
        """A sampler acts through how often it takes each row."""
        counts = np.ones(len(train.rows))
        if any(method.overrides("sample") for method in methods):
            drawn = np.concatenate(
                [sampled(methods, train.rows, self.seed, epoch)[0] for epoch in range(DRAWS)]
            )
            counts = np.bincount(drawn, minlength=len(train.rows)) / DRAWS
        objective = Objective(methods, train.rows, *self._options).double()
        return Problem(self.basis, train.features, objective, torch.from_numpy(counts)[:, None])

    def _along_path(
        self, problem: Problem, methods: Sequence[Method], validation: Examples, ridge: float | None
    ) -> tuple[Tensor, float, History]:
        """Under the fixed weights and offsets. All labels share the penalty, as few positives pick one badly."""
        judge = validation_objective(methods, validation.rows, *self._options)
        monitor = self.settings.monitor if self.attribute else "loss"
        solutions: list[Tensor] = []
        history: History = []
        for tried in [ridge] if ridge else (RIDGES * len(self.basis.centre)).tolist():
            start = _next_on_path(solutions) if solutions else problem.start()
            solution, loss = problem.solve(tried, start, TOLERANCE if ridge else ROUGH_TOLERANCE)
            logits = problem.logits(validation.features[0], solution).float()
            measures = measure(judge, validation.rows, logits, self.attribute)
            solutions.append(solution)
            history.append({"epoch": len(solutions), "ridge": tried, "train-loss": loss, **measures})
            if len(history) - 1 - best_of(history, monitor) >= PATIENCE:
                break
        best = best_of(history, monitor)
        chosen = history[best]["ridge"]
        return solutions[best] if ridge else problem.solve(chosen, solutions[best])[0], chosen, history

    def _settled(self, problem: Problem, methods: Sequence[Method], solution: Tensor, ridge: float) -> Tensor:
        """Adds the penalties and emphases, which are defined on batches, in steps whose size falls to 0.

        The fixed loss has no gradient at its solution, so a batch's gradient there is pure noise, and is
        subtracted from every step (as in SVRG).
        """
        total, random = float(problem.counts.sum()), np.random.default_rng(self.seed)
        penalties = problem.penalties(ridge)
        scale = (problem.standard_errors(penalties, solution) * total**0.5).float()
        noise = torch.stack([problem.slopes(features, solution) for features in problem.features]).float()
        objective, move = problem.objective.float(), torch.zeros_like(solution, requires_grad=True)
        own = parameter_groups(methods, self.settings.learning_rate)
        optimizers = [torch.optim.SGD([move], STEP_SIZE), *([torch.optim.Adam(own)] if own else [])]
        steps = max(FEWEST_STEPS, int(FEWEST_EPOCHS * total / BATCH_ROWS))
        batches = random.choice(
            len(problem.counts), (steps, BATCH_ROWS), p=problem.counts[:, 0].numpy() / total
        )
        for step, index in enumerate(torch.from_numpy(batches)):
            optimizers[0].param_groups[0]["lr"] = STEP_SIZE * (1 + cos(pi * step / steps)) / 2
            view, change = step % len(problem.features), move * scale
            features = problem.features[view, index]
            logits = problem.logits(features, solution + change).float()
            ridge_term = (penalties * change**2).sum() / (2 * total * problem.losses_per_row)
            loss = (
                objective(logits, index, features.detach) - (noise[view, index] * logits).mean() + ridge_term
            )
            (loss * problem.losses_per_row).backward()
            assert move.grad is not None
            move.grad.renorm_(2, 0, LONGEST_GRADIENT)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return solution + move.detach() * scale


def _next_on_path(solutions: Sequence[Tensor]) -> Tensor:
    return 2 * solutions[-1] - solutions[-2] if len(solutions) > 1 else solutions[-1]
