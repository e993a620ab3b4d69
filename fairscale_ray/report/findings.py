"""An audit's conclusions in plain sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.comparisons import FELL, NOT_SHOWN
from fairscale_ray.auditing.gaps import FAIL, INCONCLUSIVE, PASS
from fairscale_ray.auditing.metrics import ALL, ALPHA, GAP, MACRO, MISSING
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.cautions import cautions
from fairscale_ray.report.section import Block, Callout, Points
from fairscale_ray.report.summaries import judged_gaps, where
from fairscale_ray.report.wording import (
    TONES,
    count,
    fixed,
    heading,
    interval,
    label_name,
    listed,
    metric_name,
    plural,
)

FEW_METHODS = 4
"""Up to this many methods are each shown in full. Beyond it, the reference stands for them."""
COSTS = ("auroc", "ece", "calibration_in_the_large")
_FEWEST_SEEDS = 3
_MEANINGS = {
    "tpr": "finds {worst:.0%} of true {label} cases in the {worst_group} group and {best:.0%} in the {best_group} group",
    "fpr": "wrongly reports {label} in {worst:.0%} of negative cases in the {worst_group} group and {best:.0%} in "
    "the {best_group} group",
    "auroc": "separates {label} from other cases less well in the {worst_group} group (AUROC {worst:.2f}) than in "
    "the {best_group} group ({best:.2f})",
}
_ANY_MEANING = (
    "scores {worst:.2f} on {label} in the {worst_group} group and {best:.2f} in the {best_group} group"
)


def featured(audit: Audit) -> list[str]:
    return audit.methods if len(audit.methods) <= FEW_METHODS else audit.methods[:1]


def findings(audit: Audit) -> list[Block]:
    whole, labels = audit.counts.iloc[0], audit.population.labels
    images = f" ({whole['images']:,} images)" * (count(whole["images"], whole["patients"]) != "hidden")
    scope = (
        f"This audit compares performance on {listed(labels) if len(labels) <= 3 else plural(len(labels), 'label')} "
        f"by {listed(audit.population.attributes)}, in {count(whole['patients'])} patients{images}. "
        "A gap is the difference between the best and the worst group. Ranges are 95% intervals."
    )
    return [
        *_verdicts(audit),
        scope,
        Points(
            "Gaps between groups",
            [sentence for method in featured(audit) for sentence in _gaps(audit, method)],
        ),
        Points(
            f"Compared with {audit.settings.reference}", [*_primary_claim(audit), *_levelling_down(audit)]
        ),
        Points("What the changes cost", list(_costs(audit))),
        Points("Keep in mind", cautions(audit)),
    ]


def _verdicts(audit: Audit) -> Iterator[Callout]:
    margin, judged = audit.settings.margin, judged_gaps(audit)
    if margin is None:
        yield Callout(
            "No verdict", "No margin, the largest acceptable gap, was set. Gaps are measured, not judged."
        )
        return
    metrics = listed(map(metric_name, audit.settings.verdict_metrics))
    for verdict in (FAIL, INCONCLUSIVE, PASS):
        methods = [method for method, given in audit.verdicts.items() if given == verdict]
        if not methods:
            continue
        rows = where(judged, method=methods)
        if verdict == FAIL:
            failed = where(rows, verdict=FAIL).sort_values("low", ascending=False)
            which = listed((failed["metric"].map(metric_name) + " by " + failed["attribute"]).unique(), 4)
            text = f"at least one gap is larger than the margin of {margin:g}, beyond what chance explains. See {which}."
        elif verdict == PASS:
            text = f"every gap in {metrics} is shown to be smaller than the margin of {margin:g}."
        else:
            text = f"these data cannot show whether the gaps in {metrics} are all within the margin of {margin:g}. "
            text += _what_would_settle(rows)
        yield Callout(heading(verdict), f"For {listed(methods)}, {text}", TONES[verdict])


def _what_would_settle(rows: pd.DataFrame) -> str:
    needed = where(rows, verdict=INCONCLUSIVE)["more_positive_patients"]
    sentences = []
    if (rows["verdict"] == FAIL).any():
        sentences.append("Some gaps fail singly, but not once the number of checks is allowed for.")
    if needed.notna().any():
        least, most = (f"{float(f'{number:.2g}'):,.0f}" for number in (needed.min(), needed.max()))
        sentences.append(
            f"If the estimates held, about {least} more positive patients would settle "
            + ("it." if len(needed) == 1 else f"the easiest of the {len(needed)} open checks.")
        )
        if len(needed) > 1 and needed.notna().all():
            sentences.append(f"About {most} would settle them all.")
    if needed.isna().any():
        sentences.append(
            f"For {plural(needed.isna().sum(), 'check')} no realistic number would do: a group has no cases, "
            "or the gap is at the margin."
        )
    return " ".join(sentences)


def _gaps(audit: Audit, method: str) -> Iterator[str]:
    rows = where(judged_gaps(audit), method=method).dropna(subset="gap")
    shown = rows[rows["low"] > 0].sort_values("low", ascending=False)
    most = 5 if len(featured(audit)) == 1 else 2
    for row in shown.head(most).itertuples():
        meaning = _MEANINGS.get(row.metric, _ANY_MEANING).format(**row._asdict())
        yield (
            f"By {row.attribute}, {method} {meaning}. The {metric_name(row.metric)} gap is {fixed(row.gap)} "
            f"({interval(row.low, row.high)}){', larger than the margin' * (row.verdict == FAIL)}."
        )
    if len(shown) > most:
        yield (
            f"In all, {len(shown)} of the {len(rows)} gaps of {method} are larger than noise. "
            f"For a fair model, up to one in {1 / ALPHA:.0f} would be."
        )
    if rows.empty:
        yield f"No gap of {method} can be measured on these patients."
    elif shown.empty:
        widest = rows.loc[rows["high"].idxmax()]
        yield (
            f"No gap of {method} stands out from noise. That does not prove it fair: its "
            f"{metric_name(widest['metric'])} gap by {widest['attribute']} for {widest['label']} is "
            f"{fixed(widest['gap'])} and could be as large as {fixed(widest['high'])}."
        )


def _primary_claim(audit: Audit) -> Iterator[str]:
    claims, primary = where(audit.comparisons, primary=True), audit.settings.primary
    gap = f"{metric_name(primary.metric)} gap by {primary.attribute} for {label_name(str(primary.label))}"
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
        yield f"No change in the {gap} is shown for {listed(unproven['method'], 20)}."
    if len(claims) and claims["seeds"].min() < _FEWEST_SEEDS:
        yield f"These compare particular trained models. A claim about a method needs {_FEWEST_SEEDS} seeds or more."


def _siblings(audit: Audit, row: Any) -> pd.DataFrame:
    return where(audit.comparisons, method=row.method, label=row.label, attribute=row.attribute)


def _levelling_down(audit: Audit) -> Iterator[str]:
    metrics = [audit.settings.primary.metric, *audit.settings.verdict_metrics]
    flagged = where(audit.comparisons, levelling_down=True, finding=FELL, metric=metrics)
    for method, rows in flagged.groupby("method", sort=False):
        row = next(rows.sort_values(["primary", "high"], ascending=[False, True]).itertuples())
        harmed = where(_siblings(audit, row), metric=row.metric, effect="worse")
        each = (f"{loss.group} ({fixed(loss.before)} to {fixed(loss.after)})" for loss in harmed.itertuples())
        yield (
            f"Levelling down: with {method}, the {metric_name(row.metric)} gap by {row.attribute} for "
            f"{label_name(row.label)} closed at least partly because {metric_name(row.metric)} got worse for "
            f"{listed(each, 3)}."
            + f" The same holds for {plural(len(rows) - 1, 'other gap')}."
            * (len(rows) > 1)
        )


def _costs(audit: Audit) -> Iterator[str]:
    tested = where(audit.comparisons, metric=COSTS).dropna(subset="low")
    tested = tested[tested["group"] != GAP]
    several_labels = len(audit.population.labels) > 1
    for method, rows in tested.groupby("method", sort=False):
        worse = where(rows, effect="worse")
        worse = worse.assign(
            whole=worse["attribute"].eq(ALL) | worse["group"].eq(MISSING),
            other=~worse["label"].isin([audit.settings.primary.label, MACRO]),
            size=-worse["change"].abs(),
        ).sort_values(["whole", "other", "size"])
        sentences = []
        for what, losses in (
            ("AUROC", where(worse, metric="auroc")),
            ("calibration", where(worse, metric=COSTS[1:])),
        ):
            each = [
                ("all patients" if loss.attribute == ALL else f"the {loss.group} group by {loss.attribute}")
                + f" on {label_name(loss.label)}" * several_labels
                + f" ({metric_name(loss.metric)} from {fixed(loss.before, 3)} to {fixed(loss.after, 3)})"
                for loss in losses.drop_duplicates(["label", "attribute", "group"]).itertuples()
            ]
            sentences += [f"{method} costs {what} in {listed(each, 1 if several_labels else 3)}."] * bool(
                each
            )
        if sentences:
            yield " ".join(sentences)
    if len(tested) and not (tested["effect"] == "worse").any():
        yield "No loss of AUROC or calibration is shown in any group."
    elif len(tested):
        yield (
            f"These are exploratory: about one such check in {2 / ALPHA:.0f} shows a loss by chance, "
            f"and {len(tested):,} were made."
        )
