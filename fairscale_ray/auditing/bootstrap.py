"""One bootstrap over patients, shared by every group, metric and model.

Rows are sorted by score once. One pass down them then adds up all resamples together, each row
weighted by how often each resample drew its patient.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

BINS = 10
# The sums that a sweep returns. The first six tally rows by outcome: 2 × label + called positive if scored.
TRUE_NEGATIVE, FALSE_POSITIVE, FALSE_NEGATIVE, TRUE_POSITIVE, UNSCORED_NEGATIVE, UNSCORED_POSITIVE = range(6)
NEGATIVES, POSITIVES, DISCORDANT, PRECISIONS, LOSS, SQUARES, RESIDUALS = range(6, 13)
_SUMS = RESIDUALS + BINS
_TIED_POSITIVES, _NEGATIVES_ABOVE = _SUMS, _SUMS + 1
_LANES = 1024  # resamples per pass: the running sums in use then fit in a core's first-level cache
_PADDING = 16  # sums that lie a multiple of 4 KB apart would evict one another
_MOST_IN_SINGLE_PRECISION = 2_000_000  # rows in a group: their rounding stays under a tenth of their noise
_POOL_BYTES = 1 << 23
_POISSON_BY_QUANTILE = np.searchsorted(
    np.cumsum([math.exp(-1) / math.factorial(count) for count in range(12)]),
    (np.arange(1 << 16) + 0.5) / 65536,
).astype(np.uint8)


@dataclass(frozen=True)
class Resamples:
    """Patient p counts `pool[start[p] + b]` times in resample b.

    Counts are Poisson(1), independent within each resample. In a large cohort the patients' windows on the
    pool overlap at different offsets, so memory grows with patients and not with patients × resamples.
    """

    pool: np.ndarray
    start: np.ndarray
    count: int

    @classmethod
    def draw(cls, patients: int, count: int, seed: int) -> "Resamples":
        random = np.random.default_rng(seed)
        stride = min(count, max(1, _POOL_BYTES // patients))
        quantiles = random.integers(1 << 16, size=patients * stride + count, dtype=np.uint16)
        return cls(_POISSON_BY_QUANTILE[quantiles], random.permutation(patients) * stride, count)

    def sums(
        self,
        edges: np.ndarray,
        patient: np.ndarray,
        outcome: np.ndarray,
        score: np.ndarray,
        weight: np.ndarray,
    ) -> np.ndarray:
        """[sum, group, 1 + resample], the cohort itself first.

        Rows come by group, which `edges` delimit, then by falling score with NaN last.
        """
        label = (outcome == FALSE_NEGATIVE) | (outcome == TRUE_POSITIVE)
        eps = np.finfo(np.float64).eps
        loss = -np.log(np.clip(np.where(label, score, 1 - score), eps, 1 - eps))
        rows, terms = (
            (edges, outcome, label, score, calibration_bins(edges, score)),
            np.stack([weight, score - label, loss]),
        )
        sums = np.empty((_SUMS, len(edges) - 1, 1 + self.count))
        for column, draws in enumerate(self.draws(patient)):
            # Resamples only supply variances, and single precision sweeps twice as many at a time.
            is_single = column > 0 and np.diff(edges).max() < _MOST_IN_SINGLE_PRECISION
            _sweep(*rows, terms.astype(np.float32 if is_single else np.float64), *draws, sums, column)
        return sums

    def draws(self, patient: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, int]]:
        """The pool, each row's start in it and the count: of the cohort itself, then of its resamples."""
        once = (np.ones(1, np.uint8), np.zeros(len(patient), np.int64), 1)
        return [once, (self.pool, self.start[patient], self.count)]


