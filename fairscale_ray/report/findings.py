"""An audit's conclusions in plain sentences."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from fairscale_ray.auditing.population import NOT_RECORDED, RECORDED
from fairscale_ray.auditing.result import Audit
from fairscale_ray.common.small_cells import enough
from fairscale_ray.report.causes import subgroup_callouts, why
from fairscale_ray.report.cautions import about_sharing, cautions
from fairscale_ray.report.changes import changes, overall_losses
from fairscale_ray.report.checks import floor_verdicts, loss_verdicts
from fairscale_ray.report.monitoring import alarm_callouts
from fairscale_ray.report.protocol import departure_callouts
from fairscale_ray.report.section import Block, Callout, Points
from fairscale_ray.report.summaries import featured, judged_gaps, where
from fairscale_ray.report.unlabelled import NO_LABELS, selection_gaps
from fairscale_ray.report.verdicts import gap_verdicts
from fairscale_ray.report.wording import (
    about,
    called,
    fixed,
    gap_range,
    listed,
    metric_name,
    nearest,
    plural,
    who,
)

_MEANINGS = {
    "tpr": "finds {about}{worst:.0%} of true {label} cases in {worst_group} and {about}{best:.0%} in {best_group}",
    "fpr": "fails to clear {about}{worst:.0%} of cases without {label} in {worst_group} and {about}{best:.0%} in "
    "{best_group}",
    "auroc": "separates {label} from other cases less well in {worst_group} (AUROC {worst:.2f}) "
    "than in {best_group} ({best:.2f})",
}
_ANY_MEANING = (
    "has, on {label}, a {name} of {about}{worst:.2f} in {worst_group} and {about}{best:.2f} in {best_group}"
)
_WITHHELD_MEANING = "does worse on {label} in {worst_group} than in {best_group}"
_DERIVED_GROUPS = {RECORDED: "those with a record", NOT_RECORDED: "patients with no record"}


def findings(audit: Audit, method: str, unsaid: Sequence[str] = ()) -> list[Block]:
    """What lies behind the summary of `method`. The verdicts on the `unsaid` methods come first."""
    shown = featured(audit, method)
    if not audit.labelled:
        return [
            scope(audit),
            Points("Gaps between groups", list(selection_gaps(audit))),
            _keep_in_mind(audit),
        ]
    outside = [] if audit.criteria.losses_decide else loss_verdicts(audit, [method])
    losses = overall_losses(audit, [name for name in shown if name in unsaid])
    return [
        *(Callout("Worse overall", loss, "bad") for loss in losses),
        *(verdicts(audit, list(unsaid)) if unsaid and audit.verdict else ()),
        *(outside if unsaid else ()),
        scope(audit),
        Points("Gaps between groups", [line for name in shown for line in _gaps(audit, name, len(shown))]),
        Points("Why", list(why(audit))),
        *changes(audit),
        _keep_in_mind(audit),
    ]


def _keep_in_mind(audit: Audit) -> Points:
    return Points("Keep in mind", [*cautions(audit), *about_sharing(audit)])


def conclusions(audit: Audit) -> list[Callout]:
    """What a reader must not miss. A loss, an alarm or a subgroup comes before any verdict that it qualifies."""
    subgroups = subgroup_callouts(audit, audit.methods)
    return [*warnings(audit, featured(audit)), *subgroups, *verdicts(audit, audit.methods)]


def warnings(audit: Audit, methods: list[str]) -> list[Callout]:
    losses = (Callout("Worse overall", loss, "bad") for loss in overall_losses(audit, methods))
    return [*departure_callouts(audit), *losses, *alarm_callouts(audit)]


def verdicts(audit: Audit, methods: list[str], only_decisive: bool = False) -> list[Callout]:
    if not audit.labelled:
        return [NO_LABELS]
    losses = loss_verdicts(audit, methods) if audit.criteria.losses_decide or not only_decisive else ()
    return [*gap_verdicts(audit, methods), *floor_verdicts(audit, methods), *losses]


def audited(audit: Audit) -> str:
    whole, labels, rule = audit.counts.iloc[0], audit.population.labels, audit.count_rule
    images = (
        f" ({rule.images(whole['images'], whole['patients'])} images)" if enough(whole["patients"]) else ""
    )
    subject = listed(labels) if len(labels) <= 3 else plural(len(labels), "finding")
    patients = rule.patients(whole["patients"])
    return f"for {subject}, by {listed(audit.population.attributes)}, in {patients} patients{images}"


def scope(audit: Audit) -> str:
    references = [
        who(by.attribute, by.names[by.reference])
        for by in audit.population.groupings
        if by.reference is not None
    ]
    measured = f" Where there is a reference, {listed(references)}, it is the largest difference from that."
    return (
        f"{'Performance is' if audit.labelled else 'Calls are'} compared {audited(audit)}. A gap is the "
        f"difference between the best and the worst group.{measured if references else ''} Each end of a gap's range "
        "holds with 95% confidence; other ranges are 95% intervals."
    )


def _gaps(audit: Audit, method: str, methods: int) -> Iterator[str]:
    rows, name = where(judged_gaps(audit), method=method).dropna(subset="worst_group"), called(method)
    shown = rows[rows["beyond_noise"]].sort_values("joint_low", ascending=False)
    most = 5 if methods == 1 else 2
    yield from (_described(row, name) for row in shown.head(most).itertuples())
    if len(shown) > most:
        yield f"In all, {len(shown)} of the {len(rows)} gaps of {name} exceed noise, allowing for their number."
    if rows.empty:
        yield f"No gap of {name} can be measured on these patients."
    elif shown.empty:
        sentence = f"No gap of {name} stands out from noise, allowing for their number."
        for widest in rows.dropna(subset="high").nlargest(1, "high").itertuples():
            bound = gap_range(widest, widest.margin).partition(" to ")[2]
            sentence += (
                f" The least certain, in {metric_name(widest.metric)} by {widest.attribute} for {widest.label}, is "
                f"at most {bound}."
            )
        yield sentence


def _described(gap: Any, method: str) -> str:
    name, withheld = metric_name(gap.metric), pd.isna(gap.gap)
    groups = {
        rank: _DERIVED_GROUPS.get(getattr(gap, rank), f"the {getattr(gap, rank)} group")
        for rank in ("worst_group", "best_group")
    }
    template = _WITHHELD_MEANING if withheld else _MEANINGS.get(gap.metric, _ANY_MEANING)
    meaning = template.format(**gap._asdict() | groups, about=about(gap.step), name=name)
    size = "withheld" if withheld else f"{about(gap.step)}{fixed(gap.gap)} ({gap_range(gap, gap.margin)})"
    if about(gap.step):
        size += f", {nearest(gap.step)}"
    return (
        f"By {gap.attribute}, {method} {meaning}. The gap in {name} is {size}"
        f"{', larger than the margin' if gap.decisive else ''}."
    )
