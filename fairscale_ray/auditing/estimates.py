"""Estimates with their uncertainty, their averages over labels and seeds, and their intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from fairscale_ray.auditing.metrics import METRICS, OVER_SOME_LABELS, TOO_FEW
from fairscale_ray.auditing.sequential import tail_at_one_look
from fairscale_ray.common.small_cells import enough

_ARRAYS = ("by_seed", "noise", "patients", "size", "slack", "note")


@dataclass(frozen=True)
class Estimates:
    """Every array starts with the axes [label, metric, group]."""

    metrics: list[str]
    by_seed: np.ndarray
    """The estimate under each seed, on a last axis. NaN where undefined."""
    noise: np.ndarray
    """Each resample's departure from the resamples' mean, on a last axis."""
    patients: np.ndarray
    """The patients that the metric rests on."""
    size: np.ndarray
    """Their effective number, given that some have more images than others."""
    slack: np.ndarray
    """How far below and above the estimate (last axis) bias alone could put the truth. Only ECE has any."""
    note: np.ndarray
    evened: bool = field(default=False, kw_only=True)
    """See `Scored.evened_across_folds`."""
    reference: int | None = field(default=None, kw_only=True)
    """The group that gaps are measured from. Without one, every pair of groups counts."""
    watched: int = field(default=0, kw_only=True)
    """The patients so far, if the audit is repeated as more arrive."""

    @cached_property
    def value(self) -> np.ndarray:
        return self.by_seed.mean(-1)

    @property
    def seeds(self) -> int:
        return self.by_seed.shape[-1]

    @cached_property
    def patient_variance(self) -> np.ndarray:
        return np.einsum("...b,...b", self.noise, self.noise).astype(np.float64) / self.noise.shape[-1]

    @cached_property
    def seed_noise(self) -> np.ndarray:
        """Scaled so that its squares sum to the variance of the mean over seeds."""
        return (self.by_seed - self.value[..., None]) / np.sqrt(self.seeds * max(self.seeds - 1, 1))

    @property
    def eligible(self) -> np.ndarray:
        return self.eligible_at(1.0)

    def eligible_at(self, growth: float | np.ndarray) -> np.ndarray:
        """Whether a value could be judged in a cohort `growth` times this one."""
        return enough(self.patients * growth) & ~np.isnan(self.value)

    def trait(self, name: str) -> np.ndarray:
        """A field of each `Metric`, as [metric, 1]."""
        return np.array([getattr(METRICS[metric], name) for metric in self.metrics])[:, None]

    @cached_property
    def seeds_fixed(self) -> "Estimates":
        """The same means, as if only patients varied."""
        return replace(self, by_seed=self.value[..., None])

    @property
    def pairs(self) -> np.ndarray:
        """[group, other group]: whether their difference counts towards the gap."""
        same = np.eye(self.by_seed.shape[2], dtype=bool)
        return ~same if self.reference is None else same[self.reference] != same[self.reference, :, None]

    def spent(self, tail: float | np.ndarray) -> float | np.ndarray:
        """This look's share of an error rate."""
        return tail_at_one_look(tail, self.watched) if self.watched else tail

    def without_resamples(self) -> "Estimates":
        """The same variances, in a thousandth of the memory, but no longer paired with anything."""
        return replace(self, noise=np.sqrt(self.patient_variance)[..., None])

    def groups(self, which: slice, reference: int | None = None) -> "Estimates":
        arrays = {name: array[:, :, which] for name, array in self._arrays().items()}
        return replace(self, reference=reference, **arrays)

    def only(self, metrics: list[str]) -> "Estimates":
        which = [self.metrics.index(metric) for metric in metrics]
        return replace(
            self, metrics=metrics, **{name: array[:, which] for name, array in self._arrays().items()}
        )

    def _arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ARRAYS}

    def bounds(
        self, tail: float | np.ndarray, growth: float | np.ndarray = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that each miss with chance `tail`, in a cohort `growth` times this one."""
        size = self.size * growth
        between_seeds = np.square(self.seed_noise).sum(-1)
        variance = self.patient_variance / growth + between_seeds
        z = quantile_over_seeds(self.spent(tail), between_seeds / variance, self.seeds)
        slack = self.slack / np.sqrt(growth)[..., None]
        kind, lowest = self.trait("interval"), self.trait("lowest")

        bounds = wilson_bounds(self.value, variance, size, z).clip(lowest, 1)
        if (kind != "wilson").any():
            normal = _normal_bounds(self.value, variance, size, z, slack).clip(lowest, 1)
            logarithmic = _logarithmic_bounds(self.value, variance, size, z)
            bounds = np.select([kind == "normal", kind == "log"], [normal, logarithmic], bounds)
        low, high = bounds
        return np.minimum(low, self.value), np.maximum(high, self.value)


# In each of these three, a term in 2 / size keeps the interval open when a small group shows no variation.


def _normal_bounds(
    value: np.ndarray, variance: np.ndarray, size: np.ndarray, z: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    reach = z * np.sqrt(variance + 2 / size**2)
    return np.stack([value - slack[..., 0] - reach, value + slack[..., 1] + reach])


def _logarithmic_bounds(
    value: np.ndarray, variance: np.ndarray, size: np.ndarray, z: np.ndarray
) -> np.ndarray:
    reach = z * np.sqrt(variance / value**2 + 2 / size)
    factor = np.exp(np.minimum(reach, 30))
    return np.stack([value / factor, value * factor])


def wilson_bounds(rate: np.ndarray, variance: np.ndarray, size: np.ndarray, z: np.ndarray) -> np.ndarray:
    effective_size = (rate * (1 - rate) + 2 / size) / (variance + 2 / size**2)
    shrink = z**2 / effective_size
    centre = rate + shrink / 2
    half = np.sqrt(shrink * rate * (1 - rate) + shrink**2 / 4)
    return np.stack([centre - half, centre + half]) / (1 + shrink)


def quantile(tail: float | np.ndarray, inverse_freedom: float | np.ndarray) -> np.ndarray:
    """Student's upper quantile, given 1 / degrees of freedom. 0 or NaN gives the normal quantile."""
    tails, inverse = np.broadcast_arrays(tail, np.nan_to_num(inverse_freedom))
    result = np.empty(tails.shape)
    for each in np.unique(tail):
        chosen = tails == each
        if inverse.any():
            result[chosen] = np.exp(np.interp(inverse[chosen], *_log_quantiles(each)))
        else:
            result[chosen] = -NormalDist().inv_cdf(each)
    return result


def quantile_over_seeds(tail: float | np.ndarray, share: float | np.ndarray, seeds: int) -> np.ndarray:
    """For one method's mean, given the share of its variance that lies between seeds.

    Welch would square that share. With three seeds it is often underestimated, and his intervals cover 92%.
    """
    return quantile(tail, share / max(seeds - 1, 1))


@cache
def _log_quantiles(tail: float) -> tuple[np.ndarray, np.ndarray]:
    """A table, because comparing gaps asks for millions of quantiles."""
    from scipy.special import stdtrit

    inverse = np.linspace(1e-12, 1, 513)
    return inverse, np.log(-stdtrit(1 / inverse, tail))


def centred(replicates: np.ndarray) -> np.ndarray:
    """Undefined resamples become 0 and the rest are scaled up, so that the variance skips them."""
    defined = np.isfinite(replicates)
    count = np.maximum(defined.sum(-1, keepdims=True), 2)
    filled = np.where(defined, replicates, 0)
    filled -= filled.sum(-1, keepdims=True) / count
    filled *= defined * np.sqrt(replicates.shape[-1] / (count - 1))
    return filled.astype(np.float32)


def joined(parts: list[Estimates], axis: int) -> Estimates:
    metrics = [metric for part in parts for metric in part.metrics] if axis == 1 else parts[0].metrics
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis) for name in parts[0]._arrays()
    }
    return replace(parts[0], metrics=metrics, **arrays)


