"""What the cohort shows before any training, as sections of a report."""

import numpy as np
import pandas as pd

from fairscale_ray.analysis.inspection import CLASSES, Inspection
from fairscale_ray.common.small_cells import CountRule, enough
from fairscale_ray.report import inspection_figures as figures
from fairscale_ray.report.section import Block, Callout, Cell, Details, Figure, Points, Section, Table
from fairscale_ray.report.wording import fixed, listed, plural

MOST_PLOTTED_GROUPS = 8
MOST_PICTURED_CLASSES = 40
_CELL = ["label", "attribute", "group"]


def inspection_sections(found: Inspection) -> list[Section]:
    """They follow `cohort_section`, and like it show no individual."""
    return [
        Section("Labels by group", _labels(found)),
        Section("Do labels depend on the groups?", _dependence(found)),
        Section("The images", _images(found)),
    ]


def cautions(found: Inspection) -> list[str]:
    """What to know before spending the compute."""
    labels = found.small_groups.groupby(["problem", "attribute", "group"], sort=False)["label"].agg(tuple)
    alike = labels.reset_index().groupby(["problem", "attribute", "label"], sort=False)["group"]
    sentences = [
        f"{listed(names, 4)}, for {attribute} {listed(groups, 6)}: {problem}."
        for (problem, attribute, names), groups in alike
    ]
    tests, settings = found.dependence["permutation_p"].count(), found.settings
    if tests / (settings.shuffles + 1) > settings.level:
        sentences.append(
            f"{settings.shuffles:,} shuffles are too few for {plural(tests, 'test')} to reach the level "
            f"{settings.level:g}. Raise inspect.shuffles to {int(tests / settings.level):,} or more."
        )
    return sentences


def cautions_section(found: Inspection) -> Section:
    if sentences := cautions(found):
        return Section("Before training", [Points("Too small for a verdict", sentences)])
    return Section(
        "Before training",
        [Callout("Large enough", "Every group has enough test patients to be judged.", "good")],
    )


def _shown(counts: pd.DataFrame) -> pd.Series:
    """A share gives away both of its counts, so both must be large."""
    return enough(counts[CLASSES].min(axis=1))


def _labels(found: Inspection) -> list[Block]:
    blocks: list[Block] = []
    rule = CountRule.among(found.prevalence[CLASSES])
    counts = found.prevalence[found.prevalence["attribute"] != "all"]
    # From the counts as they are shown, since an exact share would undo their rounding.
    positives, images = (
        rule.value(counts[name], counts["positive_patients"]) for name in ("positives", "images")
    )
    counts = counts.assign(prevalence=positives / images)
    for attribute, rows in counts.groupby("attribute", sort=False):
        caption = f"Positive images by {attribute}, and their share. {rule.caption}".strip()
        blocks.append(Table(_counts(rows[rows["split"] == "all"], rule), caption))
        plotted = rows[(rows["split"] != "all") & _shown(rows)]
        if 0 < plotted["group"].nunique() <= MOST_PLOTTED_GROUPS:
            caption = f"Prevalence by {attribute} in each split. Small cells are left out."
            blocks.append(Figure(figures.prevalence_figure(plotted), caption))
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
        for row, shown in zip(counts.itertuples(), _shown(counts), strict=True)
    ]
    wide = counts.assign(cell=cells).pivot(index="label", columns="group", values="cell")
    return wide.loc[counts["label"].unique(), counts["group"].unique()].reset_index(
        names="Label", allow_duplicates=True
    )


def _bias(found: Inspection) -> Table:
    trained = found.prevalence[found.prevalence["split"] == "train"]
    # The weights give each group's counts, and so by subtraction those of a small one.
    complete = _shown(trained).groupby([trained["label"], trained["attribute"]]).transform("all")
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
    tied = tests[(tests.filter(like="_adjusted") <= level).any(axis=1)]
    tested = found.prevalence.query("split == 'test' and attribute == 'all'")
    auroc = tests["auroc"].where(tests["label"].isin(tested["label"][_shown(tested)]))
    if len(tied):
        pairs = listed([f"{row.label} on {row.attribute}" for row in tied.itertuples()], 8)
        finding = Callout(
            "Dependent", f"{pairs}. A network that can see the group can use it as a shortcut.", "bad"
        )
    else:
        finding = Callout(
            "Not shown", f"No label depends on a group at level {level:g}. A small cohort can hide it."
        )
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
    return [finding, Table(table, caption, keys=2)]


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
