"""Who is in each split, and who was excluded on the way."""

import pandas as pd

from fairscale_ray.cohort import manifest
from fairscale_ray.cohort.manifest import LISTED, THINNED, Cohort
from fairscale_ray.common.small_cells import CountRule
from fairscale_ray.report.section import Block, Cell, Details, Section, Table
from fairscale_ray.report.wording import heading

KEPT = "in the cohort"


def cohort_section(cohort: Cohort, title: str = "Cohort") -> Section:
    counts, folds = manifest.by_split(cohort), len(cohort.splits.columns)
    flow = pd.concat([cohort.flow, manifest.count(cohort.rows, cohort.attributes, KEPT)], ignore_index=True)
    rule = CountRule.among(counts["patients"], flow["patients"])
    caption = f"Images, with their patients below. {rule.caption}".strip()
    if (counts["split"] == THINNED).any():
        caption += " Thinned images were set aside on purpose, by data.thin."
    groups = pd.MultiIndex.from_frame(
        cohort.flow.loc[cohort.flow["reason"] == LISTED, ["attribute", "group"]]
    )
    first, *others = (
        Table(
            _wide(fold, groups, rule),
            f"Fold {number + 1} of {folds}. {caption}" if folds > 1 else caption,
            keys=2,
        )
        for number, fold in counts.groupby("fold")
    )
    blocks: list[Block] = [first, *([Details("The other folds", others)] if others else [])]
    if flow["reason"].nunique() == 2:
        return Section(title, [*blocks, "No image was excluded."])
    blocks.append(
        Table(_flow(flow, "all", rule), "Every exclusion, in the order applied, and the patients it touched.")
    )
    by_group = [
        Table(_flow(flow, attribute, rule), f"Exclusions by {attribute}.") for attribute in cohort.attributes
    ]
    return Section(title, [*blocks, Details("Exclusions by group", by_group)])


def _cell(rule: CountRule, images: int = 0, patients: int = 0) -> Cell:
    return Cell(rule.images(images, patients), rule.patients(patients)) if images else Cell("0")


def _wide(counts: pd.DataFrame, groups: pd.MultiIndex, rule: CountRule) -> pd.DataFrame:
    cells: dict[tuple[str, str], dict[str, Cell]] = {}
    for row in counts.itertuples():
        cells.setdefault((row.attribute, row.group), {})[row.split] = _cell(rule, row.images, row.patients)
    splits = counts["split"].unique()
    rows = [
        [*key, *(cells[key].get(split, _cell(rule)) for split in splits)] for key in groups if key in cells
    ]
    return pd.DataFrame(rows, columns=["Attribute", "Group", *map(heading, splits)])


def _flow(flow: pd.DataFrame, attribute: str, rule: CountRule) -> pd.DataFrame:
    steps = (
        flow[flow["attribute"] == attribute]
        .groupby(["reason", "group"], sort=False)[["images", "patients"]]
        .sum()
    )
    reasons, groups = (steps.index.unique(level) for level in (0, 1))
    rows = [
        [
            heading(reason) if reason in (LISTED, KEPT) else f"Excluded: {reason}",
            *(
                _cell(rule, *steps.loc[reason, group]) if (reason, group) in steps.index else _cell(rule)
                for group in groups
            ),
        ]
        for reason in reasons
    ]
    return pd.DataFrame(rows, columns=["Step", *(["Images"] if attribute == "all" else groups)])
