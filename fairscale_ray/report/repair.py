"""The report of a repair from scores: what the rule does to each gap and to each group, on held-out patients."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fairscale_ray.auditing.comparisons import NOT_SHOWN
from fairscale_ray.auditing.disclosure import FINEST
from fairscale_ray.auditing.metrics import ALL, GAP
from fairscale_ray.repairs.fitting import EQUALISE, GROUP_THRESHOLD, RECALIBRATE
from fairscale_ray.repairs.result import Repairs
from fairscale_ray.report.cautions import about_sharing, cautions
from fairscale_ray.report.changes import overall_losses
from fairscale_ray.report.checks import floor_verdicts, loss_verdicts
from fairscale_ray.report.computed import how_computed
from fairscale_ray.report.findings import scope
from fairscale_ray.report.protocol import departure_callouts, protocol_section
from fairscale_ray.report.section import Block, Callout, Cell, Details, Figure, Points, Section, Table
from fairscale_ray.report.style import MUTED, panels, series, shorten, styled
from fairscale_ray.report.summaries import change_cell, gap_name, pivot, where
from fairscale_ray.report.verdicts import gap_verdicts
from fairscale_ray.report.wording import TONES, about, fixed, from_to, listed, metric_name

_RATES = ["tpr", "fpr"]
_DOES = {
    EQUALISE: "Moves each group's threshold as far as the evidence of a gap goes, but never so far as to widen "
    "the larger of the TPR and FPR gaps",
    GROUP_THRESHOLD: "Gives each group the threshold that equals the overall TPR, whatever that does to its FPR",
    RECALIBRATE: "Makes a score mean the same risk in every group, then applies one threshold to that risk",
}
_MOST_GAPS = 4


def repair_sections(result: Repairs) -> list[Section]:
    audit = result.audit
    findings: list[Block] = [*repair_conclusions(result), scope(audit)]
    findings.append(
        Points("What it does, on patients whom it was not fitted on", list(repair_effects(result)))
    )
    findings.append(Points("Keep in mind", [*cautions(audit), *about_sharing(audit)]))
    return [
        Section("Findings", findings),
        _gains_and_losses(result),
        _side_by_side(result),
        _sweep(result),
        protocol_section(audit),
        how_computed(audit),
    ]


def repair_conclusions(result: Repairs) -> list[Callout]:
    audit, needs = result.audit, result.rule.needs
    changed = [name for name, each in result.rule.findings.items() if each.by]
    if needs:
        text = (
            f"{result.method} changes the calls for {listed(changed, 6)}. It needs each patient's "
            f"{listed(needs)} in use, so two patients with the same score may get different calls. Check that "
            "this is lawful and wanted."
        )
    else:
        text = (
            f"{result.method} changes nothing, and needs no attribute: the patients that it was fitted on show no "
            "gap that it can close."
        )
    verdicts = (
        [
            *gap_verdicts(audit, [result.method]),
            *floor_verdicts(audit, [result.method]),
            *loss_verdicts(audit, [result.method]),
        ]
        if result.verdict
        else []
    )
    losses = (Callout("Worse overall", loss, "bad") for loss in overall_losses(audit, [result.method]))
    return [*departure_callouts(audit), Callout("The rule", text), *losses, *verdicts]


def repair_effects(result: Repairs) -> Iterator[str]:
    """For the gaps that it moves most: both rates' gaps, and each group's gain and loss."""
    changes = _changes(result, result.method)
    for label, attribute in _featured(result, only_repaired=True):
        own, whole = (
            where(changes, label=label, attribute=attribute),
            where(changes, label=label, attribute=ALL),
        )
        gaps = [
            f"the {gap_name(row.metric)} goes {from_to(row)} "
            f"({'not beyond chance' if row.finding == NOT_SHOWN else f'it {row.finding}'})"
            for row in where(own, group=GAP).dropna(subset="change").itertuples()
        ]
        groups = [
            f"{'over all patients' if name == ALL else f'for {name}'}, {' and '.join(map(_moved, rows.itertuples()))}"
            for name, rows in pd.concat([own[own["group"] != GAP], whole])
            .dropna(subset="change")
            .groupby("group", sort=False)
        ]
        text = (
            f"{label} by {attribute}: {listed(gaps) or 'no gap can be shown'}. In turn: {'; '.join(groups)}."
        )
        if (
            result.method == EQUALISE
            and where(result.equalised, label=label, attribute=attribute)["ranking_differs"].any()
        ):
            text += " The groups also differ in ranking, so no thresholds close both gaps."
        yield text


def _moved(row: Any) -> str:
    return f"{metric_name(row.metric)} goes {from_to(row)}" + (
        f" ({row.effect})" if isinstance(row.effect, str) else ""
    )


def _changes(result: Repairs, method: str | list[str]) -> pd.DataFrame:
    audit = result.audit
    return where(audit.shared.comparisons, method=method, metric=_RATES, label=audit.population.labels)


def _featured(result: Repairs, only_repaired: bool = False) -> list[tuple[str, str]]:
    """The labels and attributes with the clearest gaps before the repair, whatever the repair did to them."""
    audit = result.audit
    gaps = where(
        audit.shared.gaps, method=audit.methods[0], metric=_RATES, attribute=audit.population.attributes
    )
    gaps = where(gaps, label=audit.population.labels).sort_values(["low", "gap"], ascending=False)
    pairs = dict.fromkeys(zip(gaps["label"], gaps["attribute"], strict=True))
    return [(label, by) for label, by in pairs if not only_repaired or by in result.rule.findings[label].by][
        :_MOST_GAPS
    ]


def _before_and_after(row: Any) -> Cell:
    change = change_cell(row)
    if pd.isna(row.change):
        return change
    before, after = (about(row.step) + fixed(value) for value in (row.before, row.after))
    return Cell(f"{before} → {after}", change.detail and f"change {change.detail}", change.mark, change.tone)


def _gains_and_losses(result: Repairs) -> Section:
    changes, keys = _changes(result, result.method), ["label", "attribute", "group"]
    caption = f"Before and after {result.method}. A mark means that the change is beyond chance."
    used = {
        (label, by)
        for label, each in result.rule.findings.items()
        for by in (*each.by, *[ALL] * bool(each.by))
    }
    is_used = pd.Series(
        [pair in used for pair in zip(changes["label"], changes["attribute"], strict=True)],
        changes.index,
        bool,
    )
    blocks: list[Block] = [Table(pivot(changes[is_used], keys, _RATES, _before_and_after), caption, 3)]
    if not is_used.all():
        rest = Table(pivot(changes[~is_used], keys, _RATES, _before_and_after), caption, 3)
        blocks.append(Details("Findings and attributes that the rule does not act on", [rest]))
    if result.method == EQUALISE:
        table = result.equalised.assign(applied=result.equalised["applied"].map("{:.0%}".format))
        table = table.set_axis(
            ["Label", "Attribute", "Shift applied", "Why not all", "Groups differ in ranking"], axis=1
        )
        blocks.append(
            Details("How far it went, and why", [Table(table, "On the patients that it was fitted on.", 2)])
        )
    return Section("Each group's gain and loss", blocks)


def _side_by_side(result: Repairs) -> Section:
    audit, methods = result.audit, list(_DOES)
    table = pd.DataFrame({"Repair": methods, "Does": _DOES.values()})
    table["Needs in use"] = [listed(result.rules[method].needs) or "nothing" for method in methods]
    if result.verdict:
        table["Verdict"] = [
            Cell("", mark=each, tone=TONES[each]) for each in map(str, map(audit.verdict_of, methods))
        ]
    changes = _changes(result, methods).sort_values(
        "label", key=lambda names: names.map(audit.population.labels.index), kind="stable"
    )
    gaps = pivot(
        where(changes, group=GAP), ["label", "attribute", "method"], _RATES, _before_and_after, gap_name
    )
    gaps_table = Table(gaps, "Each gap before and after each repair.", 3)
    caption = "Choosing among them by these results flatters the one chosen. Confirm it on new patients."
    others = where(changes, method=[name for name in methods if name != result.method])
    groups = pivot(
        others[others["group"] != GAP], ["method", "label", "attribute", "group"], _RATES, _before_and_after
    )
    return Section(
        "Three repairs side by side",
        [
            Table(table, caption),
            gaps_table if len(gaps) <= 18 else Details("Every gap under each repair", [gaps_table]),
            Details("Each group's gain and loss under the other two", [Table(groups, keys=4)]),
        ],
    )


@styled()
def _sweep(result: Repairs) -> Section:
    audit = result.audit
    levels = where(audit.shared.metrics, method=audit.methods[0], metric=_RATES)
    # A curve of rates that are shown only rounded would give them back.
    exact = [
        (label, by)
        for label, by in _featured(result)
        if not (where(levels, label=label, attribute=[by, ALL]).query("note == ''")["step"] > FINEST).any()
    ]
    opening = (
        "One threshold for everyone needs no attribute in use. This is what it leaves, wherever it is put."
    )
    if not exact:
        return Section(
            "One threshold for everyone", [f"{opening} The groups are too small to draw it; see sweep.csv."]
        )
    columns = min(len(exact), 2)
    names = ["TPR gap", "FPR gap", "Overall FPR"]
    figure, axes = panels(-(-len(exact) // columns), columns, 2.3, names, widest=5)
    for panel, (label, by) in zip(axes.flat, exact, strict=False):
        rows = where(result.sweep, label=label, attribute=by).round(2)
        for index, column in enumerate(("tpr_gap", "fpr_gap", "fpr")):
            panel.plot(rows["tpr"], rows[column], **series(index), markersize=3)
        for now in where(levels, label=label, attribute=ALL, metric="tpr")["estimate"].dropna():
            panel.axvline(now, color=MUTED, linestyle=":", linewidth=1)
        panel.set(title=shorten(f"{label} by {by}", 44), xlabel="Overall TPR", xlim=(0, 1), ylim=(0, None))
        panel.grid()
    for panel in axes.flat[len(exact) :]:
        panel.remove()
    caption = (
        "The clearest gaps, on the held-out patients. The dotted line is today's threshold. Noise alone "
        "keeps a gap above zero. sweep.csv has every finding, with the thresholds."
    )
    return Section("One threshold for everyone", [opening, Figure(figure, caption)])
