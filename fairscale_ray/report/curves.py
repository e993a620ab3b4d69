"""ROC and calibration curves by group. Points are rounded, and drawn only where the tables show their figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from fairscale_ray.auditing.bootstrap import BINS
from fairscale_ray.auditing.disclosure import FINEST
from fairscale_ray.auditing.measure import Scored, are_probabilities
from fairscale_ray.auditing.metrics import MISSING
from fairscale_ray.auditing.population import Grouping
from fairscale_ray.auditing.result import Audit
from fairscale_ray.common.small_cells import enough
from fairscale_ray.report.section import Figure
from fairscale_ray.report.style import COLOURS, RULE, panels, series, shorten, styled
from fairscale_ray.report.summaries import levels, where

_ROC_POINTS = 150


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

    def enough(self, which: np.ndarray) -> bool:
        patients = self.patient[which]
        return any(enough(len(np.unique(part))) for part in (patients[:200], patients))


@styled()
def curves(audit: Audit, grouping: Grouping, wanted: Sequence[Panel]) -> list[Figure]:
    """Few panels share one figure. Many make a figure of ROC curves and one of calibration."""
    by_size = [
        group for group in np.argsort(-np.bincount(grouping.group)) if grouping.names[group] != MISSING
    ]
    groups = sorted(by_size[: len(COLOURS)])
    rows = [_by_group(audit, grouping, groups, panel) for panel in wanted]
    roc = [(_roc, panel.title, each) for panel, each in zip(wanted, rows, strict=True)]
    calibration = [
        (_calibration, panel.title, each)
        for panel, each in zip(wanted, rows, strict=True)
        if are_probabilities(panel.model.scores[:, panel.label])
    ]
    by = f"by {grouping.attribute}" + (
        f" ({len(groups)} largest groups)" if len(groups) < len(by_size) else ""
    )
    about_roc = f"ROC curves {by}. Markers show where the threshold puts each group."
    about_calibration = (
        f"Calibration {by}. Above the diagonal, scores understate risk." if calibration else ""
    )
    parts = [(roc, about_roc), (calibration, about_calibration)]
    if len(wanted) <= 2:
        parts = [(roc + calibration, f"{about_roc} {about_calibration}")]
    figures = []
    for drawings, caption in parts:
        if not drawings:
            continue
        columns = min(len(drawings), 4 if len(drawings) <= 8 else 5)
        side = min(2.8, 9.4 / columns - 0.6)
        names = [grouping.names[group] for group in groups]
        figure, axes = panels(-(-len(drawings) // columns), columns, side, names, widest=side)
        for panel, (draw, title, each) in zip(axes.flat, drawings, strict=False):
            panel.plot([0, 1], [0, 1], color=RULE, linewidth=1)
            panel.set(
                title=shorten(title, int(side * 17)),
                xlim=(0, 1),
                ylim=(0, 1),
                xticks=[0, 0.5, 1],
                yticks=[0, 0.5, 1],
            )
            for index, group_rows in enumerate(each):
                draw(panel, group_rows, index)
        for panel in axes.flat[len(drawings) :]:
            panel.remove()
        if any(len(panel.lines) > 1 for panel in figure.axes):
            figures.append(Figure(figure, caption))
    return figures


def _by_group(audit: Audit, grouping: Grouping, groups: list[int], panel: Panel) -> list[_Rows]:
    population = audit.population
    cells = where(levels(audit), method=panel.model.method, attribute=grouping.attribute)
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


def _roc(panel: Axes, rows: _Rows, index: int) -> None:
    panel.set(xlabel="FPR", ylabel="TPR")
    if max(rows.steps[metric] for metric in ("auroc", "tpr", "fpr")) > FINEST:
        return
    ends = np.flatnonzero(np.diff(rows.score, append=-np.inf))
    ends = ends[np.linspace(0, len(ends) - 1, min(len(ends), _ROC_POINTS)).round().astype(int)]
    classes = (~rows.positive, rows.positive)
    panel.plot(
        *(np.append(0, each.cumsum()[ends] / each.sum()).round(2) for each in classes),
        **series(index, marker=""),
    )
    if not np.isnan(rows.threshold).any():
        point = ((rows.score >= rows.threshold)[each].mean().round(2) for each in classes)
        panel.plot(*point, **series(index), markersize=7, markeredgecolor="white", clip_on=False, zorder=3)


def _calibration(panel: Axes, rows: _Rows, index: int) -> None:
    panel.set(xlabel="Mean score", ylabel="Share positive")
    if rows.steps["calibration_in_the_large"] > FINEST:
        return
    count = int(np.clip(len(rows.score) // 40, 1, BINS))
    bins = np.searchsorted(np.quantile(rows.score, np.arange(1, count) / count), rows.score)
    shown = [which for which in (bins == each for each in range(count)) if rows.enough(which)]
    if shown:
        x, y = ([values[which].mean().round(2) for which in shown] for values in (rows.score, rows.positive))
        panel.plot(x, y, **series(index), markersize=3.5, linewidth=1.1, clip_on=False)
