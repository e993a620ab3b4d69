"""Where one model falls short, worst first, and its verdict on each finding and attribute."""

import numpy as np
import pandas as pd

from fairscale_ray.auditing.metrics import ALL, METRICS
from fairscale_ray.auditing.result import Audit
from fairscale_ray.auditing.verdicts import FAIL, INCONCLUSIVE, PASS
from fairscale_ray.report.summaries import judged_gaps, named_attributes, where

FAILED_GAP, MISSED_FLOOR, CLEAR_GAP, NOISE = range(4)


def problems(audit: Audit, method: str) -> pd.DataFrame:
    """`rank, label, attribute, metric, group, best_group, limit`: each gap, and each floor that is missed.

    Gaps that noise explains come last, led by the one that is furthest from a pass.
    """
    gaps = where(judged_gaps(audit), method=method).dropna(subset="worst_group")
    found = gaps.assign(
        rank=np.select([gaps["decisive"], gaps["beyond_noise"]], [FAILED_GAP, CLEAR_GAP], NOISE),
        size=gaps["joint_low"].where(gaps["beyond_noise"], gaps["high"]) - gaps["margin"].fillna(0),
        group=gaps["worst_group"],
        limit=np.nan,
    )
    if len(missed := where(audit.shared.floors, method=method, verdict=FAIL)):
        better = missed["metric"].map(lambda name: METRICS[name].better)
        shortfall = (missed["limit"] - missed["estimate"]) * better
        found = pd.concat([found, missed.assign(rank=MISSED_FLOOR, size=shortfall)])
    found = found.sort_values(["rank", "size"], ascending=[True, False], kind="stable")
    return found[["rank", "label", "attribute", "metric", "group", "best_group", "limit", "gap", "step"]]


def checks(audit: Audit, method: str) -> pd.DataFrame:
    """`label, attribute, kind, verdict`: all that the model's verdict is made of, so that none says more than it."""
    gaps = where(judged_gaps(audit), method=method)
    kinds = {
        "gap": gaps.assign(
            verdict=gaps["verdict"].mask(gaps["verdict"].eq(FAIL) & ~gaps["decisive"], INCONCLUSIVE)
        )
    }
    kinds["floor"] = where(audit.shared.floors, method=method)
    if audit.criteria.losses_decide:
        kinds["loss"] = where(audit.shared.non_inferiority, method=method)
    found = pd.concat(
        rows[["label", "attribute", "verdict"]].astype(object).assign(kind=kind)
        for kind, rows in kinds.items()
    ).dropna(subset="verdict")
    is_barred = found["label"].isin(audit.at_chance[method]) | (method in audit.declined)
    return found.assign(
        attribute=named_attributes(found),
        verdict=found["verdict"].mask(found["verdict"].eq(PASS) & is_barred, INCONCLUSIVE),
    )


def beyond_noise(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["rank"] < NOISE]


def by_group(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["attribute"] != ALL]
