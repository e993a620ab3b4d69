"""One HTML file that needs no network and runs no script."""

import datetime
from collections.abc import Iterator, Sequence
from numbers import Integral

import jinja2
import pandas as pd

from fairscale_ray.common.storage import Location
from fairscale_ray.common.versions import VERSION
from fairscale_ray.report.section import Cell, Section, Table


def write_report(file: Location, title: str, sections: Sequence[Section]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "rows": _rows}
    shown = [section for section in sections if section.blocks]
    page = environment.get_template("page.html")
    file.write_text(page.render(title=title, sections=shown, version=VERSION, today=datetime.date.today()))


def _rows(table: Table) -> Iterator[tuple[bool, list[Cell]]]:
    """Each row's cells, and whether it carries on the row above."""
    above: tuple[object, ...] = ()
    for row in table.frame.itertuples(index=False, name=None):
        repeats = max(count for count in range(max(table.keys, 1)) if row[:count] == above[:count])
        yield repeats > 0, [Cell("")] * repeats + [_cell(value) for value in row[repeats:]]
        above = row


def _cell(value: object) -> Cell:
    if isinstance(value, Cell):
        return value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return Cell("–")
    if pd.api.types.is_bool(value):
        return Cell("yes" if value else "no")
    if isinstance(value, Integral):
        return Cell(f"{value:,}")
    if isinstance(value, float):
        return Cell(f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}")
    return Cell(str(value))
