"""The report's section on the selected arm and on searches."""

from collections.abc import Sequence

import pandas as pd

from fairscale_ray.report.section import Block, Callout, Section, Table
from fairscale_ray.report.wording import listed
from fairscale_ray.study.schema import Study

RULES = {
    "auroc": "the highest AUROC",
    "worst-group-auroc": "the highest AUROC in the worst group",
    "within-margin": "the highest AUROC among those whose primary gap is within {margin:g}",
    "smallest-gap": "the smallest primary gap among those not shown to lie more than {budget:g} below "
    "the best within-group AUROC",
}
HEADINGS = {
    "name": "method",
    "auroc": "AUROC",
    "within-group-auroc": "within-group AUROC",
    "worst-group-auroc": "worst-group AUROC",
}


def picked_method(selection: pd.DataFrame) -> str | None:
    """None where folds disagree: each pick's test rows in the other folds then include patients who picked it."""
    picked = selection["name"][selection["picked"]].unique()
    return picked[0] if len(picked) == 1 else None


def choice(study: Study, selection: pd.DataFrame) -> list[Callout]:
    """The pick and its reason, for the first page."""
    if selection["name"].nunique() < 2:
        return []
    picks = selection[selection["picked"]]
    if picked_method(selection) is None:
        each = (f"{name} in {times}" for name, times in picks["name"].value_counts().items())
        text = f"The folds picked different methods ({listed(each)}), so this page is about the reference."
        return [Callout("No one pick", text, "unsure")]
    folds = [table for _, table in selection.groupby("fold")] if "fold" in selection else [selection]
    reasons = " or ".join(dict.fromkeys(_reason(study, table) for table in folds))
    patients = "each fold's validation patients" if "fold" in selection else "validation patients"
    needs = " It must be told each patient's group to predict." * bool(picks["needs the attribute"].any())
    text = f"On {patients}, {picked_method(selection)} has {reasons}. No test row had a say.{needs}"
    return [Callout("Selected", text)]


def selection_section(
    study: Study,
    selection: pd.DataFrame,
    searches: Sequence[pd.DataFrame],
) -> Section:
    blocks: list[Block] = []
    if selection["name"].nunique() > 1:
        blocks += _picks(study, selection) if "fold" in selection else []
        caption = (
            "Validation, mean over seeds. Noise is the 95% margin on the shortfall in within-group AUROC."
        )
        blocks.append(Table(_shown(selection), caption))
    for table in searches:
        caption = (
            f"The search took {_reason(study, table)}." if table["picked"].any() else "No candidate finished."
        )
        blocks.append(Table(_shown(table), caption, keys=1))
    if needing := ", ".join(selection["name"][selection["needs the attribute"]].unique()):
        warning = (
            f"{needing}: each patient's group must be known to predict. Selection prefers any other method."
        )
        blocks.append(Callout("Needs the attribute", warning, "unsure"))
    return Section("Which method to choose", blocks)


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="rule", errors="ignore").rename(columns=HEADINGS)


def _reason(study: Study, table: pd.DataFrame) -> str:
    needs = table["needs the attribute"].eq(True)  # a candidate that did not finish has no value
    passed_over = needs.any() and not needs[table["picked"]].item()
    aside = ", leaving aside any that must be told each patient's group" if passed_over else ""
    return _merit(study, table) + aside


def _merit(study: Study, table: pd.DataFrame) -> str:
    rule = table["rule"][table["picked"]].item()
    if pd.isna(rule):
        return "the first place in the list, since too few patients allow no comparison"
    if rule == "within-margin" and not table["gap"][table["picked"]].item() <= study.audit.margin:
        return f"the smallest primary gap, since none is within {study.audit.margin:g}"
    reason = RULES[rule].format(budget=study.select.budget, margin=study.audit.margin)
    return reason if rule == study.select.rule else f"{reason}, since the groups are too small to compare"


def _picks(study: Study, selection: pd.DataFrame) -> list[Callout]:
    def sentence(table: pd.DataFrame) -> str:
        return f"{table['name'][table['picked']].item()} has {_reason(study, table)}."

    return [
        Callout(
            f"Selected in fold {fold}",
            f"On this fold's validation patients, {sentence(table)} No row that this fold tests had a say.",
        )
        for fold, table in selection.groupby("fold")
    ]
