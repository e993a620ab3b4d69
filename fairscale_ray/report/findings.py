"""An audit's conclusions in plain sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.metrics import ALPHA, MISSING
from fairscale_ray.auditing.population import NOT_RECORDED, RECORDED
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, MOST_UNCOVERED, PASS
from fairscale_ray.common.small_cells import enough
from fairscale_ray.report.cautions import about_sharing, cautions, too_small
from fairscale_ray.report.changes import changes, overall_losses
from fairscale_ray.report.section import Block, Callout, Points
from fairscale_ray.report.summaries import featured, judged_gaps, where
from fairscale_ray.report.wording import (
    TONES,
    about,
    fixed,
    gap_range,
    heading,
    listed,
    metric_name,
    nearest,
    plural,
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
    whole, labels, rule = audit.counts.iloc[0], audit.population.labels, audit.count_rule
    images = (
        f" ({rule.images(whole['images'], whole['patients'])} images)" if enough(whole["patients"]) else ""
    )
    subject = listed(labels) if len(labels) <= 3 else plural(len(labels), "label")
    scope = (
        f"This audit compares performance on {subject} by {listed(audit.population.attributes)}, in "
        f"{rule.patients(whole['patients'])} patients{images}. A gap is the difference between the best and the "
        "worst group. Each end of a gap's range holds with 95% confidence; other ranges are 95% intervals."
    )
    gaps = [sentence for method in featured(audit) for sentence in _gaps(audit, method)]
    return [
        *(Callout("Worse overall", loss, "bad") for loss in overall_losses(audit)),
        *_verdicts(audit),
        scope,
        Points("Gaps between groups", gaps),
        *changes(audit),
        Points("Keep in mind", [*cautions(audit), *about_sharing(audit)]),
    ]


def _verdicts(audit: Audit) -> Iterator[Callout]:
    if audit.settings.margin is None:
        yield Callout("No verdict", "No margin, the largest acceptable gap, was set, so nothing is judged.")
    for verdict in (FAIL, INCONCLUSIVE, PASS):
        if methods := [method for method, given in audit.verdicts.items() if given == verdict]:
            text = " ".join(reasons(audit, methods))
            yield Callout(heading(verdict), f"For {listed(methods, 30)}, {text}", TONES[verdict])


def reasons(audit: Audit, methods: list[str]) -> Iterator[str]:
    """Why these methods got the verdict that they share. The first sentence carries on from their names."""
    margin, verdict = f"the margin of {audit.settings.margin:g}", audit.verdicts[methods[0]]
    metrics = listed(map(metric_name, audit.settings.verdict_metrics))
    rows = where(judged_gaps(audit), method=methods)
    at_chance = {method: audit.at_chance[method] for method in methods if audit.at_chance[method]}
    if verdict == FAIL:
        failed = where(rows, verdict=FAIL).sort_values("low", ascending=False)
        which = listed((failed["metric"].map(metric_name) + " by " + failed["attribute"]).unique(), 4)
        yield f"at least one gap is larger than {margin}, beyond what chance explains. See {which}."
    elif verdict == PASS:
        yield f"every gap in {metrics} is shown to be smaller than {margin}."
        yield from _not_covered(audit, methods)
    elif len(at_chance) == len(methods):
        yield "there can be no pass, however small the gaps."
    else:
        yield f"these data cannot show whether the gaps in {metrics} are all within {margin}."
        yield from _what_would_settle(rows[~rows["method"].isin(list(at_chance))])
    if at_chance:
        labels = dict.fromkeys(label for each in at_chance.values() for label in each)
        who = (
            "It is"
            if len(methods) == 1
            else f"{listed(at_chance, 30)} {'is' if len(at_chance) == 1 else 'are'}"
        )
        yield f"{who} not shown to do better than chance on {listed(labels, 4)}."


def _not_covered(audit: Audit, methods: list[str]) -> Iterator[str]:
    small = too_small(audit, methods).drop_duplicates(["attribute", "group"])
    groups = [
        f"patients with no recorded {row.attribute}"
        if row.group == MISSING
        else f"the {row.group} group by {row.attribute}"
        for row in small.itertuples()
    ]
    if groups:
        yield (
            f"The verdict does not cover {listed(groups, 6)}: too few to judge, and under {MOST_UNCOVERED:.0%} of "
            "the patients."
        )


def _what_would_settle(rows: pd.DataFrame) -> Iterator[str]:
    needed = where(rows, verdict=INCONCLUSIVE)["more_positive_patients"]
    known = needed.dropna().sort_values()
    if (rows["verdict"] == FAIL).any():
        yield "Some gaps fail singly, but not once the number of checks is allowed for."
    if len(known):
        typical, most = (known.iloc[at] for at in ((len(known) - 1) // 2, -1))
        share = f"{(known <= typical).sum():,} of the {len(needed):,} open checks"
        yield (
            f"If the estimates held, about {typical:,.0f} more positive patients would settle "
            f"{'it' if len(needed) == 1 else share}."
        )
        if len(known) == len(needed) and most > typical:
            yield f"About {most:,.0f} would settle them all."
    if len(known) < len(needed):
        yield (
            f"For {plural(len(needed) - len(known), 'check')} no realistic number would do: a group has no "
            "cases, the gap is at the margin, or seeds disagree."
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
