"""How methods differ from the reference, in plain sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.comparisons import FELL, NOT_SHOWN, ROSE
from fairscale_ray.auditing.metrics import ALL, ALPHA, GAP, MACRO
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.section import Block, Details, Points
from fairscale_ray.report.summaries import featured, where
from fairscale_ray.report.wording import fixed, interval, label_name, listed, metric_name, plural

_COSTS_BY_KIND = {"AUROC": ["auroc"], "calibration": ["ece", "calibration_in_the_large"]}
COSTS = [metric for metrics in _COSTS_BY_KIND.values() for metric in metrics]
_FEWEST_SEEDS = 3


def changes(audit: Audit) -> list[Block]:
    """With many methods, a summary comes first and the sentences about each are folded away."""
    if audit.comparisons.empty:
        return []
    title = f"Compared with {audit.settings.reference}"
    parts = {
        "The primary claim": list(_primary_claim(audit)),
        "Levelling down": list(_levelling_down(audit)),
        "What the changes cost": list(_costs(audit)),
    }
    if featured(audit) == audit.methods:
        return [Points(title, [*(line for part in parts.values() for line in part), *_limits(audit)])]
    folded = Details("Method by method", [Points(*part) for part in parts.items()])
    return [Points(title, [*_summary(audit), *_limits(audit)]), folded]


def _primary_gap(audit: Audit) -> str:
    primary = audit.settings.primary
    return f"{metric_name(primary.metric)} gap by {primary.attribute} for {label_name(str(primary.label))}"


def _summary(audit: Audit) -> Iterator[str]:
    claims, gap = where(audit.comparisons, primary=True), _primary_gap(audit)
    losses = where(audit.comparisons, effect="worse")
    for rows, sentence in (
        (where(claims, finding=FELL), f"The {gap} fell with"),
        (where(claims, finding=ROSE), f"The {gap} rose with"),
        (where(claims, finding=NOT_SHOWN), f"No change in the {gap} is shown for"),
        (where(claims, levelling_down=True), "Levelling down: that gap closed with a group worse off under"),
        *(
            (where(losses, metric=metrics), f"At least one group loses {kind} with")
            for kind, metrics in _COSTS_BY_KIND.items()
        ),
    ):
        if len(rows):
            yield f"{sentence} {listed(rows['method'].unique(), 30)}."


def _primary_claim(audit: Audit) -> Iterator[str]:
    claims, gap = where(audit.comparisons, primary=True), _primary_gap(audit)
    for row in claims[claims["finding"] != NOT_SHOWN].itertuples():
        text = (
            f"With {row.method}, the {gap} {row.finding} from {fixed(row.before)} to {fixed(row.after)} "
            f"(change {interval(row.low, row.high, sign='+')})."
        )
        for matched in where(_siblings(audit, row), metric=f"{row.metric}_matched", group=GAP).itertuples():
            text += (
                f" It also {row.finding} at the same overall TPR."
                if matched.finding == row.finding
                else " At the same overall TPR that is not shown, so the threshold alone may explain it."
            )
        yield text
    if len(unproven := where(claims, finding=NOT_SHOWN)):
        yield f"No change in the {gap} is shown for {listed(unproven['method'], 30)}."


def _siblings(audit: Audit, row: Any) -> pd.DataFrame:
    return where(audit.comparisons, method=row.method, label=row.label, attribute=row.attribute)


def _levelling_down(audit: Audit) -> Iterator[str]:
    metrics = [audit.settings.primary.metric, *audit.settings.verdict_metrics]
    flagged = where(audit.comparisons, levelling_down=True, metric=metrics)
    for method, rows in flagged.groupby("method", sort=False):
        row = next(rows.sort_values(["primary", "high"], ascending=[False, True]).itertuples())
        harmed = where(_siblings(audit, row), metric=row.metric, effect="worse")
        each = (f"{loss.group} ({fixed(loss.before)} to {fixed(loss.after)})" for loss in harmed.itertuples())
        metric = metric_name(row.metric)
        others = f" The same holds for {plural(len(rows) - 1, 'other gap')}." if len(rows) > 1 else ""
        yield (
            f"Levelling down: with {method}, the {metric} gap by {row.attribute} for {label_name(row.label)} "
            f"closed at least partly because {metric} got worse for {listed(each, 3)}.{others}"
        )


def _costs(audit: Audit) -> Iterator[str]:
    losses = where(audit.comparisons, effect="worse")
    losses = losses.assign(
        turn=losses["method"].map(audit.methods.index).astype(int),
        whole=losses["attribute"] == ALL,
        secondary=~losses["label"].isin([audit.settings.primary.label, MACRO]),
        size=-losses["change"].abs(),
    ).sort_values(["turn", "whole", "secondary", "size"])

    def described(loss: Any) -> str:
        who = "all patients" if loss.whole else f"the {loss.group} group by {loss.attribute}"
        what = f"{metric_name(loss.metric)} from {fixed(loss.before, 3)} to {fixed(loss.after, 3)}"
        return f"{who} ({label_name(loss.label)}: {what})"

    for method, rows in losses.groupby("method", sort=False):
        for kind, metrics in _COSTS_BY_KIND.items():
            cells = where(rows, metric=metrics).drop_duplicates(["label", "attribute", "group"])
            if len(cells):
                yield f"{method} costs {kind} in {listed(map(described, cells.itertuples()), 2)}."


def _limits(audit: Audit) -> Iterator[str]:
    tested = where(audit.comparisons, metric=COSTS).dropna(subset="low")
    tested = tested[tested["group"] != GAP]
    if (tested["effect"] == "worse").any():
        yield (
            f"Losses of AUROC and calibration are exploratory. About one check in {2 / ALPHA:.0f} shows a "
            f"loss by chance, and {len(tested):,} were made."
        )
    elif len(tested):
        yield "No loss of AUROC or calibration is shown in any group."
    if audit.comparisons["seeds"].min() < _FEWEST_SEEDS:
        yield f"This compares trained models. A claim about a method needs {_FEWEST_SEEDS} seeds or more."
