"""The report's section on what each method acted on."""

from collections.abc import Sequence

import pandas as pd

from fairscale_ray.errors import some
from fairscale_ray.report.section import Block, Callout, Section, Table
from fairscale_ray.sweep.cohorts import INTERNAL
from fairscale_ray.sweep.plan import Entry, Planner


def methods_section(entries: Sequence[Entry], planner: Planner) -> Section:
    records = [
        (entry.arm.name, part.name, ", ".join(part.settings["attributes"]), part.label or "all")
        for entry in entries
        for part in entry.candidate.parts
        if part.settings.get("attributes")
    ]
    blocks: list[Block] = []
    if records:
        table = pd.DataFrame(records, columns=["method", "part", "attributes", "labels"]).drop_duplicates()
        blocks.append(Table(table, "A method that is not listed makes no use of the groups.", keys=1))
    needed = {name for entry in entries for name in entry.candidate.needed_attributes}
    for cohort in planner.study.external:
        for attribute in sorted(needed):
            if unknown := _unknown_groups(planner, cohort, attribute):
                text = f"In {cohort}, {unknown}. A method that needs it treats those patients as of unknown group."
                blocks.append(Callout("Groups new to the models", text, "unsure"))
    return Section("What each method acted on", blocks)


def _unknown_groups(planner: Planner, cohort: str, attribute: str) -> str:
    rows = planner.corpora[cohort].cohort.rows
    if attribute not in rows:
        return f"{attribute} is not stated"
    new = set(rows[attribute].dropna()) - set(planner.rows[INTERNAL].group_names[attribute])
    return f"{attribute} has groups that the study's own cohort lacks: {some(sorted(new))}" if new else ""
