"""ROC and calibration curves by group. Points are rounded, and drawn only where the tables show their figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D

from fairscale_ray.auditing.bootstrap import BINS
from fairscale_ray.auditing.disclosure import FINEST
from fairscale_ray.auditing.measure import Scored, are_probabilities
from fairscale_ray.auditing.metrics import MISSING
from fairscale_ray.auditing.population import Grouping
from fairscale_ray.auditing.result import Audit
from fairscale_ray.common.side_by_side import side_by_side
from fairscale_ray.common.small_cells import enough
from fairscale_ray.report.section import Figure
from fairscale_ray.report.style import MUTED, RULE, legends, panels, series, shorten, styled
from fairscale_ray.report.summaries import levels, where

_ROC_POINTS = 150
_MOST_WITH_AXES, _TILES_A_ROW = 4, 5
Plot = Callable[..., object]


@dataclass(frozen=True)
class Panel:
    title: str
    model: Scored
    label: int


@dataclass(frozen=True)
class _Rows:
    """One group's scored rows, by falling score."""

    positive: np.ndarray
    score: np.ndarray
    threshold: np.ndarray
    patient: np.ndarray
    steps: dict[str, float]
    """Of its metrics, as they are shared."""

    def enough(self, which: slice) -> bool:
        patients = self.patient[which]
        return any(enough(len(np.unique(part))) for part in (patients[:200], patients))


def curves(audit: Audit, grouping: Grouping, wanted: Sequence[Panel]) -> list[Figure]:
    parts = legends([name for name in grouping.names if name != MISSING])
    return [figure for names in parts for figure in _curves(audit, grouping, names, wanted)]


@styled()
def _curves(audit: Audit, grouping: Grouping, names: Sequence[str], wanted: Sequence[Panel]) -> list[Figure]:
    """Few panels share one figure. Many make a figure of ROC curves and one of calibration."""
    groups, cells = list(map(grouping.names.index, names)), where(levels(audit), attribute=grouping.attribute)
    rows = side_by_side(partial(_by_group, audit, cells, grouping, groups), wanted)
    roc = [(_roc, panel.title, each) for panel, each in zip(wanted, rows, strict=True)]
    calibration = [
        (_calibration, panel.title, each)
        for panel, each in zip(wanted, rows, strict=True)
        if are_probabilities(panel.model.scores[:, panel.label])
    ]
    about_roc = f"ROC curves by {grouping.attribute}. Markers show where the threshold puts each group."
    about_calibration = (
        f"Calibration by {grouping.attribute}. Above the diagonal, scores understate risk."
        if calibration
        else ""
    )
    parts = [(roc, about_roc), (calibration, about_calibration)]
    if len(wanted) <= 2:
        parts = [(roc + calibration, f"{about_roc} {about_calibration}")]
    figures = []
    for drawings, caption in parts:
        if not drawings:
            continue
        is_few = len(drawings) <= _MOST_WITH_AXES
        titles = [title for _, title, _ in drawings]
        figure, plots = _with_axes(drawings, names) if is_few else _tiled(titles, names)
        for plot, (draw, _, each) in zip(plots, drawings, strict=True):
            plot([0, 1], [0, 1], color=RULE, linewidth=1)
            for index, group_rows in enumerate(each):
                draw(plot, group_rows, index)
        if not is_few:
            caption += " Each runs from 0 to 1, with {} across and {} up.".format(*_AXES[drawings[0][0]])
        if sum(len(panel.lines) for panel in figure.axes) > len(drawings):
            figures.append(Figure(figure, caption))
    return figures


def _with_axes(
    drawings: Sequence[tuple[Any, str, Any]], names: Sequence[str]
) -> tuple[matplotlib.figure.Figure, list[Plot]]:
    side = min(2.8, 9.4 / len(drawings) - 0.6)
    figure, axes = panels(1, len(drawings), side, names, widest=side)
    for panel, (draw, title, _) in zip(axes.flat, drawings, strict=True):
        across, up = _AXES[draw]
        panel.set(title=shorten(title, int(side * 17)), xlabel=across, ylabel=up, xlim=(0, 1), ylim=(0, 1))
        panel.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return figure, [panel.plot for panel in axes.flat]


