"""Saliency as pictures: group means for the report, and single cases for a folder of their own."""

from collections.abc import Mapping

import matplotlib.figure
import numpy as np

from fairscale_ray.common.small_cells import FEWEST_PATIENTS, CountRule, enough
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import write_csv
from fairscale_ray.imaging.load import as_picture, has_colour_axis
from fairscale_ray.inference.explanation import GRAD_CAM, HISTOGRAM_EDGES, Case, Explanation
from fairscale_ray.report.section import Block, Figure, Section, Table
from fairscale_ray.report.style import WIDTH, panels, saved, series, shorten, styled

Panel = tuple[np.ndarray, np.ndarray | None]  # an image and the map over it


@styled()
def _grid(rows: Mapping[str, Mapping[str, Panel]]) -> matplotlib.figure.Figure:
    columns = list(dict.fromkeys(title for row in rows.values() for title in row))
    side = min(1.9, (WIDTH - 0.4) / len(columns))
    figure = matplotlib.figure.Figure(
        figsize=(0.4 + side * len(columns), 0.4 + side * len(rows)), layout="constrained"
    )
    axes = figure.subplots(
        len(rows), len(columns), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False}
    )
    for title, ax in zip(columns, axes[0], strict=True):
        ax.set_title(title, fontsize=8)
    for (name, row), line in zip(rows.items(), axes, strict=True):
        line[0].set_ylabel(shorten(name, 26))
        for title, (image, heat) in row.items():
            if has_colour_axis(image):
                image = as_picture(image).clip(0, 255) / 255
            elif image.ndim == 3:  # the middle axial slice, under the map summed over all slices
                image = as_picture(image)
                heat = None if heat is None else np.rot90(abs(heat).sum(2))
            ax = line[columns.index(title)]
            ax.imshow(image, "gray")
            if heat is not None:
                level = np.clip(abs(heat) / (np.quantile(abs(heat), 0.995) + 1e-30), 0, 1)
                ax.imshow(level, "inferno", vmin=0, vmax=1, alpha=0.25 + 0.65 * level.astype(float))
    return figure


@styled()
def _histograms(histograms: Mapping[str, np.ndarray]) -> matplotlib.figure.Figure:
    figure, axes = panels(legend=list(histograms), widest=6)
    middles = np.sqrt(HISTOGRAM_EDGES[1:] * HISTOGRAM_EDGES[:-1])
    for index, counts in enumerate(histograms.values()):
        axes[0, 0].plot(middles, counts / max(counts.sum(), 1), markevery=5, **series(index))
    axes[0, 0].set(
        xscale="log", xlabel="absolute integrated gradient × number of pixels", ylabel="share of pixels"
    )
    axes[0, 0].xaxis.set_major_formatter("{x:g}")
    return figure


def saliency_section(explanation: Explanation) -> Section:
    shown = explanation.summary[enough(explanation.summary["patients"])]
    blocks: list[Block] = [
        "Mean maps show where each network finds its evidence. A diagnosis network that looks where an attribute "
        f"network looks may be using that attribute. Groups of fewer than {FEWEST_PATIENTS} patients are not shown."
    ]
    if explanation.unreadable:
        unreadable = CountRule(rounded=False).patients(explanation.unreadable)
        blocks.append(f"{unreadable} of the drawn images could not be explained and are left out.")
    for model, kinds in explanation.summary.groupby("model", sort=False)["map"]:
        if GRAD_CAM not in set(kinds):
            blocks.append(f"There is no Grad-CAM for {model}: none of its layers is laid out like the image.")
    if shown.empty:
        return Section("Where the networks look", blocks)
    for kind, rows in shown.groupby("map", sort=False):
        grid: dict[str, dict[str, Panel]] = {}
        for model, group in zip(rows["model"], rows["group"], strict=True):
            panel = explanation.means[model, group, "image"], explanation.means[model, group, str(kind)]
            grid.setdefault(shorten(group, 22), {})[shorten(model, 22)] = panel
        blocks.append(
            Figure(_grid(grid), f"Mean {kind} by group, over the mean image. Brighter is stronger.")
        )
    blocks.append(
        Figure(
            _histograms(explanation.histograms), "How strong the integrated gradients are, over all pixels."
        )
    )
    if shown["inside_mask"].notna().any():
        table = shown.rename(
            columns={"inside_mask": "saliency inside the mask", "mask_area": "area of the mask"}
        )
        blocks.append(
            Table(table, "Shares of the whole image. Equal shares mean no preference for the mask.", keys=2)
        )
    return Section("Where the networks look", blocks)


def write_cases(cases: Mapping[int, Mapping[str, Case]], explanation: Explanation, folder: Location) -> None:
    """These pictures show individual patients, so they never enter a report."""
    files = [f"case-{number}.png" for number in range(1, len(cases) + 1)]
    folder.remove()
    for file, by_model in zip(files, cases.values(), strict=True):
        grid: dict[str, dict[str, Panel]] = {}
        for model, case in by_model.items():
            maps = {kind: (case.pixels, heat) for kind, heat in case.maps.items()}
            grid[f"{model} {case.score:.2f}"] = {"input": (case.pixels, None), **maps}
        (folder / file).write_bytes(saved(_grid(grid), "png"))
    write_csv(explanation.scores.loc[list(cases)].assign(picture=files), folder / "cases.csv")
