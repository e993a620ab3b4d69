"""Estimates with their intervals: forest plots, and performance against gap."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.section import Figure
from fairscale_ray.report.style import (
    BAND,
    CHARACTER,
    INK,
    MUTED,
    NARROW,
    entitle,
    panels,
    series,
    shorten,
    styled,
)
from fairscale_ray.report.summaries import count, levels, where
from fairscale_ray.report.wording import heading, is_rate, metric_name, plain_name, plain_share

_NARROWEST_SCALE = 0.2
_HINTS = {
    "auroc": "higher is better",
    "tpr": "cases found; higher is better",
    "fpr": "false alarms; lower is better",
    "selection_rate": "share called positive",
}


@styled()
def forest(
    rows: pd.DataFrame, down: str, within: str, caption: str, metrics: Sequence[str] = ("auroc", "tpr", "fpr")
) -> list[Figure]:
    """A panel per metric, a band per value of `down`, and in each band a series per value of `within`."""
    metrics = [metric for metric in metrics if where(rows, metric=metric)["estimate"].notna().any()]
    if not metrics:
        return []
    bands, names = list(rows[down].unique()), list(rows[within].unique())
    ticks = [shorten(band, 36) for band in bands]
    height = len(bands) * max(0.26, 0.1 + 0.085 * len(names))
    left = 0.25 + CHARACTER * max(map(len, ticks))
    figure, axes = panels(1, len(metrics), height, names * (len(names) > 1), left, 0.35, 4.5, dashes=False)
    for panel, metric in zip(axes[0], metrics, strict=True):
        _dots(panel, where(rows, metric=metric), down, bands, within, names)
        panel.set(title=metric_name(metric), xlabel=_HINTS[metric])
    axes[0, 0].set_yticks(range(len(bands)), ticks)
    axes[0, 0].tick_params(axis="y", length=0)
    return [Figure(figure, caption)]


@styled()
def one_metric(
    audit: Audit,
    methods: list[str],
    title: str,
    label: str,
    attribute: str,
    metric: str,
    remark: str,
    floor: float,
) -> list[Figure]:
    """One finding's groups by one attribute, small enough for a phone."""
    rows = where(levels(audit), method=methods, label=label, attribute=attribute, metric=metric)
    if rows["estimate"].isna().all():
        return []
    groups = rows.drop_duplicates("group")
    ticks = [f"{shorten(row.group, 20)} ({count(audit, row.patients_used)})" for row in groups.itertuples()]
    left, height = (
        0.25 + CHARACTER * max(map(len, ticks)),
        max(0.7, len(ticks) * (0.12 + 0.08 * len(methods))),
    )
    legend = methods * (len(methods) > 1)
    figure, ((panel,),) = panels(1, 1, height, legend, left, widest=NARROW - left - 0.2, dashes=False)
    shares = {name: plain_share(metric, rows[name]) for name in ("estimate", "low", "high")}
    _dots(panel, rows.assign(**shares), "group", list(groups["group"]), "method", methods)
    if not np.isnan(floor):
        panel.axvline(plain_share(metric, floor), color=INK, linestyle=":", linewidth=1.2)
        remark += " The dotted line is the floor."
    panel.set_yticks(range(len(ticks)), ticks)
    panel.tick_params(axis="y", length=0)
    least, most = panel.get_xlim()
    if is_rate(metric) and (short := _NARROWEST_SCALE - (most - least)) > 0:  # or noise would look like a gap
        start = float(np.clip(least - short / 2, 0, 1 - _NARROWEST_SCALE))
        panel.set_xlim(start - 0.005, start + _NARROWEST_SCALE + 0.005)
    panel.set_xlabel(heading(plain_name(metric)))
    if is_rate(metric):
        panel.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    entitle(panel, f"{title}: {plain_name(metric)} by {attribute}")
    caption = f"{remark} Lines are 95% intervals, and brackets hold the patients that each value rests on."
    return [Figure(figure, caption.strip())]


def _dots(
    panel: Axes, rows: pd.DataFrame, down: str, bands: list[str], within: str, names: list[str]
) -> None:
    for index, name in enumerate(names):
        own = where(rows, **{within: name})
        y = own[down].map(bands.index).to_numpy(float) + 0.8 * ((index + 0.5) / len(names) - 0.5)
        panel.hlines(y, own["low"], own["high"], color=series(index)["color"], linewidth=1.2)
        panel.plot(own["estimate"], y, **series(index, linestyle="none"))
    stripes = [[(0, y), (1, y), (1, y + 1), (0, y + 1)] for y in np.arange(0, len(bands), 2) - 0.5]
    behind = PolyCollection(stripes, facecolor=BAND, transform=panel.get_yaxis_transform(), zorder=0)
    panel.add_collection(behind, autolim=False)
    panel.set(ylim=(len(bands) - 0.5, -0.5), yticks=[])
    panel.spines["left"].set_visible(False)
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    panel.grid(axis="x")


@styled()
def performance_against_gap(
    auroc: pd.DataFrame, gaps: pd.DataFrame, methods: Sequence[str], margin: float | None, caption: str
) -> list[Figure]:
    """A panel per attribute and a point per method. `auroc` has a row per method; `gaps` one metric."""
    points = gaps.merge(auroc, on="method", suffixes=("", "_auroc")).dropna(subset=["gap", "estimate"])
    attributes = list(points["attribute"].unique())
    if not attributes:
        return []
    columns = min(len(attributes), 3)
    figure, axes = panels(
        -(-len(attributes) // columns), columns, 2.9, methods, 0.75, 0.75, 5.5, dashes=False
    )
    for panel, attribute in zip(axes.flat, attributes, strict=False):
        _crosses(panel, where(points, attribute=attribute), methods)
        if margin is not None:
            panel.axvline(margin, color=MUTED, linestyle=":", linewidth=1)
        gap = f"{heading(metric_name(points['metric'].iloc[0]))} gap"
        panel.set(title=f"By {shorten(attribute)}", xlabel=f"{gap} (smaller is fairer)", ylabel="AUROC")
        panel.set_xlim(left=0)
    for panel in axes.flat[len(attributes) :]:
        panel.remove()
    return [Figure(figure, caption)]


def _crosses(panel: Axes, points: pd.DataFrame, methods: Sequence[str]) -> None:
    looks = [series(methods.index(method)) for method in points["method"]]
    faint = {
        "colors": [look["color"] for look in looks],
        "linewidth": 1,
        "alpha": np.clip(3 / len(looks), 0.35, 0.8),
    }
    panel.hlines(points["estimate"], points["low"], points["high"], **faint)
    panel.vlines(points["gap"], points["low_auroc"], points["high_auroc"], **faint)
    for point, look in zip(points.itertuples(), looks, strict=True):
        panel.plot(point.gap, point.estimate, **look, markersize=8, markeredgecolor="white", clip_on=False)
    panel.grid()
