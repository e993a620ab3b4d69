"""How often the audit is wrong, on cohorts whose truth is known: python -m benchmarks.error_rates [RUNS]

Groups hold 76%, 20% and 4% of patients. A patient has four images on average, which share much of
their label and their score.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

from fairscale_ray.auditing.bootstrap import Resamples
from fairscale_ray.auditing.comparisons import FELL, gap_changes, group_changes
from fairscale_ray.auditing.estimates import Estimates, over_seeds
from fairscale_ray.auditing.gaps import FAIL, PASS, gap_interval, verdicts
from fairscale_ray.auditing.measure import Scored, measure
from fairscale_ray.auditing.metrics import ALPHA
from fairscale_ray.auditing.population import Population

SHARES = (0.76, 0.20, 0.04)
CORRELATION = 0.6
SEPARATION = 1.466  # an AUROC of 0.85
CUT = SEPARATION - ndtri(0.8)  # a TPR of 0.8
GAP = 0.1
MINORITY_SHIFT = ndtri(0.8 - GAP) - ndtri(0.8)
RESAMPLES = 255
CORE = ["auroc", "tpr", "fpr"]
OTHERS = ["auprc", "precision", "error_rate", "selection_rate", "bce", "brier", "ece", "ece_debiased"]
OTHERS += ["calibration_in_the_large"]


@dataclass(frozen=True)
class Setting:
    patients: int
    prevalence: float
    miscalibration: float
    """Added to every logit."""

    def score(self, signal: np.ndarray | float) -> np.ndarray:
        return expit(SEPARATION * (signal - SEPARATION / 2) + logit(self.prevalence) + self.miscalibration)


SETTINGS = (Setting(500, 0.2, 0), Setting(2000, 0.05, 1), Setting(2000, 0.2, 0), Setting(10_000, 0.05, 0.3))


@cache
def true_values(setting: Setting) -> dict[str, float]:
    """Of the fair model, by scikit-learn, from evenly spaced quantiles of each class's scores."""
    sizes = np.round(np.array([1 - setting.prevalence, setting.prevalence]) * 100_000).astype(int)
    label = np.repeat([0, 1], sizes)
    signal = SEPARATION * label + np.concatenate([ndtri((np.arange(size) + 0.5) / size) for size in sizes])
    score, called = setting.score(signal), signal >= CUT
    ece = pd.Series(score - label).groupby(pd.qcut(score, 10)).mean().abs().mean()
    return {
        "auroc": roc_auc_score(label, score),
        "auprc": average_precision_score(label, score),
        "tpr": called[label == 1].mean(),
        "fpr": called[label == 0].mean(),
        "precision": label[called].mean(),
        "error_rate": (called != label).mean(),
        "selection_rate": called.mean(),
        "bce": log_loss(label, score),
        "brier": brier_score_loss(label, score),
        "ece": ece,
        "ece_debiased": ece,
        "calibration_in_the_large": score.mean() - label.mean(),
    }


class Cohort:
    def __init__(self, setting: Setting, random: np.random.Generator) -> None:
        self.setting, self.random = setting, random
        images = np.ceil(random.lognormal(0.8, 1.0, setting.patients)).astype(int)
        self.patient = np.repeat(np.arange(setting.patients), images)
        self.group = random.choice(3, setting.patients, p=SHARES)[self.patient]
        self.label = self.noise() < ndtri(setting.prevalence)
        frame = pd.DataFrame({"patient": self.patient, "label": self.label, "group": self.group})
        self.by_patient = self._resampling(frame)
        self.by_image = self._resampling(frame.assign(patient=frame.index))

    def noise(self) -> np.ndarray:
        shared, own = (
            self.random.normal(size=self.setting.patients),
            self.random.normal(size=len(self.patient)),
        )
        return np.sqrt(CORRELATION) * shared[self.patient] + np.sqrt(1 - CORRELATION) * own

    def _resampling(self, frame: pd.DataFrame) -> tuple[Population, Resamples]:
        population = Population.of(frame, ["label"], ["group"])
        return population, Resamples.draw(
            population.patient.max() + 1, RESAMPLES, self.random.integers(2**32)
        )

    def estimates(self, signal: np.ndarray, metrics: list[str], by_image: bool = False) -> Estimates:
        population, resamples = self.by_image if by_image else self.by_patient
        model = Scored("model", None, self.setting.score(signal)[:, None], self.setting.score(CUT))
        return measure(population, resamples, model, metrics).groups(population.groupings[1].compared)

    def tpr_by_image(self, signal: np.ndarray) -> np.ndarray:
        """[group, resample]"""
        tpr = self.estimates(signal, ["tpr"], by_image=True)
        return tpr.value[0, 0, :, None] + tpr.noise[0, 0]


Events = dict[str, list[bool]]


