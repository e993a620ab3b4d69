"""How often plans, floors, non-inferiority, the subgroup search and monitoring are right.

python -m benchmarks.hospital_error_rates [RUNS] [plan|limits|subgroups|monitoring …]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import fairscale_ray
from benchmarks.simulated import CORRELATION

SHARES = (0.6, 0.2, 0.12, 0.08)
OPTIONS = {"label": "ill", "score": "score", "patient": "patient", "threshold": 0.5, "resamples": 200}


class Patients:
    """With `repeats`, a patient has four images on average, which share much of their label and their score."""

    def __init__(self, seed, count, shares=SHARES, prevalence=0.3, repeats=False):
        self.random = random = np.random.default_rng(seed)
        images = np.ceil(random.lognormal(0.8, 1.0, count)).astype(int) if repeats else 1
        self.count, self.patient = count, np.repeat(np.arange(count), images)
        self.table = pd.DataFrame({"patient": self.patient, "ill": self.noise() < ndtri(prevalence)})
        self.table["group"] = self.each(list("ABCDEF")[: len(shares)], shares)
        self.table["sex"] = self.each(["F", "M"])

    def each(self, values, shares=None):
        return self.random.choice(values, self.count, p=shares)[self.patient]

    def noise(self):
        shared = self.random.normal(size=self.count)[self.patient]
        return np.sqrt(CORRELATION) * shared + np.sqrt(1 - CORRELATION) * self.random.normal(size=len(shared))

    def scores(self, tpr=0.8, fpr=0.2, noise=None):
        """At a threshold of 0.5. Either rate may differ by row."""
        return expit(
            ndtri(np.where(self.table["ill"], tpr, fpr)) + (self.noise() if noise is None else noise)
        )

    def audit(self, tpr=0.8, fpr=0.2, rows=slice(None), **options):
        if "score" not in self.table:
            self.table["score"] = self.scores(tpr, fpr)
        return fairscale_ray.audit(self.table[rows], **OPTIONS | {"group": "group"} | options)


def share(pool, runs, trial, *arguments):
    return np.mean(list(pool.map(partial(trial, *arguments), range(runs), chunksize=5)), axis=0)


def reaches_verdict(count, setting, seed):
    patients = Patients(seed, count, setting["shares"], setting["prevalence"])
    smallest = patients.table["group"] == "ABCDEF"[len(setting["shares"]) - 1]
    tpr, gap = setting["tpr"], setting.get("gap", 0)
    limits = {name: setting[name] for name in ("margin", "floor") if name in setting}
    verdict = patients.audit(tpr - gap * smallest, 1 - tpr, **limits).verdict
    return verdict == ("fail" if gap > setting.get("margin", 1) else "pass")


def plan_from_pilot(seed):
    pilot = Patients(seed, 500, repeats=True)
    found = fairscale_ray.plan(pilot.table.assign(score=pilot.scores()), **OPTIONS, group="group", margin=0.1)
    return found.patients, found.low, found.high


def passes_as_planned(planned, seed):
    return (
        Patients(1000 + seed, planned[seed % len(planned)], repeats=True).audit(margin=0.1).verdict == "pass"
    )


def plan(pool, runs):
    usual = {"shares": SHARES, "prevalence": 0.3, "tpr": 0.8}
    for name, setting in {
        "Groups of 60, 20, 12 and 8%, prevalence 30%, TPR 0.8, margin 0.1": usual | {"margin": 0.1},
        "The same with a true gap of 0.2, to `fail`": usual | {"margin": 0.1, "gap": 0.2},
        "The same with a floor of 0.7 and no margin": usual | {"floor": "tpr=0.7"},
        "Two equal groups, prevalence 50%, TPR 0.95": {
            "shares": (0.5, 0.5), "prevalence": 0.5, "tpr": 0.95, "margin": 0.1,
        },
        "Groups of 76, 20 and 4%, prevalence 10%, TPR 0.9, margin 0.15": {
            "shares": (0.76, 0.2, 0.04), "prevalence": 0.1, "tpr": 0.9, "margin": 0.15,
        },
    }.items():  # fmt: skip
        count = fairscale_ray.plan(**setting).patients
        yield f"{name}: {count:,} patients", share(pool, runs, reaches_verdict, count, setting)
    planned, low, high = np.array(list(pool.map(plan_from_pilot, range(40))), int).T
    spread = f"{planned.min():,} to {planned.max():,} patients"
    yield (
        f"40 pilots of 500 patients with four images each: {spread}",
        share(pool, runs, passes_as_planned, planned),
    )
    middle = np.median(planned)
    yield "Their ranges hold the median of those numbers", np.mean((low <= middle) & (middle <= high))


def at_the_limit(seed):
    """Group B lies exactly at each limit."""
    patients = Patients(seed, 6000, (0.7, 0.3), repeats=True)
    noise, is_b = patients.noise(), patients.table["group"] == "B"
    patients.table["score"] = patients.scores(0.9, noise=noise)
    patients.table["next"] = patients.scores(
        0.9 - 0.1 * is_b, noise=0.9 * noise + np.sqrt(0.19) * patients.noise()
    )
    result = patients.audit(score=["score", "next"], floor="tpr=0.8", margin=0.1, reference="group=A")
    verdicts = (result.floor_verdicts, result.non_inferiority_verdicts, result.verdicts)
    return [each["next"] == wrong for each in verdicts for wrong in ("pass", "fail")]


def limits(pool, runs):
    kinds = ("a floor", "non-inferiority", "a gap from a reference")
    names = [f"False `{wrong}` of {kind}" for kind in kinds for wrong in ("pass", "fail")]
    yield from zip(names, share(pool, runs, at_the_limit), strict=True)


def finds_subgroup(count, repeats, truth, seed):
    patients = Patients(seed, count, repeats=repeats)
    table = patients.table
    table["site"] = patients.each(list("ABCD"))
    table["view"] = patients.random.choice(["AP", "PA"], len(table))
    women = table["sex"] == "F"
    worse = {
        "fair": False,
        "women": women,
        "planted": women & (table["site"] == "D") & (table["view"] == "AP"),
    }
    result = patients.audit(np.where(worse[truth], 0.56, 0.9), group=["sex", "site", "view", "group"])
    found = set(result.subgroups.loc[result.subgroups["confirmed"].astype(bool), "subgroup"])
    return "sex = Female, site = D, view = AP" in found if truth == "planted" else bool(found)


def subgroups(pool, runs):
    for name, *setting in (
        ("False alarm: a fair model, 20,000 patients", 20_000, False, "fair"),
        ("False alarm: a fair model, 2,000 patients with four images each", 2000, True, "fair"),
        ("False alarm: all women are worse off, and no subgroup more so", 5000, True, "women"),
        ("The planted subgroup is named exactly: 30,000 patients", 30_000, False, "planted"),
        ("The same with 15,000 patients", 15_000, False, "planted"),
        ("The same with 7,500 patients", 7500, False, "planted"),
    ):
        yield name, share(pool, runs, finds_subgroup, *setting)


def three_years(seed, count, repeats):
    """A patient's images lie within about half a year of each other."""
    patients = Patients(seed, count, repeats=repeats)
    month = patients.each(np.arange(36)) + repeats * patients.random.geometric(0.4, len(patients.table))
    patients.table["month"] = month = month % 36
    patients.table["date"] = pd.to_datetime({"year": 2022 + month // 12, "month": month % 12 + 1, "day": 15})
    return patients


def alarms_falsely(count, repeats, seed):
    """The alarms of the last look are those of every earlier one, since each uses only the months up to it."""
    return (
        len(
            three_years(seed, count, repeats).audit(group=["group", "sex"], date="date", every="month").alarms
        )
        > 0
    )


def catches_fall(start, seed):
    patients = three_years(seed, 60_000, repeats=False)  # 100 positives a month in group B
    fallen = (patients.table["group"] == "B") & (patients.table["month"] >= start)
    seen = patients.table["month"] < start + 3
    alarms = patients.audit(
        0.85 - 0.2 * fallen, rows=seen, group=["group", "sex"], date="date", every="month"
    ).alarms
    return ((alarms["group"] == "B") & (alarms["measure"] == "tpr")).any()


def judges_falsely(seed):
    """With the TPR gap at the margin, and a verdict asked for in each of 36 months."""
    from fairscale_ray.auditing.criteria import Criteria
    from fairscale_ray.auditing.engine import Scored, audit_scores
    from fairscale_ray.auditing.settings import AuditSettings

    patients = three_years(seed, 10_000, repeats=False)
    table = patients.table.assign(score=patients.scores(0.85 - 0.1 * (patients.table["sex"] == "F")))
    settings, found = AuditSettings(margin=0.1, resamples=100, verdict_metrics=("tpr",)), []
    for watched in (True, False):
        verdicts = set()
        for rows in (table[table["month"] <= month] for month in range(36)):
            model = Scored("model", None, rows[["score"]].to_numpy(), np.array(0.5))
            verdicts.add(
                audit_scores(
                    rows, ["ill"], ["sex"], [model], settings, criteria=Criteria(watched=watched)
                ).verdict
            )
        found += ["pass" in verdicts, "fail" in verdicts]
    return found


def monitoring(pool, runs):
    for name, *setting in (
        ("Any false alarm in 36 looks: 1,700 patients a month", 60_000, False),
        ("The same with 100 patients a month", 3600, False),
        ("The same with 300 patients a month, who return with four images each", 10_800, True),
    ):
        yield name, share(pool, runs, alarms_falsely, *setting)
    for start in (3, 6, 12, 33):
        yield (
            f"A fall is caught within three months, after {start} good ones",
            share(pool, runs, catches_fall, start),
        )
    names = ["Any false `pass` in 36 looks", "Any false `fail` in 36 looks"]
    names += [f"*{name}, without `--every`*" for name in names]
    yield from zip(names, share(pool, runs // 4, judges_falsely), strict=True)


if __name__ == "__main__":
    runs, *parts = sys.argv[1:] or ["400"]
    with ProcessPoolExecutor() as pool:
        for part in (plan, limits, subgroups, monitoring):
            if not parts or part.__name__ in parts:
                print(f"\n| {part.__name__} | Share of runs |\n|---|---|")
                for name, found in part(pool, int(runs)):
                    print(f"| {name} | {found:.1%} |", flush=True)
