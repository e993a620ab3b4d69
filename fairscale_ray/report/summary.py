"""The first page, which stands alone: one model, its verdict, where it falls short and what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairscale_ray.auditing.metrics import MACRO
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, PASS, worst
from fairscale_ray.report.causes import subgroup_callouts
from fairscale_ray.report.cautions import too_small
from fairscale_ray.report.changes import primary_claim
from fairscale_ray.report.comparing import methods_table
from fairscale_ray.report.findings import audited, verdicts, warnings
from fairscale_ray.report.forests import one_metric
from fairscale_ray.report.monitoring import alarm_chart
from fairscale_ray.report.next_steps import next_steps
from fairscale_ray.report.overview import finding_rows, gains_and_losses, verdict_grid
from fairscale_ray.report.problems import CLEAR_GAP, NOISE, by_group, problems
from fairscale_ray.report.section import Beside, Block, Callout, Figure, Points, Section
from fairscale_ray.report.summaries import featured, main_metrics
from fairscale_ray.report.wording import TONES, heading, listed, who

_REMARKS = {CLEAR_GAP: "The clearest gap.", NOISE: "No gap stands out from noise. This is the least certain."}


@dataclass(frozen=True)
class Subject:
    """The model that the first page is about."""

    method: str
    described: str
    choice: Sequence[Callout] = ()
    """Why it is this one."""

    @classmethod
    def of(cls, audit: Audit) -> "Subject":
        """The latest of several versions."""
        *earlier, method = audit.methods
        described = "The model" if method == "model" else f"The model “{method}”"
        described += f" in {audit.source}" if audit.source else ""
        return cls(method, described + (f", set against “{earlier[0]}”," if earlier else ""))


class Focus(NamedTuple):
    """What the chart shows, and where the detail opens."""

    label: str
    attribute: str
    metric: str
    remark: str = ""
    floor: float = float("nan")


def focus_of(audit: Audit, method: str) -> Focus:
    """A study is about its primary claim, and an audit about its worst problem."""
    claim, found = audit.settings.primary, by_group(problems(audit, method))
    if found.empty or (audit.has_seeds and len(audit.methods) > 1):
        metric = claim.metric if audit.has_threshold else main_metrics(audit)[0]
        return Focus(str(claim.label), str(claim.attribute), metric, "The primary claim." * audit.has_seeds)
    first = next(found.itertuples())
    remark = _REMARKS.get(first.rank, "The main problem.")
    return Focus(first.label, first.attribute, first.metric, remark, first.limit)


def summary_section(audit: Audit, subject: Subject, external: Sequence[Audit]) -> Section:
    method, is_changed = subject.method, subject.method != audit.methods[0]
    blocks: list[Block] = [
        f"{subject.described} was audited {audited(audit)}.",
        *subject.choice,
        *warnings(audit, [method] if is_changed else featured(audit)),
        *(Callout("Primary claim", text) for text in primary_claim(audit, [method]) if audit.has_seeds),
        _verdict(audit, method),
        *_elsewhere(external, method),
        *subgroup_callouts(audit, [method], most=1),
        *verdict_grid(audit, method),
        finding_rows(audit, method),
    ]
    if is_changed and (audit.has_seeds or len(audit.population.labels) == 1):
        blocks += gains_and_losses(audit, method)
    elif not is_changed and len(audit.methods) > 1:
        blocks.append(methods_table(audit))
    last: list[Block] = [*_chart(audit, method), Points("What to do next", next_steps(audit, method))]
    return Section("Summary", [*blocks, Beside(last)], "summary")


def _verdict(audit: Audit, method: str) -> Callout:
    parts, verdict = verdicts(audit, [method], only_decisive=True), audit.verdict_of(method)
    if verdict is None or not audit.labelled:
        at_chance = listed(audit.at_chance[method], 4)
        remark = f" The model is not shown to do better than chance on {at_chance}." if at_chance else ""
        return Callout(parts[0].heading, parts[0].text + remark)
    lines = [f"{part.heading}. {part.text}" for part in parts] if len(parts) > 1 else [parts[0].text]
    lines.append(" ".join([*_covered(audit, method), *_others(audit, method)]))
    return Callout(heading(verdict), "\n".join(lines).strip(), TONES[verdict])


def _covered(audit: Audit, method: str) -> Iterator[str]:
    """A pass names the groups that it leaves out."""
    small = too_small(audit, [method]).drop_duplicates(["attribute", "group"])
    if small.empty:
        yield f"This covers every group by {listed(audit.population.attributes)}."
    elif audit.verdict_of(method) != PASS:
        groups = [who(row.attribute, row.group) for row in small.itertuples()]
        which = listed(groups) if len(groups) <= 2 else f"{len(groups)} groups, such as {groups[0]}"
        yield f"It does not fully cover {which}, for want of patients."


def _others(audit: Audit, method: str) -> Iterator[str]:
    each = [
        f"“{verdict}” for {listed(names, 6)}"
        for verdict in (FAIL, INCONCLUSIVE, PASS)
        if (names := [name for name in audit.methods if name != method and audit.verdict_of(name) == verdict])
    ]
    if each:
        yield f"The verdict is {'; '.join(each)}."


def _elsewhere(external: Sequence[Audit], method: str) -> Iterator[Callout]:
    given = {audit.split: audit.verdict_of(method) for audit in external}
    if least := worst(given.values()):
        each = listed(f"“{verdict}” in the cohort {cohort}" for cohort, verdict in given.items())
        yield Callout(
            "External cohorts", f"With the same thresholds, the verdict on {method} is {each}.", TONES[least]
        )


def _chart(audit: Audit, method: str) -> list[Figure]:
    if method in audit.declined and (charts := alarm_chart(audit, method)):
        return charts
    focus = focus_of(audit, method)
    title = "All findings" if focus.label == MACRO else focus.label
    methods = list(dict.fromkeys([audit.methods[0], method]))
    stand_ins = (
        Focus(focus.label, focus.attribute, metric) for metric in main_metrics(audit)
    )  # if it is withheld
    return next(filter(None, (one_metric(audit, methods, title, *each) for each in (focus, *stand_ins))), [])
