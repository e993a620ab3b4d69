"""An audit's tables as CSV, in full, and as LaTeX, with small cells hidden as in the report."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from fairscale_ray.auditing.result import FURTHER_TABLES, TABLES, Audit
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import write_csv
from fairscale_ray.report import summaries
from fairscale_ray.report.latex import latex
from fairscale_ray.report.section import Table
from fairscale_ray.report.summaries import pivot
from fairscale_ray.report.wording import metric_name
from fairscale_ray.results.ownership import INSPECTION_TABLES, METHODS_TABLE, Output

if TYPE_CHECKING:
    from fairscale_ray.analysis.inspection import Inspection

_METRICS = ("auroc", "tpr", "fpr")


def write_tables(audits: Sequence[Audit], out: Location) -> None:
    """Write `metrics`, `gaps` and `comparisons` as .csv and .tex, and `methods.tex`. Audits differ in their `split`."""
    from fairscale_ray.report.comparing import methods_table

    for name in TABLES:
        write_csv(pd.concat([getattr(audit, name) for audit in audits]), out / f"{name}.csv")
    keys = [*(["split"] if len(audits) > 1 else []), "method", "label", "attribute"]

    def rows(table: Callable[[Audit], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(map(table, audits))

    by_group, changes = [*keys, "group"], rows(lambda audit: audit.shared.comparisons)
    tables = {
        "metrics.tex": Table(
            pivot(rows(summaries.levels), by_group, _METRICS, summaries.level_cell),
            "Performance by group, with 95% intervals.",
            len(by_group),
        ),
        "gaps.tex": Table(
            pivot(rows(summaries.gaps), keys, _METRICS, summaries.gap_cell, summaries.gap_name),
            "Gaps between the best and the worst group. Each end of a range holds with 95% confidence.",
            len(keys),
        ),
        "comparisons.tex": Table(
            pivot(
                changes,
                by_group,
                _METRICS,
                summaries.change_cell,
                lambda name: f"change in {metric_name(name)}",
            ),
            f"Changes from {audits[0].settings.reference}, with 95% intervals.",
            len(by_group),
        ),
    }
    if len(audits[0].methods) > 1 and audits[0].labelled:
        methods = methods_table(audits[0])
        tables[METHODS_TABLE] = Table(methods.frame, f"Methods compared. {methods.caption}", 1)
    elif not (out / METHODS_TABLE).is_dir():
        (out / METHODS_TABLE).remove()
    for name, table in tables.items():
        (out / name).write_text(latex(table, name.removesuffix(".tex")))


def write_further_tables(audit: Audit, out: Output) -> None:
    """Those that this audit has. One that an earlier audit left here would be taken for this one's, so it goes."""
    tables = {f"{name}.csv": getattr(audit, name) for name in FURTHER_TABLES}
    written = [
        name for name, table in tables.items() if len(table) or (audit.monitoring and name == "alarms.csv")
    ]
    out.reserve(*written)
    for name, table in tables.items():
        if name in written:
            write_csv(table, out / name)
        elif not (out / name).is_dir():
            (out / name).remove()


def write_inspection_tables(found: "Inspection", out: Location) -> None:
    for file in INSPECTION_TABLES:
        write_csv(getattr(found, file.removesuffix(".csv")), out / file)
