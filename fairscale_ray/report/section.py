"""What a report is made of. All text is escaped when the page is written."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import pandas as pd

if TYPE_CHECKING:
    import matplotlib.figure

Tone = Literal["good", "bad", "unsure", "plain"]


@dataclass(frozen=True)
class Cell:
    """A value in a `Table`, with its interval and a verdict or finding beside it."""

    text: str
    detail: str = ""
    mark: str = ""
    tone: Tone = "plain"
    bar: tuple[float, float, float] | None = None
    """A share between its bounds, to be drawn on a scale from 0 to 1."""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.text, self.detail and f"({self.detail})", self.mark]))


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame
    """Its index is not shown. Floats get three significant figures and NaN a dash."""
    caption: str = ""
    keys: int = 0
    """How many leading columns name a row. A name that repeats the one above it is faint."""


@dataclass(frozen=True, eq=False)
class Figure:
    """A matplotlib figure, which the page holds as an image."""

    drawing: "matplotlib.figure.Figure"
    caption: str

    @cached_property
    def svg(self) -> bytes:
        from fairscale_ray.report.style import saved

        return saved(self.drawing, "svg")

    @property
    def source(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"

    @property
    def width(self) -> int:
        return round(self.drawing.get_figwidth() * 100)


@dataclass(frozen=True)
class Callout:
    """A conclusion, set apart under a word or two."""

    heading: str
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Points:
    """A headed list of sentences. An empty one is not shown."""

    heading: str
    sentences: Sequence[str]


@dataclass(frozen=True)
class Quote:
    """Text whose lines and indents matter."""

    text: str


@dataclass(frozen=True)
class Details:
    """Blocks that stay folded until they are clicked. They are printed only if open."""

    summary: str
    blocks: "Sequence[Block]"


@dataclass(frozen=True)
class Beside:
    """Blocks that share a line where there is room."""

    blocks: "Sequence[Block]"


@dataclass(frozen=True)
class Choice:
    title: str
    column: str
    options: Sequence[str]
    chosen: str
    names: Mapping[str, str] = field(default_factory=dict)
    """For options that are shown in other words."""


@dataclass(frozen=True)
class Lookup:
    """Tables that show only the chosen rows. A row whose value is not among the options is always shown."""

    choices: Sequence[Choice]
    blocks: "Sequence[Block]"


Block = str | Table | Figure | Callout | Points | Quote | Details | Beside | Lookup


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    place: Literal["summary", "appendix", "screen"] = "appendix"
    """On paper, the summary has a page of its own, and what is for the screen is left out."""


def for_screen(*sections: Section) -> list[Section]:
    return [replace(section, place="screen") for section in sections]