def _tiled(titles: list[str], names: Sequence[str]) -> tuple[matplotlib.figure.Figure, list[Plot]]:
    """Squares on one blank set of axes, which is drawn five times sooner than a set for each."""
    rows = -(-len(titles) // _TILES_A_ROW)
    figure, axes = panels(1, 1, rows * 1.95, names, left=0.2)
    panel = axes[0, 0]
    plots: list[Plot] = []
    panel.set(xlim=(-0.02, _TILES_A_ROW * 1.15), ylim=(1.23 - rows * 1.25, 1.23))
    panel.set_axis_off()
    for at, title in enumerate(titles):
        row, column = divmod(at, _TILES_A_ROW)
        square = Affine2D().translate(column * 1.15, -row * 1.25) + panel.transData
        panel.add_artist(Rectangle((0, 0), 1, 1, fill=False, color=MUTED, linewidth=0.6, transform=square))
        panel.text(0, 1.05, shorten(title, 22), transform=square, fontweight="bold")
        plots.append(partial(panel.plot, transform=square, scalex=False, scaley=False))
    return figure, plots


def _by_group(
    audit: Audit, cells: pd.DataFrame, grouping: Grouping, groups: list[int], panel: Panel
) -> list[_Rows]:
    population = audit.population
    cells = where(cells, method=panel.model.method)
    steps = (
        where(cells, label=population.labels[panel.label]).set_index(["group", "metric"])["step"].to_dict()
    )
    truth, (score, threshold) = population.truth[:, panel.label], panel.model.column(panel.label)
    order = np.argsort(-score)
    order = order[~np.isnan(truth + score)[order]]
    each = []
    for group in groups:
        rows = order[grouping.group[order] == group]
        own = {metric: step for (name, metric), step in steps.items() if name == grouping.names[group]}
        each.append(_Rows(truth[rows] == 1, score[rows], threshold[rows], population.patient[rows], own))
    return each


def _roc(plot: Plot, rows: _Rows, index: int) -> None:
    if max(rows.steps[metric] for metric in ("auroc", "tpr", "fpr")) > FINEST:
        return
    ends = np.flatnonzero(np.diff(rows.score, append=-np.inf))
    ends = ends[np.linspace(0, len(ends) - 1, min(len(ends), _ROC_POINTS)).round().astype(int)]
    classes = (~rows.positive, rows.positive)
    plot(
        *(np.append(0, each.cumsum()[ends] / each.sum()).round(2) for each in classes),
        **series(index, marker=""),
    )
    if not np.isnan(rows.threshold).any():
        point = ((rows.score >= rows.threshold)[each].mean().round(2) for each in classes)
        plot(*point, **series(index), markersize=7, markeredgecolor="white", clip_on=False, zorder=3)


def _calibration(plot: Plot, rows: _Rows, index: int) -> None:
    if rows.steps["calibration_in_the_large"] > FINEST:
        return
    count = int(np.clip(len(rows.score) // 40, 1, BINS))
    edges = rows.score[len(rows.score) * np.arange(1, count) // count]
    starts = [0, *np.searchsorted(-rows.score, -edges), len(rows.score)]  # tied scores stay in one bin
    shown = [which for which in map(slice, starts, starts[1:]) if rows.enough(which)]
    if shown:
        x, y = ([values[which].mean().round(2) for which in shown] for values in (rows.score, rows.positive))
        plot(x, y, **series(index), markersize=3.5, linewidth=1.1, clip_on=False)


_AXES = {_roc: ("FPR", "TPR"), _calibration: ("Mean score", "Share positive")}
