"""What a report is made of. All text is escaped when the page is written."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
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

    def __str__(self) -> str:
        return " ".join(filter(None, [self.text, self.detail and f"({self.detail})", self.mark]))


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame
    """Its index is not shown. Floats get three significant figures and NaN a dash."""
    caption: str = ""
    keys: int = 0
    """How many leading columns name a row. A name that repeats the one above it is left blank."""


class Figure:
    """A matplotlib figure, drawn at once and kept as an image inside the page."""

    def __init__(self, figure: "matplotlib.figure.Figure", caption: str) -> None:
        from fairscale_ray.report.style import styled

        drawn = io.BytesIO()
        with styled():
            figure.savefig(drawn, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        self.source = f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
        self.width = round(figure.get_figwidth() * 100)
        self.caption = caption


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
    """Blocks that stay folded until they are clicked or printed."""

    summary: str
    blocks: "Sequence[Block]"


Block = str | Table | Figure | Callout | Points | Quote | Details


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