def over_seeds(runs: Iterable[Estimates]) -> Estimates:
    """The mean of each statistic over seeds, holding one seed's resamples at a time."""
    runs = iter(runs)
    mean = next(runs)
    for run in runs:
        share = 1 / (mean.seeds + 1)
        mean = Estimates(
            mean.metrics,
            np.concatenate([mean.by_seed, run.by_seed], -1),
            mean.noise + (run.noise - mean.noise) * share,
            np.minimum(mean.patients, run.patients),
            np.minimum(mean.size, run.size),
            mean.slack + (run.slack - mean.slack) * share,
            np.where(np.isnan(run.value) | (mean.note == ""), run.note, mean.note),
            evened=mean.evened,
            watched=mean.watched,
        )
    return mean


def over_labels(each: Estimates, compared: np.ndarray) -> Estimates:
    """One attribute's macro average, over the labels that can be judged in all of its large enough groups."""
    large = each.eligible.any(0) & compared
    used = (each.eligible | ~large).all(-1, keepdims=True) & large.any(-1, keepdims=True)
    count = used.sum(0)

    def mean(array: np.ndarray) -> np.ndarray:
        return np.where(used[..., None], array, 0).sum(0) / count[..., None].astype(array.dtype)

    by_seed = mean(each.by_seed)
    patients = np.where(used, each.patients, np.inf).min(0)
    patients[np.isinf(patients)] = 0
    partial = np.char.mod(OVER_SOME_LABELS.format("%d", len(used)), count)
    note = np.where(count < len(used), partial, "").astype(object)
    note = np.where(np.isnan(by_seed[..., 0]), "undefined for the labels averaged", note)
    note = np.where(enough(patients), note, TOO_FEW)
    size = count**2 / np.where(used, 1 / each.size, 0).sum(0)
    arrays = (by_seed, np.nan_to_num(mean(each.noise)), patients, size, mean(each.slack), note)
    return Estimates(each.metrics, *(array[None] for array in arrays))
