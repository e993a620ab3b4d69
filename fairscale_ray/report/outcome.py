"""The few lines that a run ends with in the terminal."""

import pandas as pd

from fairscale_ray.auditing.metrics import GAP
from fairscale_ray.auditing.result import Audit, headline
from fairscale_ray.report.section import Cell
from fairscale_ray.report.summaries import estimate_cell, where


def outcome_table(audit: Audit) -> pd.DataFrame:
    """A line per method: its AUROC over all labels, its primary gap, and whether that gap changed."""

    def cells(rows: pd.DataFrame, value: str) -> list[Cell]:
        by_method = headline(rows).set_index("method").reindex(audit.methods)
        estimates = by_method[[value, "low", "high"]].to_numpy(float)
        return [
            Cell("–", "too few patients") if pd.isna(each[0]) else estimate_cell(*each) for each in estimates
        ]

    table = pd.DataFrame({"method": audit.methods})
    table["AUROC"] = cells(audit.overall_auroc(), "estimate")
    table["gap"] = cells(audit.primary_gaps(), "gap")
    findings = where(audit.comparisons, primary=True, group=GAP).set_index("method")["finding"]
    table[f"against {audit.settings.reference}"] = table["method"].map(findings).fillna("")
    return table.assign(verdict=table["method"].map(audit.verdicts)) if audit.verdicts else table