@njit(cache=True, nogil=True)
def calibration_bins(edges, score):  # type: ignore[no-untyped-def]
    """Each row's decile of score within its group: closed on the right, with repeated edges merged."""
    bins = np.zeros(len(score), np.uint8)
    for group in range(len(edges) - 1):
        first, last = edges[group], edges[group + 1] - 1
        while last >= first and np.isnan(score[last]):
            last -= 1
        for decile in range(1, BINS if last > first else 0):
            position = decile * (last - first)
            if score[last - (position + BINS - 1) // BINS] > score[last]:
                edge, row = score[last - position // BINS], first
                while score[row] > edge:
                    bins[row] += 1
                    row += 1
    return bins


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _sweep(edges, outcome, label, score, bins, terms, pool, start, count, sums, column):  # type: ignore[no-untyped-def]
    running = np.empty((_SUMS + 2, _LANES + _PADDING), terms.dtype)
    half, tiny = terms.dtype.type(0.5), terms.dtype.type(1e-30)
    for group in range(len(edges) - 1):
        for first_lane in range(0, count, _LANES):
            lanes = min(_LANES, count - first_lane)
            running.fill(0.0)
            first, end = edges[group], edges[group + 1]
            positive = first
            while first < end:
                while positive < end and (positive < first or not label[positive]):
                    positive += 1
                last = first + 3
                above_it = last < positive and (positive == end or score[last] > score[positive])
                if above_it and bins[first] == bins[last] and _four_alike(outcome, first):
                    _add_four_negatives(
                        running, outcome[first], bins[first], terms, first, pool[first_lane:], start, lanes
                    )
                    first += 4
                    continue
                stop, tied_positives = first + 1, int(label[first])
                while stop < end and score[stop] == score[first]:
                    tied_positives += label[stop]
                    stop += 1
                above = NEGATIVES
                if 0 < tied_positives < stop - first:
                    above = _NEGATIVES_ABOVE
                    for lane in range(lanes):
                        running[_NEGATIVES_ABOVE, lane] = running[NEGATIVES, lane]
                for row in range(first, stop):
                    draws = pool[start[row] + first_lane :]
                    kind, share = outcome[row], terms[0, row]
                    if kind >= UNSCORED_NEGATIVE:
                        for lane in range(lanes):
                            running[kind, lane] += draws[lane] * share
                        continue
                    side = _TIED_POSITIVES if label[row] else NEGATIVES
                    error, residuals, row_loss = terms[1, row], RESIDUALS + bins[row], terms[2, row]
                    for lane in range(lanes):
                        drawn = draws[lane] * share
                        running[kind, lane] += drawn
                        running[side, lane] += drawn
                        running[residuals, lane] += drawn * error
                        running[LOSS, lane] += drawn * row_loss
                        running[SQUARES, lane] += drawn * (error * error)
                if tied_positives:
                    for lane in range(lanes):
                        tied, negatives = running[_TIED_POSITIVES, lane], running[NEGATIVES, lane]
                        positives = running[POSITIVES, lane] + tied
                        running[DISCORDANT, lane] += tied * half * (running[above, lane] + negatives)
                        running[PRECISIONS, lane] += tied * positives / (positives + negatives + tiny)
                        running[POSITIVES, lane] = positives
                        running[_TIED_POSITIVES, lane] = 0.0
                first = stop
            for which in range(_SUMS):
                for lane in range(lanes):
                    sums[which, group, column + first_lane + lane] = running[which, lane]


@njit(cache=True, inline="always")
def _four_alike(outcome, first):  # type: ignore[no-untyped-def]
    kind = outcome[first]
    return kind < UNSCORED_NEGATIVE and kind == outcome[first + 1] == outcome[first + 2] == outcome[first + 3]


@njit(cache=True, fastmath={"contract"})
def _add_four_negatives(running, kind, decile, terms, first, pool, start, lanes):  # type: ignore[no-untyped-def]
    """Writing the sums is most of the cost, and most rows are negatives with no positive between them."""
    a, b, c, d = (
        pool[start[first] :],
        pool[start[first + 1] :],
        pool[start[first + 2] :],
        pool[start[first + 3] :],
    )
    shares, errors, losses = _four(terms[0], first), _four(terms[1], first), _four(terms[2], first)
    squares = errors[0] * errors[0], errors[1] * errors[1], errors[2] * errors[2], errors[3] * errors[3]
    for lane in range(lanes):
        drawn = a[lane] * shares[0], b[lane] * shares[1], c[lane] * shares[2], d[lane] * shares[3]
        total = drawn[0] + drawn[1] + drawn[2] + drawn[3]
        running[kind, lane] += total
        running[NEGATIVES, lane] += total
        running[RESIDUALS + decile, lane] += _dot(drawn, errors)
        running[LOSS, lane] += _dot(drawn, losses)
        running[SQUARES, lane] += _dot(drawn, squares)


@njit(cache=True, inline="always")
def _four(values, first):  # type: ignore[no-untyped-def]
    return values[first], values[first + 1], values[first + 2], values[first + 3]


@njit(cache=True, inline="always")
def _dot(one, other):  # type: ignore[no-untyped-def]
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2] + one[3] * other[3]
