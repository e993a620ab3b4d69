"""What can be said before any label arrives."""

from collections.abc import Iterator

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.section import Callout
from fairscale_ray.report.summaries import (
    judged_gaps,
)
from fairscale_ray.report.wording import about, called, fixed, gap_range

NO_LABELS = Callout(
    "No labels",
    "Only the share of each group that is called positive can be measured. It differs wherever prevalence does, so "
    "it shows neither fairness nor unfairness, and nothing can pass or fail.",
)


def selection_gaps(audit: Audit) -> Iterator[str]:
    clear = judged_gaps(audit).query("beyond_noise").dropna(subset="gap")
    for gap in clear.nlargest(5, "low").itertuples():
        yield (
            f"By {gap.attribute}, {called(gap.method)} calls {about(gap.step)}{gap.worst:.0%} of images positive for "
            f"{gap.label} in the {gap.worst_group} group and {about(gap.step)}{gap.best:.0%} in the "
            f"{gap.best_group} group. The gap is {about(gap.step)}{fixed(gap.gap)} ({gap_range(gap, None)})."
        )
    if clear.empty:
        yield "No gap in selection rate stands out from noise."
