"""What limits an audit, in sentences: missing data, small groups and scores that look wrong."""

from collections.abc import Iterator

import pandas as pd

from fairscale_ray.auditing.disclosure import FINEST
from fairscale_ray.auditing.measure import NO_THRESHOLD, NOT_PROBABILITIES
from fairscale_ray.auditing.metrics import ALL, MISSING, TOO_FEW
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import MOST_UNCOVERED
from fairscale_ray.common.small_cells import FEWEST_PATIENTS, enough
from fairscale_ray.report.summaries import levels, where
from fairscale_ray.report.wording import listed


def cautions(audit: Audit) -> list[str]:
    return [*_about_patients(audit), *_about_scores(audit)]


def about_sharing(audit: Audit) -> list[str]:
    """The account of the input as it may be shared, and why some figures are rough."""
    sentences = [*(tally.shown(audit.count_rule) for tally in audit.tallies), *audit.remarks]
    cells = levels(audit)
    if ((cells["step"] > FINEST) & (cells["note"] == "")).any():
        sentences.append(
            "Some figures are rounded (≈) or withheld, because a few patients' results could otherwise be worked "
            "out by subtraction. Verdicts use the exact figures, which are in the CSV files."
        )
    return sentences


def too_small(audit: Audit, methods: list[str]) -> pd.DataFrame:
    """`label, attribute, group` wherever a judged metric rests on too few patients."""
    population = audit.population
    cells = where(levels(audit), method=methods, metric=audit.settings.verdict_metrics, note=TOO_FEW)
    cells = where(cells, label=population.labels, attribute=population.attributes)
    return cells[["label", "attribute", "group"]].drop_duplicates()


def _about_patients(audit: Audit) -> Iterator[str]:
    counts, rule, labels = audit.counts, audit.count_rule, audit.population.labels
    for row in where(counts, group=MISSING, label=labels[0]).itertuples():
        treated = "compared with all the rest" if enough(row.patients) else "too few to compare with the rest"
        yield f"{rule.patients(row.patients)} patients have no recorded {row.attribute}. They are {treated}."
    unlabelled = where(counts, attribute=ALL).query("unlabelled > 0")
    if len(unlabelled) and audit.labelled:
        each = (
            f"{row.label} ({rule.patients(row.unlabelled_patients)} patients)"
            for row in unlabelled.itertuples()
        )
        yield f"Images with an unknown label are left out for that label: {listed(each, 4)}."
    small = too_small(audit, audit.methods).groupby(["attribute", "group"], sort=False).size()
    if len(small):
        each = (
            f"{group} by {attribute}" + (f" ({times} of {len(labels)} labels)" if len(labels) > 1 else "")
            for (attribute, group), times in small.items()
        )
        yield (
            f"Too small to judge in full, with under {FEWEST_PATIENTS} positive or negative patients: "
            f"{listed(each, 6)}. A gap cannot pass if such groups hold {MOST_UNCOVERED:.0%} of the patients or more."
        )
    for grouping in audit.population.groupings[1:]:
        if grouping.is_compared.sum() < 2:
            yield f"There are fewer than two groups by {grouping.attribute}, so there is no gap to measure."


def _about_scores(audit: Audit) -> Iterator[str]:
    table = where(levels(audit), label=audit.population.labels)
    whole = where(table, attribute=ALL)
    for rows, sentence in (
        (
            where(whole, note=NO_THRESHOLD),
            "There is no threshold for {}, so TPR, FPR and the other metrics of a decision are not measured. "
            "Give one, or validation rows with both classes.",
        ),
        (
            where(whole, note=NOT_PROBABILITIES),
            "The scores for {} are not probabilities, so calibration is not measured.",
        ),
        (
            where(whole, metric="auroc").query("high < 0.5"),
            "The scores for {} rank patients worse than chance. Are they reversed? A higher score must mean a "
            "positive label.",
        ),
        (
            where(whole, metric="selection_rate", step=0, estimate=[0, 1]),
            "For {} the threshold gives every image the same answer, so equal rates say nothing about "
            "fairness.",
        ),
    ):
        if len(rows):
            names = rows["label"] if len(audit.population.labels) > 1 else rows["method"]
            if len(audit.methods) > 1 and len(audit.population.labels) > 1:
                names = names + " under " + rows["method"]
            yield sentence.format(listed(names.unique(), 4))
    yield from _about_missing_scores(audit, table)


def _about_missing_scores(audit: Audit, table: pd.DataFrame) -> Iterator[str]:
    lacking = [model.method for model in audit.models if audit.population.lacks(model.scores)]
    if methods := list(dict.fromkeys(lacking)):
        sentence = "Some images have no score" + f" from {listed(methods)}" * (methods != audit.methods)
        rates = where(table, method=methods, metric=["no_result_positives", "no_result_negatives"]).query(
            "estimate > 0"
        )
        for most in rates.nlargest(1, "estimate").itertuples():
            cases = "positive" if most.metric == "no_result_positives" else "negative"
            group = "" if most.attribute == ALL else f" in the {most.group} group by {most.attribute}"
            sentence += f", as many as {most.estimate:.1%} of {cases} {most.label} cases{group}"
        if audit.labelled:
            yield f"{sentence}. Each counts as a wrong call in TPR and FPR. AUROC and calibration describe the rest."
        else:
            yield f"{sentence}. They count as not called positive."
