"""A table as LaTeX that fits a page's width and runs over as many pages as it needs."""

import pandas as pd

from fairscale_ray.report.section import Cell, Table

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # These would be read as part of the \\ before them.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "\n": " "}
    | {"×": r"$\times$", "−": "$-$", "≈": r"$\approx$", "≥": r"$\geq$", "≤": r"$\leq$"}
)


def latex(table: Table, label: str) -> str:
    frame = table.frame
    width = rf"\dimexpr\linewidth/{frame.shape[1]}-2\tabcolsep\relax"
    header, *rows = (
        " & ".join(map(_cell, row)) + r" \tabularnewline"
        for row in [frame.columns, *frame.itertuples(index=False, name=None)]
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,longtable}",
            r"{\footnotesize\setlength{\tabcolsep}{2pt}\setlength{\LTcapwidth}{\linewidth}",
            r"\def\cell{\raggedright\hspace{0pt}}",  # the space lets a first word be hyphenated
            r"\def\range#1{\newline{\scriptsize(#1)}}",
            rf"\begin{{longtable}}{{*{{{frame.shape[1]}}}{{p{{{width}}}}}}}",
            rf"\caption{{{table.caption.translate(_ESCAPES)}}}\label{{tab:{label}}} \\",
            *(
                line
                for end in (r"\endfirsthead", r"\endhead")
                for line in (r"\toprule", header, r"\midrule", end)
            ),
            *rows,
            r"\bottomrule",
            r"\end{longtable}}",
            "",
        ]
    )


def _cell(value: object) -> str:
    cell = value if isinstance(value, Cell) else Cell("–" if pd.isna(value) else str(value))
    text, detail = (each.translate(_ESCAPES) for each in (f"{cell.text} {cell.mark}".strip(), cell.detail))
    return rf"\cell {text}" + (rf" \range{{{detail}}}" if detail else "")
