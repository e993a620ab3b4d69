"""What a reader must know before using an exported model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from fairscale_ray.analysis.findings import Findings
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.report.by_group import every_group
from fairscale_ray.report.computed import how_computed
from fairscale_ray.report.section import Block, Callout, Points, Quote, Section, Table
from fairscale_ray.report.study import subject_of
from fairscale_ray.report.summary import summary_section
from fairscale_ray.report.wording import listed, plural

_NO_AUDIT = Callout(
    "No audit",
    "This model was not exported from the study that audited it, so nothing is known here of whom it serves well.",
    "bad",
)


def card_sections(
    preprocessing: Preprocessing,
    thresholds: pd.DataFrame,
    needs: Mapping[str, Sequence[str]],
    findings: Findings | None,
    method: str | None,
) -> list[Section]:
    """`thresholds` has a row per label, and `needs` the groups that the model must be told."""
    use = Section("Using it", _use(preprocessing, thresholds, needs))
    if findings is None or method is None:
        return [Section("Summary", [_NO_AUDIT]), use]
    audit, *external = findings.audits
    summary = summary_section(audit, subject_of(findings, method), external)
    models = sum(model.method == method for model in findings.record.models)
    if models > 1:
        text = f"The audit is of the method's {plural(models, 'model')} together, over seeds and folds. This is one."
        summary = replace(
            summary, blocks=[*summary.blocks[:1], Callout("This model", text, "unsure"), *summary.blocks[1:]]
        )
    return [summary, use, every_group(audit, method), how_computed(audit)]


def _use(
    preprocessing: Preprocessing, thresholds: pd.DataFrame, needs: Mapping[str, Sequence[str]]
) -> list[Block]:
    kind = "NIfTI volumes" if preprocessing.volumetric else "JPEG, PNG and DICOM files"
    size = " × ".join(map(str, preprocessing.shape))
    points = [
        "It is a research tool, not a medical device. Audit it on your own patients before you rely on it.",
        f"It takes {kind}, which it reads in {'colour' if preprocessing.is_colour else 'grey'} at {size}.",
        *(f"It must be told each patient's {name}: {listed(groups, 40)}." for name, groups in needs.items()),
        *(["It needs each image's lung mask."] if preprocessing.needs_mask else []),
    ]
    return [
        Points("Before use", points),
        Quote("pip install -r requirements.txt\npython score.py IMAGES scores.csv"),
        Table(
            thresholds,
            "A score at or above the threshold is positive. The thresholds were fitted on validation patients.",
        ),
    ]
