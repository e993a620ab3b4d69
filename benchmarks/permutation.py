"""100,000 by-patient shuffles for 10 labels × 3 attributes, on as many test images as Wang et al.'s MIMIC.

python -m benchmarks permutation
"""

import time
from collections.abc import Callable

import numpy as np
from scipy import stats
from sklearn.metrics import roc_auc_score

from fairscale_ray.analysis.dependence import permutation_test

PATIENTS, IMAGES, LABELS, SHUFFLES = 13_600, 58_615, 10, 100_000
SHARES = ((0.76, 0.2, 0.04), (0.53, 0.47), (0.14, 0.3, 0.39, 0.17))  # race, sex, age
PEER_SHUFFLES = 20

Result = tuple[np.ndarray, np.ndarray]


def with_scikit_learn(
    scores: np.ndarray, group: np.ndarray, labels: np.ndarray, patient: np.ndarray
) -> Result:
    def aurocs(dealt: np.ndarray) -> list[float]:
        return [
            roc_auc_score(label, score[dealt][patient])
            for label, score in zip(labels.T, scores.T, strict=True)
        ]

    random, observed = np.random.default_rng(0), np.array(aurocs(group))
    null = np.array([aurocs(random.permutation(group)) for _ in range(PEER_SHUFFLES - 1)])
    return observed, (1 + (null >= observed).sum(axis=0)) / PEER_SHUFFLES


def with_scipy(scores: np.ndarray, group: np.ndarray, labels: np.ndarray, patient: np.ndarray) -> Result:
    positives = labels.sum(axis=0)

    def aurocs(dealt: np.ndarray, axis: int) -> np.ndarray:
        ranks = stats.rankdata(scores.T[:, dealt[..., patient].astype(int)], axis=-1)
        sums = np.einsum("l...i,il->...l", ranks, labels)
        return ((sums - positives * (positives + 1) / 2) / positives / (IMAGES - positives)).reshape(
            -1, LABELS
        )

    null: list[np.ndarray] = []

    def recorded(
        dealt: np.ndarray, axis: int
    ) -> np.ndarray:  # SciPy takes one statistic; all ten share its shuffles
        null.append(aurocs(dealt, axis))
        return null[-1][:, 0].reshape(dealt.shape[:-1])

    stats.permutation_test(
        (group,), recorded, permutation_type="pairings", vectorized=True, n_resamples=PEER_SHUFFLES - 1, rng=0
    )
    observed, *shuffled = np.concatenate(null)
    return observed, (1 + (np.array(shuffled) >= observed).sum(axis=0)) / PEER_SHUFFLES


def ours(scores: np.ndarray, group: np.ndarray, labels: np.ndarray, patient: np.ndarray) -> Result:
    return permutation_test(scores, group[patient], labels, patient, SHUFFLES, seed=0)


def measure() -> list[dict]:
    random = np.random.default_rng(0)
    visits = random.lognormal(0, 1, PATIENTS)
    patient = np.append(
        np.arange(PATIENTS), random.choice(PATIENTS, IMAGES - PATIENTS, p=visits / visits.sum())
    )
    risk = random.normal(size=(PATIENTS, LABELS))[patient] + random.normal(size=(IMAGES, LABELS))
    labels = (risk > np.linspace(0.5, 2.5, LABELS)).astype(float)
    attributes = [
        (random.random((len(shares), LABELS)), random.choice(len(shares), PATIENTS, p=shares))
        for shares in SHARES
    ]

    def timed(test: Callable[..., Result]) -> tuple[float, np.ndarray, np.ndarray]:
        start = time.perf_counter()
        auroc, p = np.concatenate(
            [test(scores, group, labels, patient) for scores, group in attributes], axis=1
        )
        return time.perf_counter() - start, auroc, p

    our_seconds, our_auroc, our_p = timed(ours)
    results = []
    for name, peer in {
        "A scikit-learn loop": with_scikit_learn,
        "SciPy's permutation_test": with_scipy,
    }.items():
        seconds, auroc, p = timed(peer)
        sampling_error = 0.5 / np.sqrt(PEER_SHUFFLES)
        results.append(
            {
                "stage": f"{SHUFFLES:,} by-patient shuffles, {LABELS} labels × {len(SHARES)} attributes, "
                "all cores",
                "peer": f"{name} on one core, timed on {PEER_SHUFFLES} shuffles and scaled up",
                "ours_seconds": our_seconds,
                "peer_seconds": seconds * SHUFFLES / PEER_SHUFFLES,
                "agree": bool(np.allclose(auroc, our_auroc) and np.abs(p - our_p).max() < 4 * sampling_error),
            }
        )
    return results
