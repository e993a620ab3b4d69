"""One HTML file that needs no network."""

import base64
import datetime
import hashlib
from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import jinja2
import pandas as pd

from fairscale_ray.common.storage import Location
from fairscale_ray.common.versions import VERSION
from fairscale_ray.report.section import Cell, Choice, Section, Table


def write_report(file: Location, title: str, sections: Sequence[Section]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "laid_out": _laid_out}
    shown = [section for section in sections if section.blocks]
    page = environment.get_template("page.html")
    script = environment.get_template("page.js").render()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    about = {"title": title, "version": VERSION, "today": datetime.date.today()}
    file.write_text(page.render(about, sections=shown, script=script, script_hash=digest))


class _Row(NamedTuple):
    options: dict[int, int]
    """For each choice that it depends on, the option that shows it."""
    repeats: int
    """How many of its first cells are those of the row above."""
    cells: list[Cell]


class _Layout(NamedTuple):
    headings: list[str]
    rows: list[_Row]
    options: dict[int, set[int]]
    """Those that show any row."""


def _laid_out(table: Table, choices: Sequence[Choice]) -> _Layout:
    frame = table.frame
    own = {at: choice for at, choice in enumerate(choices) if choice.column in frame}
    places = {at: pd.Index(each.options).get_indexer(frame[each.column]) for at, each in own.items()}
    frame = frame.drop(columns=[choice.column for choice in own.values()])
    rows, keys = [], max(table.keys - len(own), 1)
    above: tuple[object, ...] = ()
    for line, row in enumerate(frame.itertuples(index=False, name=None)):
        options = {at: int(place[line]) for at, place in places.items() if place[line] >= 0}
        repeats = max(count for count in range(keys) if row[:count] == above[:count])
        rows.append(_Row(options, repeats, [_cell(value) for value in row]))
        above = row
    showing = {at: set(place.tolist()) for at, place in places.items() if (place >= 0).all()}
    return _Layout(list(frame.columns), rows, showing)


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
