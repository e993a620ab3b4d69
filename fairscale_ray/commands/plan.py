"""How many patients an audit needs."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.auditing import assumptions
from fairscale_ray.auditing.assumptions import STATED_LABEL, with_floors, with_margins
from fairscale_ray.auditing.criteria import Criteria
from fairscale_ray.auditing.metrics import METRICS
from fairscale_ray.auditing.power import POWER, Check, patients_needed
from fairscale_ray.auditing.settings import AuditSettings
from fairscale_ray.auditing.verdicts import FAIL, PASS
from fairscale_ray.common.errors import InputError, some
from fairscale_ray.common.groups import MOST_GROUPS
from fairscale_ray.common.tables import Source, write_csv
from fairscale_ray.exports.judging import judge
from fairscale_ray.exports.operating import thresholds_for
from fairscale_ray.exports.protocol import Protocol, load_protocol
from fairscale_ray.exports.reading import read_rows
from fairscale_ray.exports.terms import is_metric, terms
from fairscale_ray.results.ownership import Output

PLAN = "plan.csv"
_ALL_LABELS = "all"


@dataclass(frozen=True, eq=False)
class Plan:
    patients: int
    """In all, for each verdict to have the chance that was asked for."""
    low: int
    high: float
    """Where that number may lie, given the doubt about what was assumed. It may be infinite."""
    table: pd.DataFrame
    """The same for each verdict and finding alone, with the check that needs the most."""
    assumed: list[str]

    def __repr__(self) -> str:
        return f"Plan(patients={self.patients}, low={self.low}, high={self.high})"


def plan(
    pilot: Source | None = None,
    *,
    shares: str | Sequence[float] | None = None,
    prevalence: float | None = None,
    tpr: float | None = None,
    fpr: float | None = None,
    gap: float = 0.0,
    power: float = POWER,
    protocol: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Plan:
    """From the groups' `shares`, the `prevalence` and the `tpr`, or from a `pilot` table of scores.

    The other keywords are those of `audit`, and `margin` or `floor` is needed. The model is taken to be fair, unless
    `gap` says how much worse the smallest group truly does in the primary metric.
    """
    settled, _ = load_protocol(protocol, options)
    if not (settled.margin or settled.floor):
        raise InputError("A plan needs --margin, the largest acceptable gap, or --floor.")
    if not (0.5 <= power <= 0.99 and 0 <= gap < 1):
        raise InputError("--power must be from 0.5 to 0.99, and --gap from 0 to 1.")
    if pilot is None:
        assumed, settings, criteria, notes = _stated(settled, shares, prevalence, tpr, fpr)
    elif any(each is not None for each in (shares, prevalence, tpr, fpr)):
        raise InputError("Give a pilot, or --shares, --prevalence and --tpr, but not both.")
    else:
        assumed, settings, criteria, notes = _piloted(pilot, settled)
    claim = (assumed[0].label, assumed[0].attribute, settings.primary.metric)
    if gap and claim[2] not in (*settings.verdict_metrics, *criteria.floors.metrics):
        raise InputError(
            f"--gap is a gap in {claim[2]}, which is not judged. Name another with --primary-metric."
        )
    assumed = [
        replace(each, gap=gap * ((each.label, each.attribute, each.metric) == claim)) for each in assumed
    ]
    notes.append(
        f"The smallest group by {claim[1]} is {gap:g} worse in {METRICS[claim[2]].title} for {claim[0]}."
        if gap
        else "The model treats all groups alike. A true gap near the margin takes far more patients: see --gap."
    )
    table = _needs(
        {"gaps": with_margins(assumed, settings, criteria), "floors": with_floors(assumed, criteria)}, power
    )
    patients, low, high = table.loc[table["label"] == _ALL_LABELS, ["patients", "low", "high"]].max()
    if math.isinf(patients):
        hardest = table.loc[table["patients"].idxmax(), "hardest"]
        raise InputError(f"No number of patients would do: the {hardest} is taken to lie at its limit.")
    if settled.out is not None:
        write_csv(table, Output.folder(settled.out, "plan") / PLAN)
    return Plan(int(patients), int(low), high if math.isinf(high) else int(high), table, notes)


def _needs(verdicts: dict[str, list[Check]], power: float) -> pd.DataFrame:
    lines = []
    for verdict, checks in verdicts.items():
        labels = dict.fromkeys(check.label for check in checks)
        parts = [(_ALL_LABELS, checks)] if checks else []
        parts += [
            (label, [each for each in checks if each.label == label]) for label in labels if len(labels) > 1
        ]
        for label, own in parts:
            need = patients_needed(own, power)
            lines.append(
                [verdict, label, FAIL if need.hardest.is_breached else PASS, *need[:3], need.hardest.name]
            )
    return pd.DataFrame(
        lines, columns=["verdict_on", "label", "expected", "patients", "low", "high", "hardest"]
    )


def _stated(
    protocol: Protocol,
    given: str | Sequence[float] | None,
    prevalence: float | None,
    tpr: float | None,
    fpr: float | None,
) -> tuple[list[Check], AuditSettings, Criteria, list[str]]:
    if given is None or prevalence is None or tpr is None:
        raise InputError(
            "Give --shares, --prevalence and --tpr, or a pilot table with the options of `audit`."
        )
    fpr = min(1 - tpr, tpr / 2) if fpr is None else fpr
    if not (0 < prevalence < 1 and 0 < fpr < tpr < 1):
        raise InputError(
            "--prevalence, --tpr and --fpr must be between 0 and 1, such as 0.85, with the TPR above the FPR."
        )
    shares = _shares(given)
    reference = 0 if protocol.reference else None
    named = [key.rpartition(":")[0] or key for key in (*protocol.margin, *protocol.floor)]
    if by_finding := [name for name in named if name and not is_metric(name)]:
        raise InputError(
            f"Limits for {some(by_finding)} need a pilot. Without one, give --margin or --floor for one finding."
        )
    settings, criteria = terms(
        protocol.changed(reference={}, non_inferiority={}), [STATED_LABEL], has_threshold=True
    )
    assumed = assumptions.stated(shares, prevalence, tpr, fpr, reference)
    known = {check.metric for check in assumed}
    if unknown := {*settings.verdict_metrics, *criteria.floors.metrics} - known:
        raise InputError(f"Planning for {some(sorted(unknown))} needs a pilot.")
    notes = [
        f"One image a patient, a prevalence of {prevalence:g} in every group, a TPR of {tpr:g} and an FPR of "
        f"{fpr:.2g}.",
        f"The range allows the prevalence to be {assumptions.PREVALENCE_DOUBT:.0%} higher or lower, and each rate "
        f"{assumptions.RATE_DOUBT:g}.",
        *(["The first share is the reference group's."] if protocol.reference else []),
    ]
    return assumed, settings, criteria, notes


def _shares(given: str | Sequence[float]) -> np.ndarray:
    words = pd.Series(given.split(",") if isinstance(given, str) else list(given), dtype="str")
    shares = pd.to_numeric(words.str.strip("% "), errors="coerce").to_numpy(float)
    if not (2 <= len(shares) <= MOST_GROUPS and (shares > 0).all()):
        raise InputError(
            f"--shares takes from 2 to {MOST_GROUPS} groups' shares of the patients, such as 0.6,0.3,0.1."
        )
    if not any(math.isclose(shares.sum(), whole, rel_tol=0.02) for whole in (1, 100)):
        raise InputError(f"The shares add up to {shares.sum():g}, not 1. List every group.")
    return shares / shares.sum()


def _piloted(pilot: Source, protocol: Protocol) -> tuple[list[Check], AuditSettings, Criteria, list[str]]:
    rows = read_rows(pilot, protocol.changed(adjust_for=(), search=()))
    if not rows.labelled or len(rows.models) > 1:
        raise InputError("A pilot needs labels, and the scores of one model.")
    audit = judge(rows, rows.scored(thresholds_for(rows)))
    settings, criteria = audit.settings, audit.criteria
    metrics = dict.fromkeys(
        [*(settings.verdict_metrics if settings.margin else ()), *criteria.floors.metrics]
    )
    assumed = list(assumptions.piloted(audit, audit.methods[0], list(metrics)))
    if not assumed:
        raise InputError(
            "The pilot has fewer than two groups by every attribute, so there is no gap to plan for."
        )
    notes = [
        f"Groups, prevalence, images a patient and overall performance as in the pilot's {audit.population.patients:,} "
        "patients. The range allows for its size. Its own gaps are not used, since they are mostly noise.",
        *audit.notes,
    ]
    if poor := audit.at_chance[audit.methods[0]]:
        notes.append(
            f"It beats chance, which the pilot does not show for {some(poor)}. Otherwise it cannot pass."
        )
    return assumed, settings, criteria, notes
