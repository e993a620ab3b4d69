"""The figures of `inspect`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fairscale_ray.analysis.class_images import ClassImages
from fairscale_ray.analysis.gallery import Gallery
from fairscale_ray.report.style import CHARACTER, MUTED, WIDTH, panels, series, shorten, styled

LINE = 0.26  # inches per label
TILE = 1.15  # inches per picture


def _label_panels(labels: Sequence[str], columns: int, legend: Sequence[str]) -> tuple[Figure, np.ndarray]:
    names = [shorten(label) for label in labels]
    left, height = 0.3 + CHARACTER * max(map(len, names)), 0.3 + LINE * len(names)
    figure, axes = panels(1, columns, height, legend, left, between=0.3, dashes=False)
    for panel in axes[0]:
        panel.set_yticks(range(len(names)), names if panel is axes[0, 0] else [""] * len(names))
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.grid(axis="y")
    return figure, axes[0]


@styled()
def prevalence_figure(counts: pd.DataFrame) -> Figure:
    """One attribute's rows of the prevalence table: a panel per split."""
    labels, groups, splits = (list(counts[name].unique()) for name in ("label", "group", "split"))
    figure, axes = _label_panels(labels, len(splits), groups)
    for panel, split in zip(axes, splits, strict=True):
        for group, rows in counts[counts["split"] == split].groupby("group", sort=False):
            style = series(groups.index(group)) | {"linestyle": "none"}
            panel.plot(100 * rows["prevalence"], rows["label"].map(labels.index), **style, clip_on=False)
        panel.set(title=split, xlabel="Positive images, %", xlim=(0, 105 * counts["prevalence"].max() + 1))
    return figure


@styled()
def age_figure(ages: pd.DataFrame) -> Figure:
    labels = list(ages["label"].unique())
    figure, (panel,) = _label_panels(labels, 1, ["positive", "negative"])
    for index, value in enumerate((1, 0)):
        rows, style = ages[ages["value"] == value], series(index) | {"linestyle": "none"}
        height = pd.Index(labels).get_indexer(rows["label"]) + 0.34 * index - 0.17
        panel.hlines(height, rows["p10"], rows["p90"], style["color"], linewidth=0.7)
        panel.hlines(height, rows["p25"], rows["p75"], style["color"], linewidth=2.2)
        panel.plot(rows["median"], height, **style)
    panel.set_xlabel("Age in years")
    return figure


def _tiles(rows: int, columns: int, left: float, tile: float) -> tuple[Figure, np.ndarray]:
    title = 0.24
    width, height = left + columns * tile, rows * (tile + title)
    figure = Figure(figsize=(width, height))
    margins = {"left": left / width, "right": 1, "top": 1 - title / height, "bottom": 0}
    axes = figure.subplots(
        rows, columns, squeeze=False, gridspec_kw=margins | {"wspace": 0.04, "hspace": title / tile}
    )
    for panel in axes.flat:
        panel.set_axis_off()
    return figure, axes


@styled()
def class_figure(classes: Sequence[ClassImages]) -> Figure:
    eigen_columns = max(len(each.eigen_images) for each in classes)
    figure, axes = _tiles(len(classes), 3 + eigen_columns, left=1.5, tile=TILE)
    for row, each in zip(axes, classes, strict=True):
        name = f"{shorten(each.name, 22)}\n{each.patients} patients"
        row[0].text(-0.06, 0.5, name, ha="right", va="center", transform=row[0].transAxes)
        tiles = [(row[0], "mean", each.mean), (row[1], "deviation", each.deviation)]
        for panel, title, pixels in tiles:
            panel.imshow(pixels, cmap="gray", vmin=0)
            panel.set_title(title, weight="normal", color=MUTED, pad=3)
        tiles = [
            (panel, f"eigen, {share:.0%}", pixels)
            for panel, share, pixels in zip(row[3:], each.explained, each.eigen_images, strict=False)
        ]
        if each.difference is not None:
            tiles.append((row[2], f"difference, ±{np.abs(each.difference).max():.0f}", each.difference))
        for panel, title, pixels in tiles:
            reach = max(np.abs(pixels).max(), 1e-9)
            panel.imshow(pixels, cmap="RdBu_r", vmin=-reach, vmax=reach)
            panel.set_title(title, weight="normal", color=MUTED, pad=3)
    return figure


@styled()
def gallery_figure(gallery: Gallery) -> Figure:
    figure, axes = _tiles(-(-len(gallery) // 5), 5, left=0, tile=WIDTH / 5.5)
    for panel, (name, pixels) in zip(axes.flat, gallery.items(), strict=False):
        panel.imshow(pixels, cmap="gray", vmin=0, vmax=255)
        panel.set_title(name, pad=3)
    return figure
