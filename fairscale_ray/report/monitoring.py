"""Monitoring: the alarms in words, and each group's rates over time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fairscale_ray.auditing.metrics import ALL
from fairscale_ray.auditing.monitoring import ALPHAS, DRIFT, PERFORMANCE, STREAM, Monitoring
from fairscale_ray.auditing.result import Audit
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough
from fairscale_ray.report.section import Block, Callout, Details, Figure, Section, Table
from fairscale_ray.report.style import COLOURS, NARROW, entitle, panels, series, shorten, styled
from fairscale_ray.report.summaries import where
from fairscale_ray.report.wording import fixed, heading, plural, spoken_name, who

_TITLES = {
    "tpr": spoken_name("tpr"),
    "fpr": spoken_name("fpr"),
    "selection_rate": "share called positive",
    "high_score_rate": "share with a high score",
    "no_result_rate": "share with no score",
    "prevalence": "prevalence",
    "share": "share of the images",
}
_MOST_CHARTS, _MOST_TICKS, _MOST_SENTENCES = 6, 4, 3


def alarm_callouts(audit: Audit) -> Iterator[Callout]:
    if (watched := audit.monitoring) is None:
        return
    alarms, span = _alarms(watched), f"from {watched.periods[0]} to {watched.periods[-1]}"
    for kind, title in ((PERFORMANCE, "Alarm"), (DRIFT, "Drift")):
        if len(rows := where(alarms, kind=kind)):
            text = " ".join(_described(audit, row) for row in rows.head(_MOST_SENTENCES).itertuples())
            more = f" “Over time” lists all {len(rows):,}." if len(rows) > _MOST_SENTENCES else ""
            yield Callout(title, text + more, "bad" if kind == PERFORMANCE else "unsure")
    if len(watched.periods) < 2:
        yield Callout("No alarm yet", f"An alarm compares {watched.every}s, and there is only one so far.")
    elif not (alarms["kind"] == PERFORMANCE).any():
        quiet = ["No group's sensitivity or specificity is shown to have worsened"] if audit.labelled else []
        quiet += ["no drift in case mix or scores is shown"] if alarms.empty else []
        if quiet:
            yield Callout("No alarm", f"{heading(', and '.join(quiet))}, {span}.", "good")


def _alarms(watched: Monitoring) -> pd.DataFrame:
    """The largest changes first. A share on either side is blanked if it rests on too few of the group's patients."""
    alarms = watched.alarms.astype({"before": float, "after": float})
    alarms = alarms.assign(
        rose=alarms["after"] > alarms["before"], size=(alarms["after"] - alarms["before"]).abs()
    )
    for row in where(alarms, measure="share").itertuples():
        own = where(watched.series, measure="share", attribute=row.attribute, group=row.group)
        start = where(alarms, measure="share", attribute=row.attribute, group=row.group).query(
            "since < @row.since"
        )["since"]
        sides = {
            "before": own["period"].between(max(start, default=""), row.since, "left"),
            "after": own["period"].between(row.since, row.raised),
        }
        for side, periods in sides.items():
            if not enough(own.loc[periods, "patients_used"].max()):
                alarms.loc[row.Index, side] = np.nan
    return alarms.sort_values("size", ascending=False)


def _level(value: float) -> str:
    return "very few" if np.isnan(value) else fixed(value)


def _described(audit: Audit, alarm: Any) -> str:
    title, people = _TITLES[alarm.measure], who(alarm.attribute, alarm.group)
    of = f" of {alarm.method}" if alarm.method and len(audit.methods) > 1 else ""
    what = f"{title}{of} for {alarm.label} in {people}" if alarm.label else f"{title} from {people}"
    return (
        f"Since {alarm.since}, the {what} {'rose' if alarm.rose else 'fell'} from {_level(alarm.before)} to "
        f"{_level(alarm.after)} (raised in {alarm.raised})."
    )


def alarm_chart(audit: Audit, method: str) -> list[Figure]:
    """The largest fall in performance, small enough for a phone."""
    if (watched := audit.monitoring) is None:
        return []
    alarms = where(_alarms(watched), kind=PERFORMANCE, method=method)
    first = next(alarms.sort_values("attribute", key=lambda names: names == ALL, kind="stable").itertuples())
    keys = {"method": method, "label": first.label, "attribute": first.attribute, "measure": first.measure}
    rows = where(watched.series[enough(watched.series["patients_used"])], **keys)
    charts = _chart(
        rows, where(alarms, **keys), [first.measure], watched.periods, "The main problem.", NARROW - 0.7
    )
    by = "" if first.attribute == ALL else f" by {first.attribute}"
    with styled():
        for chart in charts:
            entitle(chart.drawing.axes[0], f"{first.label}: {_TITLES[first.measure]}{by}")
    return charts


