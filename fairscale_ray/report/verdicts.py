"""The verdict on a model's gaps, with its reasons."""

import math
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import pandas as pd

from fairscale_ray.auditing.metrics import NO_RESULT
from fairscale_ray.auditing.power import POWER, Need, patients_needed
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, MOST_UNCOVERED, PASS
from fairscale_ray.common.errors import InputError
from fairscale_ray.report.cautions import too_small
from fairscale_ray.report.checks import DECLINED
from fairscale_ray.report.section import Callout
from fairscale_ray.report.summaries import judged_gaps, margin_named, where
from fairscale_ray.report.wording import TONES, called, heading, listed, needed, plain_name, who

_MOST_NAMED = 3
_NEEDS: WeakKeyDictionary[Audit, dict[str, Need | None]] = WeakKeyDictionary()


def gap_verdicts(audit: Audit, among: list[str]) -> Iterator[Callout]:
    if audit.settings.margin is None:
        title, judged = ("Gaps: not judged", "no gap") if audit.verdict else ("No verdict", "nothing")
        yield Callout(title, f"No margin, the largest acceptable gap, was set, so {judged} is judged.")
    for verdict in (FAIL, INCONCLUSIVE, PASS):
        if methods := [
            method for method, given in audit.verdicts.items() if given == verdict and method in among
        ]:
            title = (
                f"Gaps: {verdict}" if len(audit.floors) or len(audit.non_inferiority) else heading(verdict)
            )
            yield Callout(
                title,
                f"For {listed(map(called, methods), 30)}, {' '.join(reasons(audit, methods))}",
                TONES[verdict],
            )


def reasons(audit: Audit, methods: list[str]) -> Iterator[str]:
    """Why these methods got the verdict that they share. The first sentence carries on from their names."""
    margin, verdict = margin_named(audit), audit.verdicts[methods[0]]
    judged = audit.settings.verdict_metrics
    metrics = listed(
        dict.fromkeys("the rate of no result" if name in NO_RESULT else plain_name(name) for name in judged)
    )
    rows = where(judged_gaps(audit), method=methods)
    at_chance = {method: audit.at_chance[method] for method in methods if audit.at_chance[method]}
    if verdict == FAIL:
        yield f"a gap is larger than {margin}, beyond what chance explains, for {_at_fault(rows)}."
    elif verdict == PASS:
        yield f"every gap in {metrics} is shown to be smaller than {margin}."
        yield from _not_covered(audit, methods)
    elif set(methods) <= audit.declined:
        yield DECLINED
    elif len(at_chance) == len(methods):
        yield "there can be no pass, however small the gaps."
    else:
        yield f"these data cannot show whether the gaps in {metrics} are all within {margin}."
        yield from _what_would_settle(audit, rows[~rows["method"].isin(list(at_chance))])
    if at_chance:
        labels = dict.fromkeys(label for each in at_chance.values() for label in each)
        subject = (
            "It is"
            if len(methods) == 1
            else f"{listed(at_chance, 30)} {'is' if len(at_chance) == 1 else 'are'}"
        )
        yield f"{subject} not shown to do better than chance on {listed(labels, 4)}."


def _at_fault(rows: pd.DataFrame) -> str:
    failed = rows[rows["decisive"]].sort_values("joint_low", ascending=False)
    attributes = failed.groupby("label", sort=False)["attribute"].unique()
    named = [f"{label} (by {listed(names, 3)})" for label, names in attributes.items()]
    more = len(named) - _MOST_NAMED
    return listed(named if more < 2 else [*named[:_MOST_NAMED], f"{more} more findings"])


def _not_covered(audit: Audit, methods: list[str]) -> Iterator[str]:
    small = too_small(audit, methods).drop_duplicates(["attribute", "group"])
    if groups := [who(row.attribute, row.group) for row in small.itertuples()]:
        yield (
            f"The verdict does not cover {listed(groups, 6)}: too few to judge, and under {MOST_UNCOVERED:.0%} of "
            "the patients."
        )


def _what_would_settle(audit: Audit, rows: pd.DataFrame) -> Iterator[str]:
    if (rows["verdict"] == FAIL).any():
        yield "Some gaps fail singly, but not once the number of checks is allowed for."
    need = _need(audit, rows["method"].iloc[0]) if len(rows) else None
    if need is None or math.isinf(need.patients):
        return
    if need.patients <= audit.population.patients:
        yield "A fair model would most likely have passed on this many patients, so a gap may lie near the margin."
    else:
        yield (
            f"A fair model needs about {needed(*need[:3], figures=2)} like these for an {POWER:.0%} chance to pass, "
            f"most of all for {need.hardest.name}."
        )


def _need(audit: Audit, method: str) -> Need | None:
    """Kept, because the report and the terminal both ask."""
    from fairscale_ray.auditing.assumptions import (
        piloted,
        with_margins,
    )  # it needs SciPy, which is slow to load

    known = _NEEDS.setdefault(audit, {})
    if method not in known:
        try:
            checks = list(piloted(audit, method, audit.settings.verdict_metrics))
        except InputError:  # a finding with too few cases to plan from, which the cautions name
            checks = []
        known[method] = (
            patients_needed(with_margins(checks, audit.settings, audit.criteria)) if checks else None
        )
    return known[method]
