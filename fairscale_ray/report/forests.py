"""Estimates with their intervals: forest plots, and performance against gap."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fairscale_ray.report.section import Figure
from fairscale_ray.report.style import BAND, CHARACTER, MUTED, panels, series, shorten, styled
from fairscale_ray.report.summaries import where
from fairscale_ray.report.wording import heading, metric_name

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
        for index, name in enumerate(names):
            own = where(rows, metric=metric, **{within: name})
            y = own[down].map(bands.index).to_numpy(float) + 0.8 * ((index + 0.5) / len(names) - 0.5)
            panel.hlines(y, own["low"], own["high"], color=series(index)["color"], linewidth=1.2)
            panel.plot(own["estimate"], y, **series(index, linestyle="none"))
        for band in range(0, len(bands), 2):
            panel.axhspan(band - 0.5, band + 0.5, color=BAND, linewidth=0, zorder=0)
        panel.set(title=metric_name(metric), xlabel=_HINTS[metric], ylim=(len(bands) - 0.5, -0.5), yticks=[])
        panel.spines["left"].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        panel.grid(axis="x")
    axes[0, 0].set_yticks(range(len(bands)), ticks)
    axes[0, 0].tick_params(axis="y", length=0)
    return [Figure(figure, caption)]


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
