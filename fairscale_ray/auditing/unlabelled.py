"""Before any label arrives, all that can be measured is how often each group is called positive."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from fairscale_ray.auditing.criteria import Criteria
from fairscale_ray.auditing.engine import Audit, Scored, audit_scores
from fairscale_ray.auditing.settings import AuditSettings, Primary
from fairscale_ray.auditing.verdicts import INCONCLUSIVE

MEASURED = ("selection_rate", "no_result_rate", "parity_difference", "disparate_impact")


def audit_selection(
    cohort: pd.DataFrame,
    labels: Sequence[str],
    attributes: Sequence[str],
    models: Sequence[Scored],
    settings: AuditSettings,
    split: str,
    criteria: Criteria,
) -> Audit:
    """As `audit_scores`. Whatever was to be judged is inconclusive."""
    plain = AuditSettings(
        resamples=settings.resamples,
        seed=settings.seed,
        verdict_metrics=("selection_rate",),
        primary=Primary(metric="selection_rate"),
    )
    unjudged = Criteria(
        references=criteria.references,
        every_label=criteria.every_label,
        matched=False,
        watched=criteria.watched,
    )
    # These rates do not depend on the labels, so any will do.
    audit = audit_scores(
        cohort.assign(**dict.fromkeys(labels, 0.0)), labels, attributes, models, plain, split, unjudged
    )

    def kept(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["metric"].isin(MEASURED)].reset_index(drop=True)

    counts = audit.counts
    asked = settings.margin or criteria.floors or criteria.losses
    return replace(
        audit,
        metrics=kept(audit.metrics).assign(positives=float("nan")),
        gaps=kept(audit.gaps),
        comparisons=kept(audit.comparisons),
        differences=kept(audit.differences),
        counts=counts.assign(
            negative_patients=0, unlabelled=counts["images"], unlabelled_patients=counts["patients"]
        ),
        verdicts=dict.fromkeys(audit.methods, INCONCLUSIVE) if asked else {},
        at_chance={method: [] for method in audit.methods},
        labelled=False,
    )