def _fair_model(cohort: Cohort, signal: np.ndarray, events: Events) -> None:
    truth = np.array([true_values(cohort.setting)[metric] for metric in CORE + OTHERS])[:, None]
    ours = cohort.estimates(signal, CORE + OTHERS)
    low, high = ours.bounds(ALPHA / 2)
    covered, gap_low = ((low <= truth) & (truth <= high))[0], gap_interval(ours, ALPHA)[0][0]
    for index, metric in enumerate(ours.metrics):
        for group in np.flatnonzero(ours.eligible[0, index]):
            events[f"coverage, {metric}|{group}"].append(covered[index, group])
        events[f"false alarm, {'AUROC, TPR, FPR' if metric in CORE else 'other metrics'}|{metric}"].append(
            gap_low[index] > 0
        )

    theirs = cohort.estimates(signal, CORE, by_image=True)
    for index, metric in enumerate(CORE):
        groups = np.flatnonzero(ours.eligible[0, index])
        replicates = theirs.value[0, index, :, None] + theirs.noise[0, index]
        for group in groups:
            bottom, top = np.quantile(replicates[group], [ALPHA / 2, 1 - ALPHA / 2])
            events[f"image-level coverage|{metric}{group}"].append(bottom <= truth[index, 0] <= top)
        pairs = list(permutations(groups, 2))
        lows = [np.quantile(replicates[one] - replicates[other], ALPHA / len(pairs)) for one, other in pairs]
        events[f"image-level false alarm|{metric}"].append(any(bound > 0 for bound in lows))


def _unfair_models(cohort: Cohort, noise: np.ndarray, events: Events) -> None:
    """The two smaller groups' TPR is lower by exactly the margin, under both methods."""
    unfair = SEPARATION * cohort.label + MINORITY_SHIFT * (cohort.group > 0)
    metrics = ["tpr", "auroc", "ece", "calibration_in_the_large"]
    one = cohort.estimates(unfair + noise, metrics)
    replicates = cohort.tpr_by_image(unfair + noise)
    # The 4% group alone makes a pass rare, so the two larger groups are also judged without it.
    for groups in (2, 3):
        verdict, gaps = verdicts(one.groups(slice(groups)), GAP)[0, 0], np.ptp(replicates[:groups], axis=0)
        events[f"false pass|{groups}"].append(verdict == PASS)
        events[f"false fail|{groups}"].append(verdict == FAIL)
        events[f"image-level false pass|{groups}"].append(np.quantile(gaps, 1 - ALPHA / 2) < GAP)
        events[f"image-level false fail|{groups}"].append(np.quantile(gaps, ALPHA / 2) > GAP)

    def trained(seed_spread: float) -> np.ndarray:
        return (
            unfair
            + 0.8 * noise
            + 0.6 * cohort.noise()
            + cohort.random.normal(0, seed_spread, 3)[cohort.group]
        )

    other = trained(0)
    noisy, steady = (
        over_seeds(cohort.estimates(trained(spread), metrics) for _ in range(3)) for spread in (0.15, 0.03)
    )
    second = cohort.estimates(other, metrics)
    for name, before, after in (("one seed", one, second), ("three seeds", noisy, steady)):
        events[f'false "fell", {name}'].append(
            gap_changes(before, after, np.array(ALPHA))["finding"][0, 0] == FELL
        )
    change = np.ptp(cohort.tpr_by_image(other), axis=0) - np.ptp(replicates, axis=0)
    events['image-level false "fell", one seed'].append(np.quantile(change, 1 - ALPHA / 2) < 0)
    for cell, effect in np.ndenumerate(group_changes(one, second)["effect"][0]):
        events[f'false "worse" for a group|{cell}'].append(effect == "worse")


@np.errstate(divide="ignore", invalid="ignore")
def simulate(setting: Setting, runs: int, seed: int = 0) -> dict[str, float]:
    """Each rate at its worst over groups and metrics, among those large enough in half of the runs."""
    random, events = np.random.default_rng(seed), defaultdict(list)
    for _ in range(runs):
        cohort = Cohort(setting, random)
        noise = cohort.noise()
        _fair_model(cohort, SEPARATION * cohort.label + noise, events)
        _unfair_models(cohort, noise, events)
    rates = defaultdict(list)
    for name, outcomes in events.items():
        if len(outcomes) >= runs / 2:
            rates[name.partition("|")[0]].append(float(np.mean(outcomes)))
    return {name: min(each) if "coverage" in name else max(each) for name, each in sorted(rates.items())}


def main(runs: int = 600) -> None:
    table = pd.DataFrame(
        {f"{each.patients:,}, {each.prevalence:.0%}": simulate(each, runs) for each in SETTINGS}
    )
    print(f"| Patients, prevalence | {' | '.join(table.columns)} |\n|{'---|' * (1 + table.shape[1])}")
    for name, rates in table.iterrows():
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")
    print(f"\n{runs:,} runs each: a rate of 5% has a standard error of {np.sqrt(0.05 * 0.95 / runs):.1%}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
