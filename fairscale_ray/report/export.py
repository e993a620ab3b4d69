"""An audit's tables as CSV, in full, and as LaTeX, with small cells hidden as in the report."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from fairscale_ray.auditing.result import FURTHER_TABLES, TABLES, Audit
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import write_csv
from fairscale_ray.report import summaries
from fairscale_ray.report.section import Cell
from fairscale_ray.results.ownership import INSPECTION_TABLES, Output

if TYPE_CHECKING:
    from fairscale_ray.analysis.inspection import Inspection

_METRICS = ("auroc", "tpr", "fpr")
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # These would be read as part of the \\ before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$", "−": "$-$", "–": "--", "\n": " "}
)


def write_tables(audits: Sequence[Audit], out: Location) -> None:
    """Write `metrics`, `gaps` and `comparisons`, each as .csv and .tex. Audits differ in their `split`."""
    for name in TABLES:
        write_csv(pd.concat([getattr(audit, name) for audit in audits]), out / f"{name}.csv")

    def write_latex(name: str, rows: Iterable[pd.DataFrame], cell: Callable[[Any], Cell], *last: str) -> None:
        keys = [*(["split"] if len(audits) > 1 else []), "method", "label", "attribute", *last]
        (out / f"{name}.tex").write_text(_latex(summaries.pivot(pd.concat(rows), keys, _METRICS, cell)))

    write_latex("metrics", map(summaries.levels, audits), summaries.level_cell, "group")
    write_latex("gaps", map(summaries.gaps, audits), summaries.gap_cell)
    write_latex("comparisons", (audit.shared.comparisons for audit in audits), summaries.change_cell, "group")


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


def _latex(table: pd.DataFrame) -> str:
    header, *rows = (
        " & ".join(str(cell).translate(_ESCAPES) for cell in row) + r" \\"
        for row in [table.columns, *table.itertuples(index=False, name=None)]
    )
    opening = [r"% Needs \usepackage{booktabs,longtable}", rf"\begin{{longtable}}{{{'l' * table.shape[1]}}}"]
    closing = [r"\bottomrule", r"\end{longtable}", ""]
    return "\n".join([*opening, r"\toprule", header, r"\midrule", r"\endhead", *rows, *closing])
