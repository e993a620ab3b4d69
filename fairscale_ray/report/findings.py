"""An audit's conclusions in plain sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.metrics import ALPHA
from fairscale_ray.auditing.population import NOT_RECORDED, RECORDED
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, PASS
from fairscale_ray.common.small_cells import enough
from fairscale_ray.report.causes import subgroup_callouts, why
from fairscale_ray.report.cautions import about_sharing, cautions
from fairscale_ray.report.changes import changes, overall_losses
from fairscale_ray.report.checks import check_verdicts
from fairscale_ray.report.monitoring import alarm_callouts
from fairscale_ray.report.protocol import departure_callouts
from fairscale_ray.report.section import Block, Callout, Points
from fairscale_ray.report.summaries import featured, judged_gaps, where
from fairscale_ray.report.unlabelled import NO_LABELS, selection_gaps
from fairscale_ray.report.verdicts import gap_verdicts
from fairscale_ray.report.wording import (
    about,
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


def findings(audit: Audit) -> list[Block]:
    if not audit.labelled:
        between: list[Block] = [Points("Gaps between groups", list(selection_gaps(audit)))]
    else:
        gaps = [sentence for method in featured(audit) for sentence in _gaps(audit, method)]
        between = [Points("Gaps between groups", gaps), Points("Why", list(why(audit))), *changes(audit)]
    return [
        *conclusions(audit),
        scope(audit),
        *between,
        Points("Keep in mind", [*cautions(audit), *about_sharing(audit)]),
    ]


def conclusions(audit: Audit) -> list[Callout]:
    """What a reader must not miss. A loss, an alarm or a subgroup comes before any verdict that it qualifies."""
    losses = (Callout("Worse overall", loss, "bad") for loss in overall_losses(audit, featured(audit)))
    verdicts = (
        [*gap_verdicts(audit, audit.methods), *check_verdicts(audit, audit.methods)]
        if audit.labelled
        else [NO_LABELS]
    )
    return [*departure_callouts(audit), *losses, *alarm_callouts(audit), *subgroup_callouts(audit), *verdicts]


def scope(audit: Audit) -> str:
    whole, labels, rule = audit.counts.iloc[0], audit.population.labels, audit.count_rule
    images = (
        f" ({rule.images(whole['images'], whole['patients'])} images)" if enough(whole["patients"]) else ""
    )
    subject = listed(labels) if len(labels) <= 3 else plural(len(labels), "label")
    references = [
        who(by.attribute, by.names[by.reference])
        for by in audit.population.groupings
        if by.reference is not None
    ]
    measured = f" Where there is a reference, {listed(references)}, it is the largest difference from that."
    return (
        f"This audit compares {'performance on' if audit.labelled else 'calls of'} {subject} by "
        f"{listed(audit.population.attributes)}, in {rule.patients(whole['patients'])} patients{images}. A gap is the "
        f"difference between the best and the worst group.{measured if references else ''} Each end of a gap's range "
        "holds with 95% confidence; other ranges are 95% intervals."
    )


def _gaps(audit: Audit, method: str) -> Iterator[str]:
    rows = where(judged_gaps(audit), method=method).dropna(subset="worst_group")
    shown = rows[rows["beyond_noise"]].sort_values("low", ascending=False)
    most = 5 if len(featured(audit)) == 1 else 2
    yield from (_described(row, method) for row in shown.head(most).itertuples())
    if len(shown) > most:
        yield (
            f"In all, {len(shown)} of the {len(rows)} gaps of {method} are larger than noise. "
            f"For a fair model, up to one in {1 / ALPHA:.0f} would be."
        )
    if rows.empty:
        yield f"No gap of {method} can be measured on these patients."
    elif shown.empty:
        sentence = f"No gap of {method} stands out from noise."
        doubt = "Its" if audit.verdicts.get(method) == PASS else "That does not prove it fair: its"
        for widest in rows.dropna(subset="high").nlargest(1, "high").itertuples():
            sentence += (
                f" {doubt} {metric_name(widest.metric)} gap by {widest.attribute} for {widest.label} is "
                f"{about(widest.step)}{fixed(widest.gap)} ({gap_range(widest, widest.margin)})."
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
        f"{', larger than the margin' if gap.verdict == FAIL else ''}."
    )
