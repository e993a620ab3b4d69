"""A trained network's last layer as the methods' `repair` sees it, from cached features alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
from fairscale_ray.training.cached import Memory, TrialFeatures, read_only
from fairscale_ray.training.converged import fit_head
from fairscale_ray.training.heads import Examples, HeadSolver
from fairscale_ray.training.settings import TrainSettings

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
        logits = self._on_validation(self.network().classify)
        if not self._cross_fits:
            return self.validation, logits

        def logits_without(others: np.ndarray) -> Callable[[Tensor], Tensor]:
            return fit_head(self.cached, self.train.take(others), self.validation, self.ridge).head

        crossed = self.own_memory.keep("logits", lambda: self._crossed(logits_without))
        return self.train.joined(self.validation), np.concatenate([crossed, logits])

    def guess(self, attribute: str) -> tuple[nn.Linear, np.ndarray]:
        solver = HeadSolver(self._basis, TrainSettings(), Task.EXCLUSIVE)
        train, validation = (
            self._examples(rows.reading(attribute)) for rows in (self.train, self.validation)
        )
        head, ridge, _ = self._memory.keep(("guess", attribute), lambda: solver.fit([], train, validation))
        guesses = self._on_validation(lambda features: head(features).softmax(1))
        if not self._cross_fits:
            return head, guesses

        def guesses_without(others: np.ndarray) -> Callable[[Tensor], Tensor]:
            return nn.Sequential(solver.fit([], train.take(others), validation, ridge).head, nn.Softmax(1))

        crossed = self._memory.keep(("guesses", attribute), lambda: self._crossed(guesses_without))
        return head, np.concatenate([crossed, guesses])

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
    def _cross_fits(self) -> bool:
        """Only the trial's own head can be fitted again, and it stands for the arm only on undistorted images."""
        untouched = torch.equal(self.head.weight, self.trained.head.weight) and not self.shifts
        untouched &= torch.equal(self.head.bias, self.trained.head.bias)
        enough_patients = self.train.count_patients() >= 2 * CROSS_FITS
        return self.cached.trial.converges and untouched and list(self.views) == [PLAIN] and enough_patients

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
