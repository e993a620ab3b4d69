"""An audit's tables as CSV, in full, and as LaTeX, with small cells hidden as in the report."""

from collections.abc import Sequence

import pandas as pd

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report import summaries
from fairscale_ray.storage import Place
from fairscale_ray.tables import write_csv

TABLES = ("metrics", "gaps", "comparisons")
_METRICS = ("auroc", "tpr", "fpr")
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*"
    }  # these would be read as part of the \\ before them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$", "−": "$-$", "–": "--", "\n": " "}
)


def write_tables(audits: Sequence[Audit], out: Place) -> None:
    """Write `metrics`, `gaps` and `comparisons`, each as .csv and .tex. Audits differ in their `split`."""
    for name, readable, cell, keys in (
        ("metrics", summaries.levels, summaries.level_cell, ["attribute", "group"]),
        ("gaps", summaries.gaps, summaries.gap_cell, ["attribute"]),
        (
            "comparisons",
            lambda audit: audit.shared.comparisons,
            summaries.change_cell,
            ["attribute", "group"],
        ),
    ):
        write_csv(pd.concat([getattr(audit, name) for audit in audits]), out / f"{name}.csv")
        keys = ["split"] * (len(audits) > 1) + ["method", "label", *keys]
        table = summaries.pivot(pd.concat(map(readable, audits)), keys, _METRICS, cell)
        (out / f"{name}.tex").write_text(_latex(table))


def shared_table(audits: Sequence[Audit], name: str) -> pd.DataFrame:
    return pd.concat([getattr(audit.shared, name) for audit in audits])


def _latex(table: pd.DataFrame) -> str:
    header, *rows = (
        " & ".join(str(cell).translate(_ESCAPES) for cell in row) + r" \\"
        for row in [table.columns, *table.itertuples(index=False, name=None)]
    )
    opening = [r"% Needs \usepackage{booktabs,longtable}", rf"\begin{{longtable}}{{{'l' * table.shape[1]}}}"]
    closing = [r"\bottomrule", r"\end{longtable}", ""]
    return "\n".join([*opening, r"\toprule", header, r"\midrule", r"\endhead", *rows, *closing])
