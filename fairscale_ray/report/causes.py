"""Why groups differ, and which subgroups are served worst."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.causes import CALIBRATION, RANKING, THRESHOLD
from fairscale_ray.auditing.metrics import ADJUSTED
from fairscale_ray.auditing.result import Audit
from fairscale_ray.common.groups import attribute_name, source_columns
from fairscale_ray.report.section import Block, Callout, Cell, Section, Table
from fairscale_ray.report.summaries import gaps, judged_gaps, levels, where
from fairscale_ray.report.wording import (
    about,
    fixed,
    gap_range,
    interval,
    listed,
    metric_name,
    plain_name,
    plain_value,
    plural,
)

_KEYS = ["method", "label", "attribute", "metric"]
_MOST_GAPS = 3
_LITTLE = 0.2  # of a gap: case mix that explains less than this does not account for it


def why(audit: Audit) -> Iterator[str]:
    """About the clearest gaps of a study's reference, or of the latest of several versions."""
    clear = (
        where(judged_gaps(audit), method=audit.methods[0 if audit.has_seeds else -1])
        .query("beyond_noise")
        .dropna(subset="gap")
    )
    causes = _causes(audit)
    for gap in clear.nlargest(_MOST_GAPS, "joint_low").itertuples():
        key = {name: getattr(gap, name) for name in _KEYS}
        own = where(causes, **key).itertuples() if len(causes) else ()
        if sentences := [*_case_mix(audit, gap), *map(_where_it_lies, own)]:
            of = f" of {gap.method}" if len(audit.methods) > 1 else ""
            yield f"The {metric_name(gap.metric)} gap{of} by {gap.attribute} for {gap.label}. {' '.join(sentences)}"


def _causes(audit: Audit) -> pd.DataFrame:
    """Only those of gaps that are shown exactly: the parts of a rounded one would give it back."""
    if audit.causes.empty:
        return audit.causes
    return audit.causes.merge(where(gaps(audit), step=0, beyond_noise=True)[_KEYS])


def _case_mix(audit: Audit, gap: Any) -> Iterator[str]:
    adjusted = [name for name, raw in ADJUSTED.items() if raw == gap.metric]
    rows = where(gaps(audit), method=gap.method, label=gap.label, attribute=gap.attribute, metric=adjusted)
    columns = (attribute_name(spec) for spec in audit.settings.adjust_for)
    mix = listed(name for name in columns if name not in source_columns(gap.attribute))
    for left in rows.dropna(subset="gap").itertuples():
        remains = f"{about(left.step)}{fixed(left.gap)} ({gap_range(left, None)})"
        change = f"at an equal mix it goes from {about(gap.step)}{fixed(gap.gap)} to {remains}"
        if not _same_groups(audit, gap, adjusted[0]):
            yield f"The groups have too little of their mix of {mix} in common to say what it explains."
        elif not left.beyond_noise and left.high < gap.gap and left.gap < gap.gap / 2:
            yield f"The mix of {mix} accounts for the gap: {change}."
        elif left.gap < gap.gap * (1 - _LITTLE):
            verb = "accounts" if left.high < gap.gap else "may account"
            yield f"The mix of {mix} {verb} for part of the gap: {change}."
        else:
            yield f"The mix of {mix} does not account for the gap: {change}."


def _same_groups(audit: Audit, gap: Any, adjusted: str) -> bool:
    """Whether both ends of the raw gap were standardised. If not, the gap shrinks just by losing one."""
    cells = where(levels(audit), method=gap.method, label=gap.label, attribute=gap.attribute, metric=adjusted)
    return bool((where(cells, group=[gap.worst_group, gap.best_group])["note"] == "").all())


