"""The report's sections on trade-off curves, and on how far each repair went."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from fairscale_ray.analysis.tradeoff import CALIBRATION_GAP, other_rate
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report import summaries
from fairscale_ray.report.section import Block, Callout, Cell, Details, Figure, Section, Table
from fairscale_ray.report.style import MUTED, panels, series, shorten, styled
from fairscale_ray.report.summaries import gap_name, where
from fairscale_ray.report.wording import about, fixed, heading, interval, listed

SPLITS = ["validation", "test"]
_WITH_FOLDS = "Each is tested in another fold, so choose with `search`, which picks within each fold."


def tradeoff_section(table: pd.DataFrame, audit: Audit, folded: bool) -> Section:
    primary, blocks = audit.settings.primary, list[Block]()
    titles = {
        f"{metric}_gap": heading(gap_name(metric)) for metric in (primary.metric, other_rate(primary.metric))
    }
    titles |= {"auroc": "AUROC", f"{CALIBRATION_GAP}_gap": "Calibration gap", "ece": "ECE"}
    for (method, setting), rows in table.groupby(["method", "setting"], sort=False) if len(table) else ():
        caption = (
            f"{method} along {setting}, for {primary.label} by {primary.attribute}, with 95% intervals. The "
            "calibration gap is how far the groups differ in mean score less prevalence. Thresholds and repairs "
            "are fitted on validation patients, which can flatter their curve. "
        )
        caption += _WITH_FOLDS if folded else "Choose on it, and report the test's."
        measured = set(rows["measure"][rows["estimate"].notna()])
        if f"{primary.metric}_gap" in measured:
            blocks.append(_figure(rows, titles, audit.settings.margin, caption))
        elif measured:
            blocks.append(f"{method} has no curve, since too few patients leave its primary gap undefined.")
        if measured:
            blocks.append(Details(f"Table of {method} along {setting}", [Table(_wide(rows, titles), keys=2)]))
    return Section("The trade-off", blocks)


@styled()
def _figure(rows: pd.DataFrame, titles: dict[str, str], margin: float | None, caption: str) -> Figure:
    figure, axes = panels(2, 3, 2.1, SPLITS, between=0.7)
    (against, *along), gap = axes.flat, next(iter(titles))
    for index, split in enumerate(SPLITS):
        by_measure = {name: where(rows, split=split, measure=name).set_index("value") for name in titles}
        _against(against, by_measure[gap], by_measure["auroc"], index)
        for panel, (name, points) in zip(along, by_measure.items(), strict=False):
            panel.fill_between(
                points.index,
                points["low"],
                points["high"],
                color=series(index)["color"],
                alpha=0.13,
                linewidth=0,
            )
            panel.plot(points.index, points["estimate"], **series(index))
            panel.set(title=titles[name], xlabel=shorten(rows["setting"].iloc[0]))
    for panel, name in zip(along, titles, strict=False):
        panel.grid()
        if name != "auroc":
            panel.set_ylim(bottom=0)
    against.set(title="AUROC against the gap", xlabel=f"{titles[gap]} (smaller is fairer)")
    against.set_xlim(left=0)
    against.grid()
    if margin is not None:
        against.axvline(margin, color=MUTED, linestyle=":", linewidth=1)
        along[0].axhline(margin, color=MUTED, linestyle=":", linewidth=1)
        caption += " The dotted line is the margin."
    return Figure(figure, caption)


def _against(panel: Axes, gap: pd.DataFrame, auroc: pd.DataFrame, index: int) -> None:
    points = gap.join(auroc.add_suffix("_auroc")).dropna(subset=["estimate", "estimate_auroc"])
    faint = {"color": series(index)["color"], "linewidth": 0.8, "alpha": 0.3}
    panel.hlines(points["estimate_auroc"], points["low"], points["high"], **faint)
    panel.vlines(points["estimate"], points["low_auroc"], points["high_auroc"], **faint)
    panel.plot(points["estimate"], points["estimate_auroc"], **series(index))
    for value, point in points.iloc[[0, -1] if len(points) else []].iterrows():
        place = (point["estimate"], point["estimate_auroc"])
        panel.annotate(f"{value:g}", place, (3, 4), textcoords="offset points", color=series(index)["color"])


def _cell(row: Any) -> Cell:
    digits = 2 if row.step else 3
    return Cell(about(row.step) + fixed(row.estimate, digits), interval(row.low, row.high, digits))


def _wide(rows: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    cells = {(row.split, row.value, row.measure): _cell(row) for row in rows.itertuples()}
    lines = [
        [split, f"{value:g}", *(cells.get((split, value, name)) for name in titles)]
        for split in SPLITS
        for value in rows["value"].unique()
    ]
    return pd.DataFrame(lines, columns=["Split", rows["setting"].iloc[0], *titles.values()])


def repairs_section(repairs: pd.DataFrame, audit: Audit) -> Section:
    title, keys = "How far each repair went", ["method", "label", "attribute"]
    if repairs.empty:
        return Section(title, [])
    by_cell = repairs.assign(reason=repairs["reason"].replace("", None)).groupby(keys, sort=False)
    # As the repair found it, or as the test patients' AUROCs show it.
    tested = where(summaries.gaps(audit), metric="auroc", beyond_noise=True).set_index(keys).index
    differ = by_cell["ranking_differs"].mean() > 0.5
    differ |= differ.index.isin(tested)
    columns = {
        "applied": by_cell["applied"].mean().map("{:.0%}".format),
        "why not more": by_cell["reason"].agg(lambda reasons: next(iter(reasons.mode()), None)),
        "groups differ in ranking": differ,
    }
    caption = (
        "The share of the full shift that was applied, as a mean over seeds and folds, and the commonest reason for "
        "less. Each model decided that without the patients whom it was tested on."
    )
    table = Table(pd.DataFrame(columns).reset_index().rename(columns=heading), caption, keys=2)
    names = dict.fromkeys(f"{label} by {attribute}" for _, label, attribute in differ.index[differ])
    return Section(title, [*([_about_ranking(names)] if names else []), table])


def _about_ranking(names: Iterable[str]) -> Callout:
    text = (
        f"For {listed(names, 8)}, the model tells ill from well better in some groups than in others. No shift of a "
        "group's scores can then close both the TPR and the FPR gap. That takes better features, or more data."
    )
    return Callout("Groups differ in ranking", text, "unsure")
