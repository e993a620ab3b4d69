"""How often the audit is wrong after `equalise`: python -m benchmarks.equalise_error_rates [RUNS]

A fixed network gives each image a logit and a guess at its group. The shift and the threshold are fitted as in a
study, and the truth is what the fitted models do to 60,000 further patients. With folds, each fold's shift is fitted
on all the patients whom the other folds test, which is the worst case for a pooled audit.
"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.simulated import RESAMPLES, SEPARATION, Cohort, Setting
from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.thresholds import ThresholdRule, fit_threshold
from fairscale_ray.repairs.equalising import Equaliser

PATIENTS, REFERENCE_PATIENTS, FOLDS = 2000, 60_000, 5
RULE = ThresholdRule(rule="tpr", value=0.8)
READABILITY = 3.0  # how far apart the groups lie in what the guess sees, in standard deviations


@dataclass(frozen=True)
class World:
    name: str
    shifts: tuple[float, ...]
    """Added to each group's signal."""
    harder: float = 0.0
    """Taken from the signal of the last group's positives alone."""


WORLDS = (
    World("fair", (0, 0)),
    World("small gap", (0, -0.15)),
    World("large gap", (0, -0.8)),
    World("three groups", (0, -0.6, 0.3)),
    World("groups differ in ranking", (0, 0), harder=0.5),
)


class Patients:
    def __init__(self, world, count, random):
        shares = (0.6, 0.4) if len(world.shifts) == 2 else (0.5, 0.3, 0.2)
        cohort, groups = Cohort(Setting(count, 0.2, shares=shares), random), len(shares)
        self.table, self.group, self.label, self.patient = (
            cohort.table,
            cohort.group,
            cohort.label,
            cohort.patient,
        )
        harder = world.harder * (self.group == groups - 1)
        self.logits = (SEPARATION - harder) * self.label + cohort.noise() + np.array(world.shifts)[self.group]
        cues = READABILITY * np.eye(groups)[self.group] + np.column_stack([cohort.noise() for _ in shares])
        self.guesses = softmax(READABILITY * cues + np.log(shares), axis=1)

    def rates(self, shifts, threshold):
        """(TPR and FPR, groups)."""
        called = expit(self.logits + self.guesses @ shifts) >= threshold
        return np.array(
            [
                np.bincount(self.group[rows], called[rows]) / np.bincount(self.group[rows])
                for rows in (self.label, ~self.label)
            ]
        )


def events(world, folded, random, reference, allow_for_folds=True):
    """Where the truth lies outside a gap's range, some margin would get a false verdict."""
    people = Patients(world, PATIENTS, random)
    part = people.patient % FOLDS
    tests = [part == fold for fold in range(FOLDS)] if folded else [part < 2]
    scores, thresholds = np.zeros((2, 2, len(part)))
    truth, acted = np.zeros((2, 2, len(world.shifts))), []
    for test in tests:
        rows, validation = ~test, ~test & (people.patient // FOLDS % 8 == 0)
        equaliser = Equaliser(
            [people.group[rows]], [people.guesses[rows]], people.patient[rows], RULE, "tpr", 0.02
        )
        (repair,) = equaliser.fit(people.label[rows].astype(float), people.logits[rows])
        acted.append(repair)
        for method, shifts in enumerate((0 * repair.shifts, repair.shifts)):
            everyone = expit(people.logits + people.guesses @ shifts)
            threshold = fit_threshold(people.label[validation], everyone[validation], RULE)
            scores[method, test], thresholds[method, test] = everyone[test], threshold
            truth[method] += reference.rates(shifts, threshold) / len(tests)
    tested = np.any(tests, axis=0)
    models = [
        Scored(
            name,
            None,
            scores[method, tested, None],
            thresholds[method, tested, None],
            bool(folded and method and allow_for_folds),
        )
        for method, name in enumerate(("baseline", "equalise"))
    ]
    settings = AuditSettings(resamples=RESAMPLES, seed=int(random.integers(2**32)))
    audit = audit_scores(people.table[tested], ["label"], ["group"], models, settings)
    gaps = audit.gaps.query("method == 'equalise'").set_index("metric")
    changes = audit.comparisons.query("group == 'gap'").set_index("metric")["finding"]
    for metric, (before, after) in zip(("tpr", "fpr"), np.ptp(truth, axis=2).T, strict=True):
        yield "False `pass`, at the worst margin", metric, after > gaps["high"][metric]
        yield "False `fail`, at the worst margin", metric, after < gaps["low"][metric]
        yield "False `fell`", metric, changes[metric] == "fell" and after >= before
    yield "The TPR gap is reported as `fell`", "", changes["tpr"] == "fell"
    yield "It shifts at all", "", np.mean([repair.applied > 0 for repair in acted])
    yield "Share of the shift applied", "", np.mean([repair.applied for repair in acted])
    yield (
        "It says that the groups differ in ranking",
        "",
        np.mean([repair.ranking_differs for repair in acted]),
    )


def simulate(world, folded, runs, reference_patients=REFERENCE_PATIENTS, **options):
    """Each rate, at the worse of TPR and FPR."""
    random, outcomes, rates = np.random.default_rng(0), defaultdict(list), defaultdict(float)
    reference = Patients(world, reference_patients, random)
    for _ in range(runs):
        for name, metric, happened in events(world, folded, random, reference, **options):
            outcomes[name, metric].append(happened)
    for (name, _), each in outcomes.items():
        rates[name] = max(rates[name], float(np.mean(each)))
    return dict(rates)


def main(runs=500):
    with ProcessPoolExecutor() as pool:
        jobs = {key: pool.submit(simulate, *key, runs) for key in product(WORLDS, (True, False))}
        uncorrected = pool.submit(simulate, WORLDS[3], True, runs, allow_for_folds=False)
        table = pd.DataFrame({(world.name, folded): job.result() for (world, folded), job in jobs.items()})
    print(
        f"| One split; five folds | {' | '.join(world.name for world in WORLDS)} |\n|{'---|' * (1 + len(WORLDS))}"
    )
    for name, row in table.iterrows():
        cells = (f"{row[world.name, False]:.1%}; {row[world.name, True]:.1%}" for world in WORLDS)
        print(f"| {name} | {' | '.join(cells)} |")
    false_pass = next(iter(uncorrected.result().values()))
    print(
        f"\nWith the usual upper bound, three groups in five folds would give a false `pass` of {false_pass:.1%}."
    )
    print(f"{runs:,} runs each: a rate of 5% has a standard error of {np.sqrt(0.05 * 0.95 / runs):.1%}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
