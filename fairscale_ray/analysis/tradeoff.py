"""Performance, gaps and calibration along one setting of a method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from fairscale_ray.auditing.engine import Scored, audit_scores
from fairscale_ray.auditing.metrics import ALL
from fairscale_ray.auditing.result import headline
from fairscale_ray.auditing.settings import AuditSettings, Claim

COLUMNS = ["method", "setting", "value", "split", "measure", "estimate", "low", "high", "step"]
OVERALL = ("auroc", "ece")
CALIBRATION_GAP = "calibration_in_the_large"


@dataclass(frozen=True)
class Curve:
    """One arm on one split, for the primary label."""

    method: str
    setting: str
    split: str
    rows: pd.DataFrame
    points: Sequence[Scored]
    """Each is named by its value of the setting."""


def other_rate(metric: str) -> str:
    return "tpr" if metric in ("fpr", "underdiagnosis") else "fpr"


def tradeoff_table(curves: Iterable[Curve], claim: Claim, settings: AuditSettings) -> pd.DataFrame:
    """A row per point and measure, as they may be shared. A measure is a metric over all patients, or its gap."""
    parts = []
    plain = AuditSettings(resamples=settings.resamples, seed=settings.seed)
    for curve in curves:
        shared = audit_scores(
            curve.rows, [claim.label], [claim.attribute], curve.points, plain, curve.split
        ).shared
        levels, gaps = headline(shared.metrics), headline(shared.gaps)
        levels = levels[(levels["attribute"] == ALL) & levels["metric"].isin(OVERALL)]
        wanted = [claim.metric, other_rate(claim.metric), CALIBRATION_GAP]
        gaps = gaps[(gaps["attribute"] == claim.attribute) & gaps["metric"].isin(wanted)]
        rows = pd.concat([levels, gaps.assign(estimate=gaps["gap"], metric=gaps["metric"] + "_gap")])
        rows = rows.assign(value=rows["method"].astype(float), measure=rows["metric"])
        parts.append(
            rows.assign(method=curve.method, setting=curve.setting)[COLUMNS].sort_values(
                "value", kind="stable"
            )
        )
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