def _where_it_lies(cause: Any) -> str:
    other = "FPR" if cause.metric == "tpr" else "TPR"
    if pd.isna(cause.ranking):
        return (
            "Whether it lies in ranking or in the threshold cannot be told, as the cases or the distinct scores "
            "are too few."
        )
    left = f"{fixed(cause.ranking)} ({interval(cause.ranking_low, cause.ranking_high)})"
    parts = cause.lies_in.split(", ")
    extent = "mostly" if max(cause.ranking_low, cause.threshold_low) > cause.gap / 2 else "at least partly"
    opening = {
        (True, True): "It lies partly in ranking, and partly in where the threshold falls",
        (True, False): f"It lies {extent} in ranking, which no threshold mends",
        (False, True): f"It lies {extent} in where the threshold falls, which thresholds by group can mend",
        (False, False): "It is not clear whether it lies in ranking or in the threshold",
    }[RANKING in parts, THRESHOLD in parts]
    text = f"{opening}: at equal {other} in both groups it goes from {fixed(cause.gap)} to {left}."
    if CALIBRATION in parts:
        less = "more" if cause.metric == "tpr" else "less"
        text += (
            f" Calibration plays a part: at equal scores, the {cause.worst_group} group has the finding {less} often "
            f"than the {cause.best_group} group, by {abs(cause.calibration) * 100:.1f} points."
        )
    elif THRESHOLD in parts:
        text += " Calibration is not shown to play a part, so the scores may just follow a difference in prevalence."
    return text


def subgroup_callouts(audit: Audit, methods: list[str], most: int = _MOST_GAPS) -> Iterator[Callout]:
    confirmed = _confirmed(audit)
    if len(confirmed) and len(confirmed := where(confirmed, method=methods)):
        text = " ".join(_subgroup(audit, row) for row in confirmed.head(most).itertuples())
        more = f" “Why” lists all {len(confirmed):,}." if len(confirmed) > most else ""
        outside = " No verdict covers such subgroups." if audit.verdict else ""
        yield Callout("Badly served subgroup", f"{text}{more}{outside}", "bad")


def _confirmed(audit: Audit) -> pd.DataFrame:
    return (
        where(audit.subgroups, confirmed=True).sort_values("low", ascending=False)
        if len(audit.subgroups)
        else audit.subgroups
    )


def _subgroup(audit: Audit, row: Any) -> str:
    of = f" of {row.method}" if len(audit.methods) > 1 else ""
    return (
        f"Where {row.subgroup}, the {plain_name(row.metric)}{of} for {row.label} is "
        f"{plain_value(row.metric, row.estimate)}, against {plain_value(row.metric, row.rest)} in everyone else."
    )


def why_section(audit: Audit) -> Section:
    blocks: list[Block] = []
    names = {key: key.capitalize() for key in _KEYS if key != "method" or len(audit.methods) > 1}
    if len(causes := _causes(audit)):
        table = causes[list(names)].rename(columns=names).assign(Metric=causes["metric"].map(metric_name))
        table["Worst, best"] = causes["worst_group"] + ", " + causes["best_group"]
        table["Gap"] = causes["gap"].map(fixed)
        for part, title, digits in (
            (RANKING, "In ranking", 2),
            (THRESHOLD, "In the threshold", 2),
            (CALIBRATION, "Risk at equal scores", 3),
        ):
            bounds = causes[[part, f"{part}_low", f"{part}_high"]].itertuples(index=False)
            table[title] = [
                Cell(fixed(value, digits), interval(low, high, digits)) for value, low, high in bounds
            ]
        table["Lies in"] = causes["lies_in"].replace("", "not clear")
        caption = (
            "Each gap that is larger than noise. The part in ranking is what is left once the worst group's threshold "
            "gives it the best group's other rate. Risk is the worst group's less the best's. These are exploratory."
        )
        blocks.append(Table(table, caption, len(names) - 1))
    if audit.searched:
        confirmed = _confirmed(audit)
        blocks.append(
            f"Subgroups were sought among combinations of {listed(audit.searched)}, in half of the patients. "
            f"That gave {plural(len(audit.subgroups), 'candidate')}, and the other half confirmed "
            f"{len(confirmed) or 'none'}."
        )
        if len(confirmed):
            names.pop("attribute")
            table = (
                confirmed[list(names)]
                .rename(columns=names)
                .assign(Metric=confirmed["metric"].map(metric_name))
            )
            table = table.assign(Subgroup=confirmed["subgroup"], Rate=confirmed["estimate"].map(fixed))
            table["Everyone else"], table["Worse by at least"] = (
                confirmed["rest"].map(fixed),
                confirmed["low"].map(fixed),
            )
            blocks.append(
                Table(table, "Measured on the confirming half, with one correction for all candidates.")
            )
    return Section("Why", blocks)
