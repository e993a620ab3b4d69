"""What the cohort shows before any training, as sections of a report."""

import numpy as np
import pandas as pd

from fairscale_ray.analysis.inspection import CLASSES, Inspection
from fairscale_ray.common.small_cells import CountRule, enough
from fairscale_ray.report import inspection_figures as figures
from fairscale_ray.report.before_training import dependence_callout, is_shown, shown_prevalence
from fairscale_ray.report.section import Block, Cell, Details, Figure, Section, Table
from fairscale_ray.report.style import legends
from fairscale_ray.report.wording import fixed

MOST_PICTURED_CLASSES = 40
_CELL = ["label", "attribute", "group"]


def inspection_sections(found: Inspection) -> list[Section]:
    """They follow `cohort_section`, and like it show no individual."""
    return [
        Section("Labels by group", _labels(found)),
        Section("Do labels depend on the groups?", _dependence(found)),
        Section("The images", _images(found)),
    ]


def _labels(found: Inspection) -> list[Block]:
    blocks: list[Block] = []
    rule = CountRule.among(found.prevalence[CLASSES])
    counts = shown_prevalence(found)
    for attribute, rows in counts.groupby("attribute", sort=False):
        caption = f"Positive images by {attribute}, and their share. {rule.caption}".strip()
        blocks.append(Table(_counts(rows[rows["split"] == "all"], rule), caption))
        plotted = rows[(rows["split"] != "all") & is_shown(rows)]
        for groups in legends(plotted["group"].unique()):
            caption = f"Prevalence by {attribute} in each split. Small cells are left out."
            blocks.append(Figure(figures.prevalence_figure(plotted[plotted["group"].isin(groups)]), caption))
    if len(ages := found.age_by_label[enough(found.age_by_label["patients"])]):
        blocks.append(
            Figure(figures.age_figure(ages), "Age by label: the median, the middle half and the middle 80%.")
        )
    if len(found.label_bias):
        blocks.append(Details("Parity difference, disparate impact and loss weights", [_bias(found)]))
    return blocks


def _counts(counts: pd.DataFrame, rule: CountRule) -> pd.DataFrame:
    cells = [
        Cell(rule.images(row.positives, row.positive_patients), f"{row.prevalence:.1%}" * shown)
        for row, shown in zip(counts.itertuples(), is_shown(counts), strict=True)
    ]
    wide = counts.assign(cell=cells).pivot(index="label", columns="group", values="cell")
    return wide.loc[counts["label"].unique(), counts["group"].unique()].reset_index(
        names="Label", allow_duplicates=True
    )


def _bias(found: Inspection) -> Table:
    trained = found.prevalence[found.prevalence["split"] == "train"]
    # The weights give each group's counts, and so by subtraction those of a small one.
    complete = is_shown(trained).groupby([trained["label"], trained["attribute"]]).transform("all")
    table = found.label_bias.merge(trained[complete][_CELL])
    titles = {
        **{name: name.capitalize() for name in _CELL},
        "parity_difference": "Parity difference",
        "disparate_impact": "Disparate impact",
        "ft_positive": "FT, positive",
        "ft_negative": "FT, negative",
        "gs_positive": "GS, positive",
        "gs_negative": "GS, negative",
    }
    caption = (
        "On the training split. Parity difference is a group's prevalence minus the largest group's, and "
        "disparate impact their ratio. FT weights (reweigh) take them to 0 and 1; GS weights (class-weight) "
        "ignore groups. An attribute with a small cell is left out."
    )
    return Table(table[list(titles)].rename(columns=titles), caption, keys=3)


def _p(value: float, level: float) -> Cell:
    text = "–" if np.isnan(value) else "<1e-99" if value < 1e-99 else f"{value:.2g}"
    return Cell(text, mark="dependent", tone="bad") if value <= level else Cell(text)


def _dependence(found: Inspection) -> list[Block]:
    tests, level = found.dependence, found.settings.level
    tested = found.prevalence.query("split == 'test' and attribute == 'all'")
    auroc = tests["auroc"].where(tests["label"].isin(tested["label"][is_shown(tested)]))
    table = pd.DataFrame(
        {
            "Attribute": tests["attribute"],
            "Label": tests["label"],
            "χ², all images": tests["chi_square"],
            "χ² p, all splits": [_p(value, level) for value in tests["chi_square_p_adjusted"]],
            "χ² p, training": [_p(value, level) for value in tests["training_p_adjusted"]],
            "Test AUROC from the group": [fixed(value, 3) for value in auroc],
            "Permutation p": [_p(value, level) for value in tests["permutation_p_adjusted"]],
        }
    )
    caption = (
        "Logistic regression from the group to the label is fitted on training rows and scored on test "
        f"rows, then compared with {found.settings.shuffles:,} shuffles of the test patients. χ² allows for "
        "patients with several images. Each column of p-values is Holm-corrected; a dash means too few patients."
    )
    return [dependence_callout(found), Table(table, caption, keys=2)]


def _images(found: Inspection) -> list[Block]:
    blocks: list[Block] = []
    slice_note = " Volumes are shown by their middle axial slice." if found.preprocessing.volumetric else ""
    if classes := found.class_images[:MOST_PICTURED_CLASSES]:
        caption = (
            "Training images, one per patient. The difference is from the images outside the class, in grey "
            "levels; red is brighter. Eigen-images are the leading principal components, with their share of "
            "the variance."
        )
        if len(classes) < len(found.class_images):
            caption += f" Only the first {len(classes)} classes are shown."
        blocks.append(Figure(figures.class_figure(classes), caption + slice_note))
    caption = "Each preprocessing and distortion, on a drawn image." + slice_note
    return [*blocks, Figure(figures.gallery_figure(found.gallery), caption)]
