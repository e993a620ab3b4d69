"""All that a report writes: its page, its tables and its figures."""

from collections.abc import Sequence

from fairscale_ray.auditing.result import Audit
from fairscale_ray.report.export import write_further_tables, write_tables
from fairscale_ray.report.figure_files import named_figures, write_figures
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Section
from fairscale_ray.results.ownership import FIGURES, METHODS_TABLE, Output


def write_files(audits: Sequence[Audit], title: str, sections: Sequence[Section], out: Output) -> None:
    """Only now are all the names known, so a file of the user's is refused here, before any is replaced."""
    figures = [f"{FIGURES}/{name}.{kind}" for name, *_ in named_figures(sections) for kind in ("svg", "pdf")]
    out.reserve(*figures, *[METHODS_TABLE] * (len(audits[0].methods) > 1))
    write_further_tables(audits[0], out)
    write_tables(audits, out)
    write_report(out / "report.html", title, sections)
    write_figures(sections, out)
