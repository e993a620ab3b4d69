"""A trained network's last layer as the methods' `repair` sees it, from cached features alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fairscale_ray.common.rows import Rows
from fairscale_ray.common.task import Task
from fairscale_ray.feed.features import PLAIN, View
from fairscale_ray.methods.base import Method
from fairscale_ray.methods.last_layer import LastLayer
from fairscale_ray.methods.ridge import Basis
from fairscale_ray.models.network import GroupShift, Network
from fairscale_ray.repairs.borrowing import on_validation_scale, rows_to_borrow
from fairscale_ray.training.cached import Memory, TrialFeatures, read_only
from fairscale_ray.training.converged import fit_head
from fairscale_ray.training.heads import Examples, HeadSolver
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.trial import attributes_of

CROSS_FITS = 5


@dataclass(kw_only=True)
class CachedLayer(LastLayer):
    cached: TrialFeatures
    trained: Network
    """Over the cached features, as the trial left it."""
    views: Sequence[View]
    """Those whose scores the arm averages."""
    ridge: float | None
    """The penalty of a converged head."""
    own_memory: Memory
    """For what holds only for this trial."""

    def features(self, rows: Rows) -> np.ndarray:
        return read_only(self._seen(rows).numpy())

    def copy_of_features(self, rows: Rows) -> np.ndarray:
        return self.features(rows).copy()

    def fit(self, train: Rows, validation: Rows, without: np.ndarray | None = None) -> nn.Linear:
        trial, basis = self.cached.trial, self._basis
        basis = basis if without is None else basis.without(torch.from_numpy(without))
        fixed = [spec.build() for spec in trial.methods if _has_only_fixed_corrections(spec.kind)]
        solver = HeadSolver(basis, trial.settings, trial.task)
        return solver.fit(fixed, self._examples(train), self._examples(validation), trial.settings.ridge).head

    def held_out(self) -> tuple[Rows, np.ndarray]:
        log_odds, joining = self.train.log_odds, self._joining
        logits = log_odds(self._on_validation(self.network().classify))
        if not len(joining):
            return self.validation, logits

        def logits_without(others: np.ndarray) -> Callable[[Tensor], Tensor]:
            return fit_head(self.cached, self.train.take(others), self.validation, self.ridge).head

        rows = self.train.take(joining)
        if self.cached.trial.converges:
            more = log_odds(self.own_memory.keep("logits", lambda: self._crossed(logits_without)))
        else:
            own = log_odds(self.head(self._seen(rows)).detach().numpy())
            labels, more = on_validation_scale(rows.labels, own, self.validation.labels, logits)
            rows = replace(rows, labels=labels)
        return rows.joined(self.validation), np.concatenate([more, logits])

    def guess(self, attribute: str) -> tuple[nn.Linear, np.ndarray]:
        solver = HeadSolver(self._basis, TrainSettings(), Task.EXCLUSIVE)
        train, validation = (
            self._examples(rows.reading(attribute)) for rows in (self.train, self.validation)
        )
        head, ridge, _ = self._memory.keep(("guess", attribute), lambda: solver.fit([], train, validation))
        guesses, joining = self._on_validation(lambda features: head(features).softmax(1)), self._joining
        if not len(joining):
            return head, guesses

        def guesses_without(others: np.ndarray) -> Callable[[Tensor], Tensor]:
            return nn.Sequential(solver.fit([], train.take(others), validation, ridge).head, nn.Softmax(1))

        crossed = self._memory.keep(("guesses", attribute), lambda: self._crossed(guesses_without))
        return head, np.concatenate([crossed[joining], guesses])

    def network(self) -> Network:
        """Its last layer alone, as repaired so far."""
        network = Network(nn.Identity(), 1, 1)
        network.head = self.head
        network.shifts.extend(
            GroupShift(guess, torch.from_numpy(shifts).float()) for guess, shifts in self.shifts
        )
        return network

    @property
    def _memory(self) -> Memory:
        """Without hidden layers, the head sees the cached features themselves, as other trials' heads do."""
        return self.own_memory if self.trained.hidden else self.cached.memory

    @property
    def _basis(self) -> Basis:
        return self._memory.keep(("basis", PLAIN), lambda: Basis.of(self._seen(self.train)))

    @property
    def _joining(self) -> np.ndarray:
        """The training rows that join the validation rows. They speak only for the trial's own head, undistorted."""
        trial, trained, nobody = self.cached.trial, self.trained.head, np.empty(0, int)
        same_head = torch.equal(self.head.weight, trained.weight) and torch.equal(
            self.head.bias, trained.bias
        )
        if self.shifts or not same_head or list(self.views) != [PLAIN]:
            return nobody
        if self.train.count_patients() < 2 * CROSS_FITS:
            return nobody
        if trial.converges:
            return np.arange(len(self.train))
        # A network that was trained to treat the groups alike does so on its training rows, whatever it does later.
        return nobody if attributes_of(trial.methods) else rows_to_borrow(self.train, self.validation)

    @torch.no_grad()
    def _seen(self, rows: Rows, view: View = PLAIN) -> Tensor:
        return self.trained.embed(torch.from_numpy(self.cached.of(rows, view)))[0]

    def _examples(self, rows: Rows) -> Examples:
        return Examples(rows, self._seen(rows)[None])

    @torch.no_grad()
    def _on_validation(self, layer: Callable[[Tensor], Tensor]) -> np.ndarray:
        by_view = [layer(self._seen(self.validation, view)) for view in self.views]
        return torch.stack(by_view).mean(0).numpy()

    def _crossed(self, fit_to: Callable[[np.ndarray], Callable[[Tensor], Tensor]]) -> np.ndarray:
        """Each training row's output from a layer that was fitted without its patient."""
        patients = pd.factorize(self.train.patient_codes())[0]
        fold = np.random.default_rng(0).permutation(patients.max() + 1)[patients] % CROSS_FITS
        features, parts = self._seen(self.train), []
        for each in range(CROSS_FITS):
            parts.append(fit_to(np.flatnonzero(fold != each))(features[fold == each]).detach().numpy())
        return np.concatenate(parts)[np.argsort(np.argsort(fold, kind="stable"))]


def _has_only_fixed_corrections(kind: type[Method]) -> bool:
    return kind.overrides("weights", "offsets") and not kind.overrides("second_stage", "emphasis", "penalty")
