"""A linear head on fixed features, solved to convergence under an `Objective` and a ridge penalty."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.task import Task
from fairscale_ray.common.threads import one_blas_thread
from fairscale_ray.methods.objective import Objective

MOST_WIDTH = 8192
MOST_ITERATIONS = 500
TOLERANCE = 0.01  # on the gradient, in units of a coefficient's own standard error
INTERCEPT_RIDGE = 1e-3  # keeps a label with no positive row finite
ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Basis:
    """The principal axes of standardised features. Along them the loss is nearly round, so few steps solve it."""

    centre: Tensor
    axes: Tensor
    """(width, axes): takes centred features to their coordinates, and coefficients to a head's weights."""
    variances: Tensor

    @classmethod
    def of(cls, features: Tensor, added_spread: float = 0.0) -> Self:
        if (width := features.shape[1]) > MOST_WIDTH:
            raise InputError(f"There are {width:,} features; a converged head takes {MOST_WIDTH:,} at most.")
        chunks = features.split(ROWS_AT_ONCE)
        centre = (sum(chunk.double().sum(0) for chunk in chunks) / len(features)).float()  # type: ignore[union-attr]
        spread = (sum((chunk.double() - centre).square().sum(0) for chunk in chunks) / len(features)) ** 0.5
        varies = spread > 1e-6 * centre.abs() + 1e-20  # beyond what float32 resolves
        inverse = torch.where(varies, 1 / (spread + added_spread), 0).float()
        correlation = torch.zeros(width, width)
        for chunk in chunks:
            standard = (chunk - centre) * inverse
            correlation.addmm_(standard.T, standard, alpha=1 / len(features))
        # In float32 the solver fails on the many equal eigenvalues of dead features.
        variances, directions = torch.linalg.eigh(correlation.double())
        return cls(centre, directions.float() * inverse[:, None], variances.float().clamp(min=0))

    def without(self, directions: Tensor) -> "Basis":
        """For heads whose weights are orthogonal to these columns."""
        shadow = self.axes.T.double() @ directions.double()
        kept = torch.linalg.svd(shadow)[0][:, torch.linalg.matrix_rank(shadow, rtol=1e-4) :]
        variances, turn = torch.linalg.eigh(kept.T @ (self.variances[:, None] * kept))
        return Basis(self.centre, self.axes @ (kept @ turn).float(), variances.clamp(min=0).float())

    def weights(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """(outputs, width) and the bias. `coefficients` is (outputs, axes + 1), with the intercept last."""
        weight = coefficients[:, :-1] @ self.axes.T
        return weight, coefficients[:, -1] - weight @ self.centre

    def head(self, coefficients: Tensor) -> nn.Linear:
        return linear(*self.weights(coefficients))


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(1, 1, device="meta")
    layer.out_features, layer.in_features = weight.shape
    layer.weight, layer.bias = (nn.Parameter(each.detach().float().contiguous()) for each in (weight, bias))
    return layer


@dataclass(frozen=True)
class Problem:
    """The summed loss of some rows, plus ridge / 2 × the squared weights on standardised features."""

    basis: Basis
    features: Tensor
    """(views, rows, width). The loss is the mean over the views."""
    objective: Objective
    """In float64, since a step is judged by a small change in a large sum."""
    counts: Tensor
    """(rows, 1): how often each row counts."""

    @property
    def outputs(self) -> int:
        return self.objective.widths[0]

    def start(self) -> Tensor:
        """The head that gives every row its label's prevalence."""
        labels, _, weights, *_ = self.objective.table.split(self.objective.widths, 1)
        mass = self.counts * weights
        prevalence = ((mass * labels).sum(0) + 0.5) / (mass.sum(0) + 1)
        coefficients = torch.zeros(self.outputs, len(self.basis.variances) + 1)
        coefficients[:, -1] = prevalence.log() if self._exclusive else prevalence.logit()
        return coefficients

    def solve(
        self, ridge: float | Tensor, start: Tensor, tolerance: float = TOLERANCE
    ) -> tuple[Tensor, float]:
        """The coefficients at the minimum, and the objective's mean there. `ridge` may have a value per output."""
        penalties = self.penalties(ridge)
        scale = self.standard_errors(penalties, start)

        def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = torch.from_numpy(scaled).view_as(scale) * scale
            loss, gradient = self._loss(coefficients.float())
            loss += float((penalties * coefficients**2).sum()) / 2
            return loss, ((gradient + penalties * coefficients) * scale).numpy().ravel()

        options = {"gtol": tolerance, "ftol": 0, "maxiter": MOST_ITERATIONS, "maxls": 10}
        first = (start / scale).numpy().ravel()
        with one_blas_thread():
            found = minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", options=options)
        mean = found.fun / float(self.counts.sum()) / self.losses_per_row
        return (torch.from_numpy(found.x).view_as(scale) * scale).float(), float(mean)

    def penalties(self, ridge: float | Tensor) -> Tensor:
        """Shaped like the coefficients."""
        penalties = torch.full((self.outputs, len(self.basis.variances) + 1), INTERCEPT_RIDGE).double()
        penalties[:, :-1] = torch.as_tensor(ridge).reshape(-1, 1)
        return penalties

    def standard_errors(self, penalties: Tensor, coefficients: Tensor) -> Tensor:
        """As if every row were as uncertain as the average one."""
        _, _, weights, offsets, *_ = self.objective.table.split(self.objective.widths, 1)
        logits = self.logits(self.features[0], coefficients) + offsets
        scores = logits.softmax(1) if self._exclusive else logits.sigmoid()
        information = (self.counts * weights * scores * (1 - scores)).sum(0)
        variances = torch.cat([self.basis.variances, torch.ones(1)])
        return (information[:, None] * variances + penalties).rsqrt()

    @property
    def losses_per_row(self) -> int:
        """What turns the objective's mean over outputs into a row's whole loss."""
        return 1 if self._exclusive else self.outputs

    @property
    def _exclusive(self) -> bool:
        return self.objective.task is Task.EXCLUSIVE

    def logits(self, features: Tensor, coefficients: Tensor) -> Tensor:
        weight, bias = self.basis.weights(coefficients)
        return (features @ weight.T).double() + bias

    def slopes(self, features: Tensor, coefficients: Tensor) -> Tensor:
        """(rows, outputs): the derivative of each row's losses by its logits."""
        return self._losses_and_slopes(features, coefficients)[1]

    def _losses_and_slopes(self, features: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.logits(features, coefficients).requires_grad_()
        with torch.enable_grad():
            losses = self.objective.fixed_losses(logits)
            (slopes,) = torch.autograd.grad(losses.sum(), logits)
        return losses.detach(), slopes

    def _loss(self, coefficients: Tensor) -> tuple[float, Tensor]:
        """The objective gives the slopes at the logits, and the chain rule does the rest with no graph."""
        counts = self.counts * (self.losses_per_row / self.outputs / len(self.features))
        loss, by_weight, by_bias = 0.0, torch.zeros(1), torch.zeros(1)
        for features in self.features:
            losses, slopes = (each * counts for each in self._losses_and_slopes(features, coefficients))
            loss += float(losses.sum())
            by_weight, by_bias = by_weight + slopes.float().T @ features, by_bias + slopes.sum(0)
        centred = by_weight - by_bias.float()[:, None] * self.basis.centre
        return loss, torch.cat([(centred @ self.basis.axes).double(), by_bias[:, None]], 1)
