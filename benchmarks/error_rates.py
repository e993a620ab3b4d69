"""How often the audit is wrong, on cohorts whose truth is known: python -m benchmarks.error_rates [RUNS]

Every figure is read from the tables that the product writes.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from benchmarks.simulated import (
    CUT,
    MARGIN,
    RESAMPLES,
    SEPARATION,
    SHIFT_TO_MARGIN,
    Cohort,
    Setting,
    rates_when_spread,
    true_values,
)
from fairscale_ray.auditing.metrics import ADJUSTED, ALPHA, MATCHED, NO_RESULT
from fairscale_ray.auditing.result import headline
from fairscale_ray.common.small_cells import enough

Events = Iterator[tuple[str, object, bool]]  # what is counted, in which cell, and whether it happened
Scenario = Callable[[Cohort], Events]
CORE = ("auroc", "tpr", "fpr")
SEED_SPREAD = 0.15


def _coverage(name: str, metrics: pd.DataFrame, truth: dict[str, float]) -> Events:
    for row in metrics[enough(metrics["patients_used"]) & metrics["metric"].isin(list(truth))].itertuples():
        yield (
            f"coverage: {name.format(row.metric)}",
            (row.metric, row.group),
            row.low <= truth[row.metric] <= row.high,
        )


def _false_alarms(name: str, gaps: pd.DataFrame, metrics: Sequence[str]) -> Events:
    for row in gaps[gaps["metric"].isin(metrics)].dropna(subset="low").itertuples():
        yield f"false alarm: {name}", (row.attribute, row.metric), row.low > 0


def _false_verdicts(name: str, cell: object, verdict: str | None) -> Events:
    """Where the true gap is the margin itself."""
    for wrong in ("pass", "fail"):
        yield f"false `{wrong}`: {name}", cell, verdict == wrong


def _false_changes(name: str, changes: pd.DataFrame) -> Events:
    for row in changes.dropna(subset="low").itertuples():
        cell, kind = (row.method, row.metric, row.group), "matched rates" if row.metric in MATCHED else name
        if row.group == "gap":
            yield f"false `fell` or `rose` of a gap: {kind}", cell, row.finding != "not shown"
        else:
            yield f"false change in a group: {kind}", cell, row.finding != "not shown"
            yield f"false `worse` for a group: {name}", cell, row.effect == "worse"


def _gap(gaps: pd.DataFrame, metric: str) -> pd.Series:
    """Of the last attribute."""
    return gaps[gaps["metric"] == metric].iloc[-1]


def fair_model(cohort: Cohort) -> Events:
    audit, truth = cohort.audit({"fair": [cohort.fair_signal()]}), true_values(cohort.setting)
    yield from _coverage("`{}`", audit.metrics, truth)
    yield from _false_alarms("AUROC, TPR, FPR", audit.gaps, CORE)
    others = [*(name for name in truth if name not in CORE), "parity_difference", "equalised_odds"]
    yield from _false_alarms("other metrics", audit.gaps, others)


def gap_at_the_margin(cohort: Cohort) -> Events:
    """A 4% group alone makes a pass rare, so it is also merged with the next."""
    signal = cohort.fair_signal() + SHIFT_TO_MARGIN * (cohort.group > 0)
    selected = [true_values(cohort.setting, shift)["selection_rate"] for shift in (SHIFT_TO_MARGIN, 0)]
    for cell, table in (("apart", cohort.table), ("merged", cohort.table.replace({"group": {"C": "B"}}))):
        audit = cohort.audit({"unfair": [signal]}, table, margin=MARGIN)
        yield from _false_verdicts("a gap", cell, _gap(audit.gaps, "tpr")["verdict"])
        yield from _false_verdicts("equalised odds", cell, _gap(audit.gaps, "equalised_odds")["verdict"])
        yield from _false_verdicts("a model", cell, audit.verdict)
        impact = _gap(audit.gaps, "disparate_impact")
        yield "coverage: disparate impact", cell, impact["low"] <= selected[0] / selected[1] <= impact["high"]
    recorded = pd.Series(np.where(cohort.patient % 2, "A", "B")).mask(cohort.group > 0)
    audit = cohort.audit({"unfair": [signal]}, cohort.table.assign(group=recorded), margin=MARGIN)
    yield from _false_verdicts("patients with no recorded group", "", _gap(audit.gaps, "tpr")["verdict"])


def useless_model(cohort: Cohort) -> Events:
    """Its gaps are nil, and the margin is wide."""
    audit = cohort.audit(
        {"chance": [CUT + cohort.noise()]}, cohort.table.replace({"group": {"C": "B"}}), margin=0.5
    )
    yield "false `pass`: a model at chance", "", audit.verdict == "pass"


def missing_scores(cohort: Cohort) -> Events:
    lost, rates = 0.1, true_values(cohort.setting)
    audit = cohort.audit({"gappy": [np.where(cohort.noise() < ndtri(lost), np.nan, cohort.fair_signal())]})
    truth = {"tpr": rates["tpr"] * (1 - lost), "fpr": lost + rates["fpr"] * (1 - lost)}
    truth |= dict.fromkeys(NO_RESULT, lost)
    yield from _coverage("rates with missing scores", audit.metrics, truth)
    yield from _false_alarms("rates with missing scores", audit.gaps, list(truth))


def three_rare_labels_of_six(cohort: Cohort) -> Events:
    prevalences = np.array([1, 1, 1, 0.05, 0.05, 0.05]) * cohort.setting.prevalence
    labels = {f"label {at}": cohort.noise() < ndtri(each) for at, each in enumerate(prevalences)}
    signal = np.column_stack([SEPARATION * label + cohort.noise() for label in labels.values()])
    audit = cohort.audit({"fair": [signal]}, cohort.table.assign(**labels), tuple(labels))
    truth = {name: true_values(cohort.setting)[name] for name in CORE}
    yield from _coverage("macro averages", audit.metrics.query("label == 'macro'"), truth)
    yield from _false_alarms("macro averages", audit.gaps.query("label == 'macro'"), CORE)


def gap_that_age_explains(cohort: Cohort) -> Events:
    """The smaller groups are 12 years older, and the model finds the old harder. At any one age it is fair."""
    age = cohort.random.normal(52, 15, cohort.setting.patients)[cohort.patient] + 12 * (cohort.group > 0)
    age = age.clip(0, 110).round()
    shift = -0.04 * (age - 55)
    audit = cohort.audit(
        {"fair": [cohort.fair_signal() + shift]}, cohort.table.assign(age=age), adjust_for=["age"]
    )
    yield from _false_alarms("standardised gaps", audit.gaps, list(ADJUSTED))
    # The standard is the mix of the audited images themselves.
    chances = ndtr(SEPARATION * cohort.label + shift - CUT)
    truth = {"tpr_adjusted": chances[cohort.label].mean(), "fpr_adjusted": chances[~cohort.label].mean()}
    yield from _coverage("standardised rates", audit.metrics, truth)


def _trained(cohort: Cohort) -> Callable[[], np.ndarray]:
    """Models that share most of their error, and a TPR gap."""
    common = SEPARATION * cohort.label + SHIFT_TO_MARGIN * (cohort.group > 0) + 0.9 * cohort.noise()
    return lambda: common + np.sqrt(1 - 0.9**2) * cohort.noise()


def equal_models(cohort: Cohort) -> Events:
    """The eager model ranks as well as the others, at a lower threshold."""
    trained = _trained(cohort)
    audit = cohort.audit({"first": [trained()], "second": [trained()], "eager": [trained() + 0.5]})
    yield from _false_changes("one seed", audit.comparisons.query("method == 'second' or metric in @MATCHED"))
    eager = audit.comparisons.query("method == 'eager' and metric in @CORE and group in ['A', 'B', 'C']")
    for row in eager.dropna(subset="low").itertuples():
        shift = SHIFT_TO_MARGIN * (row.group != "A")
        before, after = (true_values(cohort.setting, shift + more)[row.metric] for more in (0, 0.5))
        yield "coverage: a group's change", (row.metric, row.group), row.low <= after - before <= row.high


def equal_methods(cohort: Cohort) -> Events:
    """One method's seeds vary five times as much as the other's."""
    trained, spreads = _trained(cohort), {"noisy": SEED_SPREAD, "steady": SEED_SPREAD / 5}
    audit = cohort.audit(
        {name: [trained() + cohort.seed_effect(spreads[name]) for _ in range(3)] for name in spreads}
    )
    yield from _false_changes("three seeds", audit.comparisons.query("metric in @CORE"))
    fair = cohort.fair_signal()
    audit = cohort.audit({"fair": [fair + cohort.seed_effect(SEED_SPREAD) for _ in range(3)]})
    yield from _coverage("a mean over three seeds", headline(audit.metrics), rates_when_spread(SEED_SPREAD))
    yield from _false_alarms("a mean over three seeds", headline(audit.gaps), CORE)
    unfair, merged = fair + SHIFT_TO_MARGIN * (cohort.group > 0), cohort.table.replace({"group": {"C": "B"}})
    gap = rates_when_spread(SEED_SPREAD)["tpr"] - rates_when_spread(SEED_SPREAD, SHIFT_TO_MARGIN)["tpr"]
    audit = cohort.audit(
        {"unfair": [unfair + cohort.seed_effect(SEED_SPREAD) for _ in range(3)]}, merged, margin=gap
    )
    yield from _false_verdicts("a gap over three seeds", "", _gap(headline(audit.gaps), "tpr")["verdict"])


def resampling_images(cohort: Cohort) -> Events:
    """The usual shortcut, for comparison: percentiles of a TPR over resampled images."""
    found, replicates = cohort.fair_signal() >= CUT, []
    for group in range(len(cohort.setting.shares)):
        rows = cohort.label & (cohort.group == group)
        if enough(len(np.unique(cohort.patient[rows]))):
            replicates.append(cohort.random.binomial(rows.sum(), found[rows].mean(), RESAMPLES) / rows.sum())
            low, high = np.quantile(replicates[-1], [ALPHA / 2, 1 - ALPHA / 2])
            yield (
                "*resampling images: coverage of TPR*",
                group,
                low <= true_values(cohort.setting)["tpr"] <= high,
            )
    pairs = list(permutations(replicates, 2))
    alarm = any(np.quantile(one - other, ALPHA / len(pairs)) > 0 for one, other in pairs)
    yield "*resampling images: false alarm in TPR*", "", alarm


def fair_model_passes(cohort: Cohort) -> Events:
    audit = cohort.audit({"fair": [cohort.fair_signal()]}, margin=MARGIN)
    yield "a fair model passes: on TPR", "", _gap(audit.gaps, "tpr")["verdict"] == "pass"
    yield "a fair model passes: on TPR, FPR and AUROC", "", audit.verdict == "pass"
    for group in range(len(cohort.setting.shares)):
        signal = cohort.fair_signal() + SHIFT_TO_MARGIN * (cohort.group == group)
        verdict = _gap(cohort.audit({"unfair": [signal]}, margin=MARGIN).gaps, "tpr")["verdict"]
        yield from _false_verdicts("any one group at the margin", group, verdict)


SCENARIOS: tuple[Scenario, ...] = (
    fair_model,
    gap_at_the_margin,
    useless_model,
    missing_scores,
    three_rare_labels_of_six,
    gap_that_age_explains,
    equal_models,
    equal_methods,
    resampling_images,
)
SETTINGS = (Setting(500, 0.2), Setting(2000, 0.05, 1), Setting(2000, 0.2), Setting(10_000, 0.05, 0.3))
FOUR_GROUPS = Setting(8000, 0.3, shares=(0.6, 0.2, 0.12, 0.08))
LARGE = Setting(40_000, 0.2, shares=(0.5, 0.5))


def simulate(
    setting: Setting, runs: int, scenarios: Sequence[Scenario] = SCENARIOS, seed: int = 0
) -> dict[str, float]:
    """Each rate at its worst over groups and metrics, among those that can be judged in half of the runs."""
    random, outcomes = np.random.default_rng(seed), defaultdict(list)
    for _ in range(runs):
        cohort = Cohort(setting, random)
        for scenario in scenarios:
            for name, cell, happened in scenario(cohort):
                outcomes[name, cell].append(happened)
    rates = defaultdict(list)
    for (name, _), each in outcomes.items():
        if len(each) >= runs / 2:
            rates[name].append(float(np.mean(each)))
    return {name: min(each) if "coverage" in name else max(each) for name, each in rates.items()}


def _print(columns: dict[Setting, dict[str, float]]) -> None:
    table = pd.DataFrame({str(setting): rates for setting, rates in columns.items()})
    print(f"| Patients, prevalence | {' | '.join(table.columns)} |\n|{'---|' * (1 + table.shape[1])}")
    for name in sorted(table.index, key=lambda name: name.partition(":")[0]):
        print(
            f"| {name} | {' | '.join('' if np.isnan(rate) else f'{rate:.1%}' for rate in table.loc[name])} |"
        )
    print(flush=True)


def main(runs: int = 600) -> None:
    with ProcessPoolExecutor() as pool:
        usual = {setting: pool.submit(simulate, setting, runs) for setting in reversed(SETTINGS)}
        others = {
            FOUR_GROUPS: pool.submit(simulate, FOUR_GROUPS, runs, [fair_model_passes]),
            LARGE: pool.submit(simulate, LARGE, runs, [gap_that_age_explains]),
        }
        _print({setting: usual[setting].result() for setting in SETTINGS})
        for setting, rates in others.items():
            _print({setting: rates.result()})
    print(f"{runs:,} runs each: a rate of 5% has a standard error of {np.sqrt(0.05 * 0.95 / runs):.1%}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
