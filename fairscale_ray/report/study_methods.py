"""The report's section on what each method acted on."""

from collections.abc import Sequence

from fairscale_ray.analysis.record import StudyRecord
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.errors import some
from fairscale_ray.report.section import Block, Callout, Section, Table


def methods_section(record: StudyRecord) -> Section:
    blocks: list[Block] = []
    if len(record.acted_on):
        blocks.append(
            Table(record.acted_on, "A method that is not listed makes no use of the groups.", keys=1)
        )
    for name, cohort in record.external.items():
        for attribute, known in record.needed_groups.items():
            if unknown := _unknown_groups(cohort, attribute, known):
                text = (
                    f"In {name}, {unknown}. A method that needs it treats those patients as of unknown group."
                )
                blocks.append(Callout("Groups new to the models", text, "unsure"))
    return Section("What each method acted on", blocks)


def _unknown_groups(cohort: Cohort, attribute: str, known: Sequence[str]) -> str | None:
    if attribute not in cohort.rows:
        return f"{attribute} is not stated"
    new = set(cohort.rows[attribute].dropna()) - set(known)
    return f"{attribute} has groups that no model learnt from: {some(sorted(new))}" if new else None
