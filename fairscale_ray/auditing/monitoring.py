"""Each group's performance, scores and share of the cohort, by month or quarter, with alarms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairscale_ray.auditing.change_points import Series
from fairscale_ray.auditing.factors import Factor
from fairscale_ray.auditing.measure import Scored
from fairscale_ray.auditing.population import Population
from fairscale_ray.common.errors import InputError
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough

PERFORMANCE, DRIFT = "performance", "drift"
ALPHAS = {PERFORMANCE: 0.04, DRIFT: 0.01}  # the chance of any false alarm of that kind, ever
MOST_PERIODS = 240
STREAM = ["kind", "method", "label", "attribute", "group", "measure"]
ALARM_COLUMNS = [*STREAM, "raised", "since", "before", "after"]
_PERIODS_A_YEAR = {"month": 12, "quarter": 4}
_HALF_LIFE_YEARS = 2
_FIRST_ROWS = 200  # the earliest scores, whose median is the mark of a high one
_WORSE = {"tpr": -1, "fpr": 1}


@dataclass(frozen=True)
class Monitoring:
    every: str
    periods: list[str]
    """From the first to the last, with none skipped."""
    series: pd.DataFrame
    alarms: pd.DataFrame


class _Measure(NamedTuple):
    """A rate to follow in each group of `factor`: the share of `rows` that are `hits`."""

    method: str
    label: str
    name: str
    factor: Factor
    rows: np.ndarray
    hits: np.ndarray | None
    """None for the share of all rows that the group holds."""

    @property
    def kind(self) -> str:
        return PERFORMANCE if self.name in _WORSE else DRIFT


@np.errstate(divide="ignore", invalid="ignore")
def monitor(
    population: Population,
    models: Sequence[Scored],
    factors: Sequence[Factor],
    dates: pd.Series,
    every: str,
    labelled: bool = True,
) -> Monitoring:
    """`factors` make up the case mix. Rows with no date take no part."""
    names, period = _periods(dates, every)
    order = np.flatnonzero(period >= 0)
    order = order[np.argsort(population.patient[order], kind="stable")]
    patient, when = population.patient[order], period[order]
    measures = list(_measures(population, models, factors, period, labelled))
    groups = {
        factor.name: {
            name: members
            for at, name in enumerate(factor.values)
            if enough(len(np.unique(patient[(members := factor.codes[order] == at)])))
        }
        for factor in {each.factor.name: each.factor for each in measures}.values()
    }
    streams = {
        kind: sum(len(groups[each.factor.name]) for each in measures if each.kind == kind) for kind in ALPHAS
    }
    keys, levels, alarms = [], [], []
    for each in measures:
        rows, hits = each.rows[order], None if each.hits is None else each.hits[order]
        for group, members in groups[each.factor.name].items():
            chosen = np.flatnonzero(rows if hits is None else rows & members)
            series = Series.of(
                (members if hits is None else hits)[chosen], patient[chosen], when[chosen], len(names)
            )
            keys.append([each.kind, each.method, each.label, each.factor.name, group, each.name])
            levels.append(series.by_period())
            if hits is None:  # a share rests on the group's own patients
                levels[-1]["patients_used"] = Series.of(
                    members[members], patient[members], when[members], len(names)
                ).patients
            alpha, half_life = (
                ALPHAS[each.kind] / streams[each.kind],
                _HALF_LIFE_YEARS * _PERIODS_A_YEAR[every],
            )
            for change in series.changes(_WORSE.get(each.name, 0), alpha, half_life):
                alarms.append(
                    [*keys[-1], names[change.raised], names[change.since], change.before, change.after]
                )
    if not keys:
        raise InputError(f"Monitoring needs at least {FEWEST_PATIENTS} patients with a date.")
    table = pd.DataFrame(np.repeat(np.array(keys, object), len(names), axis=0), columns=STREAM)
    table["period"] = names * len(keys)
    table = table.assign(**{name: np.concatenate([each[name] for each in levels]) for name in levels[0]})
    table = table[table["images"] > 0].astype({"images": int, "patients_used": int}).reset_index(drop=True)
    raised = pd.DataFrame(alarms, columns=ALARM_COLUMNS).sort_values(
        "raised", kind="stable", ignore_index=True
    )
    return Monitoring(every, names, table, raised)


def _periods(dates: pd.Series, every: str) -> tuple[list[str], np.ndarray]:
    """Their names, such as `2024-03` or `2024-Q1`, and each row's; −1 where it has no date."""
    if dates.isna().all():
        raise InputError("No audited row has a date. Check --date.")
    a_year = _PERIODS_A_YEAR[every]
    number = dates.dt.year * a_year + (dates.dt.month - 1) * a_year // 12
    first, last = int(number.min()), int(number.max())
    if last - first >= MOST_PERIODS:
        raise InputError(
            f"The dates run from {dates.min().year} to {dates.max().year}, and the most is {MOST_PERIODS} {every}s. "
            "Is that the date of the study, and not shifted for privacy? --since leaves out early rows."
        )
    form = "{}-{:02}" if every == "month" else "{}-Q{}"
    names = [form.format(each // a_year, each % a_year + 1) for each in range(first, last + 1)]
    return names, (number - first).fillna(-1).to_numpy(np.intp)


def _measures(
    population: Population,
    models: Sequence[Scored],
    factors: Sequence[Factor],
    period: np.ndarray,
    labelled: bool,
) -> Iterator[_Measure]:
    everyone = np.ones(len(period), bool)
    whole, *attributes = (
        Factor(by.attribute, by.names, by.group) for by in population.groupings if not by.derived
    )
    for factor in factors:
        yield _Measure("", "", "share", factor, everyone, None)
    for at, label in enumerate(population.labels):
        truth = population.truth[:, at]
        if labelled:
            yield _Measure("", label, "prevalence", whole, ~np.isnan(truth), truth == 1)
        for model in models:
            (score, threshold), errors = model.column(at), model.errors(at, truth)
            scored = ~np.isnan(score)
            rates = {"high_score_rate": (scored, score > _early_median(score, period))}
            if not scored.all():
                rates["no_result_rate"] = everyone, ~scored
            if errors is not None:
                rates["selection_rate"] = everyone, score >= threshold
            if errors is not None and labelled:
                rates |= {"tpr": (truth == 1, ~errors), "fpr": (truth == 0, errors)}
            for name, (rows, hits) in rates.items():
                yield from (
                    _Measure(model.method, label, name, by, rows, hits) for by in (whole, *attributes)
                )


def _early_median(score: np.ndarray, period: np.ndarray) -> float:
    """From whole periods, so that later data and the order of rows leave it where it is."""
    usable = (period >= 0) & ~np.isnan(score)
    last = np.searchsorted(np.bincount(period[usable]).cumsum(), _FIRST_ROWS)
    return float(np.median(score[usable & (period <= last)])) if usable.any() else np.nan