def monitoring_section(audit: Audit) -> Section:
    if (watched := audit.monitoring) is None:
        return Section("Over time", [])
    alarms, shown = _alarms(watched).sort_values("kind", ascending=False, kind="stable"), watched.series
    shown = shown[enough(shown["patients_used"])]
    blocks: list[Block] = [
        f"Each of {plural(len(watched.periods), watched.every)} is set against those before it. If nothing changes, "
        f"the chance of ever seeing an alarm or drift is at most {sum(ALPHAS.values()):.0%}, however often "
        "this is run. Every interval and verdict in this report holds at every such look too, and is the wider for it."
    ]
    attributes = audit.population.attributes
    wanted = [
        (row.method, row.label, row.attribute if row.attribute != ALL else attributes[0])
        for row in alarms.itertuples()
    ]
    wanted = [each for each in wanted if each[0]]
    wanted += [(audit.methods[-1], str(audit.settings.primary.label), attribute) for attribute in attributes]
    for method, label, attribute in list(dict.fromkeys(wanted))[:_MOST_CHARTS]:
        keys = {"method": method, "label": label, "attribute": attribute}
        rows, raised = where(shown, **keys), where(alarms, **keys)
        usual = ["tpr", "fpr", "selection_rate"] if audit.labelled else ["selection_rate", "high_score_rate"]
        measures = list(dict.fromkeys([*usual, *raised["measure"]]))[:4]
        of = f" under {method}" if len(audit.methods) > 1 else ""
        blocks += _chart(rows, raised, measures, watched.periods, f"{label} by {attribute}{of}.")
    mix = where(shown, measure="share")
    charts = [
        chart
        for attribute, rows in mix.groupby("attribute", sort=False)
        for chart in _chart(
            rows,
            where(alarms, measure="share", attribute=attribute),
            ["share"],
            watched.periods,
            f"Case mix by {attribute}.",
        )
    ]
    blocks += charts if (alarms["measure"] == "share").any() else [Details("Case mix", charts)]
    if len(alarms):
        table = alarms[STREAM].assign(measure=alarms["measure"].map(_TITLES)).rename(columns=str.capitalize)
        table = table.assign(Since=alarms["since"], Raised=alarms["raised"])
        table = table.assign(Before=alarms["before"].map(_level), After=alarms["after"].map(_level))
        caption = (
            "A change is measured up to its alarm, which tends to overstate it. series.csv has every finding."
        )
        blocks.append(
            Details(
                "Every alarm", [Table(table.drop(columns=["Method"] * (len(audit.methods) < 2)), caption)]
            )
        )
    return Section("Over time", blocks)


@styled()
def _chart(
    rows: pd.DataFrame,
    alarms: pd.DataFrame,
    measures: list[str],
    periods: list[str],
    title: str,
    widest: float = 5,
) -> list[Figure]:
    measures = [name for name in measures if (rows["measure"] == name).any()]
    if not measures:
        return []
    by_size = rows.groupby("group", sort=False)["images"].sum().sort_values(ascending=False).index
    kept = list(dict.fromkeys([*alarms["group"], *by_size]))[: len(COLOURS)]
    groups = [name for name in rows["group"].unique() if name in kept]
    figure, axes = panels(1, len(measures), 2.0, groups, left=0.5, between=0.5, widest=widest)
    for panel, measure in zip(axes[0], measures, strict=True):
        for index, group in enumerate(groups):
            keys = {"measure": measure, "group": group}
            _line(
                panel, where(rows, **keys), where(alarms, **keys)["raised"], periods, index, len(groups) <= 2
            )
        ticks = range(0, len(periods), -(-len(periods) // _MOST_TICKS))
        panel.set(title=shorten(heading(_TITLES[measure])), xlim=(-0.5, len(periods) - 0.5))
        panel.set_xticks(ticks, [periods[at] for at in ticks])
        panel.grid(axis="y")
    notes = [
        title,
        *([f"The {len(groups)} largest or alarmed groups."] if len(groups) < len(by_size) else []),
    ]
    notes += ["Bands are each period's own 95% intervals."] * (len(groups) <= 2)
    notes += ["A dotted line marks an alarm."] * (len(alarms) > 0)
    notes.append(f"Points on under {FEWEST_PATIENTS} patients are left out.")
    return [Figure(figure, " ".join(notes))]


def _line(
    panel: Axes, rows: pd.DataFrame, raised: Sequence[str], periods: list[str], index: int, banded: bool
) -> None:
    values = rows.set_index("period")[["estimate", "low", "high"]].reindex(periods).round(2)
    look, x = series(index), np.arange(len(periods))
    panel.plot(x, values["estimate"], **look, markersize=2.5, linewidth=1.1)
    if banded:
        panel.fill_between(x, values["low"], values["high"], color=look["color"], alpha=0.12, linewidth=0)
    for period in raised:
        panel.axvline(periods.index(period), color=look["color"], linestyle=":", linewidth=1.4)
