"""What `inspect` opens with: faulty files, labels that are tied to groups, and groups too small to judge."""

from collections.abc import Iterator, Sequence

import pandas as pd

from fairscale_ray.analysis.inspection import CLASSES, Inspection
from fairscale_ray.auditing.metrics import ALL, MISSING
from fairscale_ray.common.small_cells import CountRule, enough
from fairscale_ray.report.section import Block, Callout, Points, Section
from fairscale_ray.report.summaries import where
from fairscale_ray.report.wording import listed, plural

# Each test, with the split that it is about. A network learns from the first.
_TESTS = {"training_p_adjusted": "train", "chi_square_p_adjusted": "all", "permutation_p_adjusted": "test"}
_IMAGES = {"train": "training images", "all": "all images", "test": "test images"}


def before_training(found: Inspection, faults: Sequence[Callout]) -> Section:
    blocks: list[Block] = [
        *faults,
        dependence_callout(found),
        Points("Ties, the strongest first", list(ties(found))),
    ]
    if sentences := cautions(found):
        blocks.append(Points("Too small for a verdict", sentences))
    else:
        blocks.append(Callout("Large enough", "Every group has enough test patients to be judged.", "good"))
    return Section("Before training", blocks)


def _tied(found: Inspection) -> pd.DataFrame:
    """With `split`, the first in which the tie is shown."""
    tests = found.dependence.assign(least=found.dependence[list(_TESTS)].min(axis=1)).sort_values(
        "least", kind="stable"
    )
    shown = tests[list(_TESTS)] <= found.settings.level
    return tests.assign(split=shown.idxmax(axis=1).map(_TESTS))[shown.any(axis=1)]


def dependence_callout(found: Inspection) -> Callout:
    if (tied := _tied(found)).empty:
        level = found.settings.level
        return Callout(
            "No tie shown", f"No label depends on a group at level {level:g}. A small cohort can hide it."
        )
    pairs = listed([f"{row.label} on {row.attribute}" for row in tied.itertuples()], 8)
    return Callout("Dependent", f"{pairs}. A network that can see the group can use it as a shortcut.", "bad")


def ties(found: Inspection) -> Iterator[str]:
    shares = shown_prevalence(found)
    shares = shares[is_shown(shares) & (shares["group"] != MISSING)].sort_values("prevalence")
    for tie in _tied(found).itertuples():
        groups = where(shares, label=tie.label, attribute=tie.attribute, split=tie.split)
        opening = f"By {tie.attribute}, in {_IMAGES[tie.split]}, {tie.label}"
        if groups["prevalence"].nunique() < 2:
            yield f"{opening} depends on the group, but the groups that differ are too small to show."
            continue
        least, *_, most = groups.itertuples()
        yield (
            f"{opening} is more common in the {most.group} group ({most.prevalence:.1%}) than in the {least.group} "
            f"group ({least.prevalence:.1%})."
        )


def is_shown(counts: pd.DataFrame) -> pd.Series:
    """A share gives away both of its counts, so both must be large."""
    return enough(counts[CLASSES].min(axis=1))


def shown_prevalence(found: Inspection) -> pd.DataFrame:
    """Each group's, from the counts as they are shown, since an exact share would undo their rounding."""
    rule, counts = (
        CountRule.among(found.prevalence[CLASSES]),
        found.prevalence[found.prevalence["attribute"] != ALL],
    )
    positives, images = (
        rule.value(counts[name], counts["positive_patients"]) for name in ("positives", "images")
    )
    return counts.assign(prevalence=positives / images)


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
