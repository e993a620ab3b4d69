"""How methods differ from the reference, in plain sentences."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.comparisons import FELL, NOT_SHOWN, ROSE
from fairscale_ray.auditing.measure import UNMATCHED
from fairscale_ray.auditing.metrics import ALL, ALPHA, GAP, MACRO
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.sharing import LEAST_CHANGE
from fairscale_ray.report.section import Block, Details, Points
from fairscale_ray.report.summaries import featured, where
from fairscale_ray.report.wording import from_to, interval, label_name, listed, metric_name, plural, who

_COSTS_BY_KIND = {
    "sensitivity": ["tpr"],
    "specificity": ["fpr"],
    "AUROC": ["auroc"],
    "calibration": ["ece", "calibration_in_the_large"],
}
_OVERALL_LOSSES = {"tpr": "sensitivity (TPR) falls", "fpr": "false alarms (FPR) rise", "auroc": "AUROC falls"}
_LARGE_LOSS = 0.05
COSTS = [metric for metrics in _COSTS_BY_KIND.values() for metric in metrics]
_FEWEST_SEEDS = 3


def changes(audit: Audit) -> list[Block]:
    """With many methods, a summary comes first and the sentences about each are folded away."""
    if audit.shared.comparisons.empty:
        return []
    title = f"Compared with {audit.settings.reference}"
    parts = {
        "The primary claim": list(primary_claim(audit, audit.methods)),
        "Levelling down": list(_levelling_down(audit)),
        "What the changes cost": list(_costs(audit)),
    }
    if featured(audit) == audit.methods:
        return [Points(title, [*(line for part in parts.values() for line in part), *_limits(audit)])]
    folded = Details("Method by method", [Points(*part) for part in parts.items()])
    return [Points(title, [*_summary(audit), *_limits(audit)]), folded]


def overall_losses(audit: Audit, methods: list[str]) -> Iterator[str]:
    """Large losses over all patients. A smaller gap means little beside them, so they open the findings."""
    losses = where(audit.shared.comparisons, attribute=ALL, effect="worse", label=audit.population.labels)
    losses = where(losses, metric=list(_OVERALL_LOSSES), method=methods)
    losses = losses.assign(size=losses["change"].astype(float).abs()).query("not size < @_LARGE_LOSS")
    for method, rows in losses.groupby("method", sort=False):
        each = (
            f"{_OVERALL_LOSSES[row.metric]} {from_to(row)} for {row.label}"
            for row in rows.sort_values("size", ascending=False).itertuples()
        )
        yield f"With {method} in place of {audit.settings.reference}, over all patients, {listed(each, 3)}."


def _primary_gap(audit: Audit, labels: Iterable[str]) -> str:
    primary, names = audit.settings.primary, listed(map(label_name, dict.fromkeys(labels)), 4)
    return f"{metric_name(primary.metric)} gap by {primary.attribute} for {names}"


def _summary(audit: Audit) -> Iterator[str]:
    claims = where(audit.shared.comparisons, primary=True)
    gap = _primary_gap(audit, claims["label"]) + " (or some of them)" * (audit.labels_sharing > 1)
    losses = where(audit.shared.comparisons, effect="worse")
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


def primary_claim(audit: Audit, among: list[str]) -> Iterator[str]:
    claims = where(audit.shared.comparisons, primary=True, method=among)
    for row in claims[claims["finding"] != NOT_SHOWN].itertuples():
        change = "" if pd.isna(row.low) else f" (change {interval(row.low, row.high, sign='+')})"
        text = (
            f"With {row.method}, the {_primary_gap(audit, [row.label])} {row.finding} {from_to(row)}{change}."
        )
        for matched in where(_siblings(audit, row), metric=f"{row.metric}_matched", group=GAP).itertuples():
            if matched.note == UNMATCHED:
                text += " No threshold gives it the same overall TPR, so the operating point alone may explain it."
            elif matched.finding == row.finding:
                text += f" It also {row.finding} at the same overall TPR."
            else:
                text += " At the same overall TPR that is not shown, so the threshold alone may explain it."
        yield text
    unproven = where(claims, finding=NOT_SHOWN).groupby("method", sort=False)["label"].agg(tuple)
    for labels in dict.fromkeys(unproven):
        methods = [method for method, own in unproven.items() if own == labels]
        yield f"No change in the {_primary_gap(audit, labels)} is shown for {listed(methods, 30)}."


def _siblings(audit: Audit, row: Any) -> pd.DataFrame:
    return where(audit.shared.comparisons, method=row.method, label=row.label, attribute=row.attribute)


def _levelling_down(audit: Audit) -> Iterator[str]:
    metrics = [audit.settings.primary.metric, *audit.settings.verdict_metrics]
    flagged = where(audit.shared.comparisons, levelling_down=True, metric=metrics)
    for method, rows in flagged.groupby("method", sort=False):
        row = next(rows.sort_values(["primary", "high"], ascending=[False, True]).itertuples())
        harmed = where(_siblings(audit, row), metric=row.metric, effect="worse")
        each = (f"{loss.group} ({from_to(loss)})" for loss in harmed.itertuples())
        metric = metric_name(row.metric)
        others = f" The same holds for {plural(len(rows) - 1, 'other gap')}." if len(rows) > 1 else ""
        yield (
            f"Levelling down: with {method}, the {metric} gap by {row.attribute} for {label_name(row.label)} "
            f"closed at least partly because {metric} got worse for {listed(each, 3)}.{others}"
        )


def _costs(audit: Audit) -> Iterator[str]:
    losses = where(audit.shared.comparisons, effect="worse")
    losses = losses.assign(
        turn=losses["method"].map(audit.methods.index).astype(int),
        whole=losses["attribute"] == ALL,
        secondary=~losses["label"].isin([audit.settings.primary.label, MACRO]),
        size=-losses["change"].abs(),
    ).sort_values(["turn", "whole", "secondary", "size"])

    def described(loss: Any) -> str:
        what = f"{metric_name(loss.metric)} {from_to(loss)}"
        return f"{who(loss.attribute, loss.group)} ({label_name(loss.label)}: {what})"

    for method, rows in losses.groupby("method", sort=False):
        for kind, metrics in _COSTS_BY_KIND.items():
            cells = where(rows, metric=metrics).drop_duplicates(["label", "attribute", "group"])
            if len(cells):
                yield f"{method} costs {kind} in {listed(map(described, cells.itertuples()), 2)}."


def _limits(audit: Audit) -> Iterator[str]:
    tested = where(audit.shared.comparisons, metric=COSTS, note="")
    tested = tested[tested["group"] != GAP]
    if (tested["effect"] == "worse").any():
        yield (
            "Losses in single groups are exploratory. About one check in "
            f"{2 * audit.labels_sharing / ALPHA:.0f} shows a loss by chance, and {len(tested):,} were made."
        )
    elif len(tested):
        kinds = [kind for kind, metrics in _COSTS_BY_KIND.items() if tested["metric"].isin(metrics).any()]
        yield f"No group is shown to lose {LEAST_CHANGE:g} or more in {listed(kinds)}."
    if audit.has_seeds and audit.shared.comparisons["seeds"].min() < _FEWEST_SEEDS:
        yield f"This compares trained models. A claim about a method needs {_FEWEST_SEEDS} seeds or more."
