"""What limits an audit, in sentences: missing data, small groups and scores that look wrong."""

from collections.abc import Iterator

from fairscale_ray.auditing.metrics import ALL, FEWEST_PATIENTS, MISSING
from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.summaries import levels, where
from fairscale_ray.report.wording import count, listed


def cautions(audit: Audit) -> list[str]:
    return [*audit.notes, *_about_patients(audit), *_about_scores(audit)]


def _about_patients(audit: Audit) -> Iterator[str]:
    counts = audit.counts
    for row in where(counts, group=MISSING, label=audit.population.labels[0]).itertuples():
        yield (
            f"{count(row.patients)} patients have no recorded {row.attribute}. "
            "They are shown as “missing” and are outside its gaps."
        )
    unlabelled = where(counts, attribute=ALL).query("unlabelled > 0")
    if len(unlabelled):
        each = (f"{row.label} ({count(row.unlabelled_patients)} patients)" for row in unlabelled.itertuples())
        yield f"Images with an unknown label are left out for that label: {listed(each, 4)}."
    labels = audit.population.labels
    cells = where(levels(audit), method=audit.methods[0], metric="auroc", label=labels)
    cells = cells[(cells["attribute"] != ALL) & (cells["group"] != MISSING)]
    small = cells[cells["patients_used"] < FEWEST_PATIENTS].groupby(["attribute", "group"], sort=False).size()
    if len(small):
        each = (
            f"{group} by {attribute}" + (f" ({times} of {len(labels)} labels)" if len(labels) > 1 else "")
            for (attribute, group), times in small.items()
        )
        yield (
            f"Too small to judge in full, with under {FEWEST_PATIENTS} positive or negative patients: "
            f"{listed(each, 6)}. A gap that has to leave a group out cannot pass."
        )
    for attribute in audit.population.attributes:
        if where(cells, attribute=attribute)["group"].nunique() < 2:
            yield f"There are fewer than two groups by {attribute}, so there is no gap to measure."


def _about_scores(audit: Audit) -> Iterator[str]:
    table = where(levels(audit), label=audit.population.labels)
    whole = where(table, attribute=ALL)
    rates = where(whole, metric="selection_rate")
    for rows, sentence in (
        (
            where(whole, note="no threshold"),
            "There is no threshold for {}, so TPR, FPR and the other metrics of a decision are not measured. "
            "Give one, or validation rows with both classes.",
        ),
        (
            where(whole, note="scores are not probabilities"),
            "The scores for {} are not probabilities, so calibration is not measured.",
        ),
        (
            where(whole, metric="auroc").query("high < 0.5"),
            "The scores for {} rank patients worse than chance. Check that a higher score means a positive "
            "label.",
        ),
        (
            rates[(rates["estimate"] == 0) | (rates["estimate"] == 1)],
            "For {} the threshold gives every image the same answer, so equal rates say nothing about "
            "fairness.",
        ),
    ):
        if len(rows):
            names = rows["label"] if len(audit.population.labels) > 1 else rows["method"]
            if len(audit.methods) > 1 and len(audit.population.labels) > 1:
                names = names + " under " + rows["method"]
            yield sentence.format(listed(names.unique(), 4))
    unanswered = where(table, metric="no_result_rate").query("estimate > 0")
    for method, rows in unanswered.groupby("method", sort=False):
        overall, most = where(rows, attribute=ALL)["estimate"].max(), rows.loc[rows["estimate"].idxmax()]
        share = f"{'up to ' if len(audit.population.labels) > 1 else ''}{overall:.1%} of images"
        if most["attribute"] != ALL:
            share += f", and for {most['estimate']:.1%} in the {most['group']} group by {most['attribute']}"
        yield f"{method} gave no result for {share}. Its other metrics describe the rest."
