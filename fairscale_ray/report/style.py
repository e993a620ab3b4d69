"""The look of every figure. Series differ in marker and dash as well as colour, for grey printers."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

INK, MUTED, RULE, BAND = "#1c2733", "#5b6773", "#d9dee3", "#f3f5f7"
# Okabe and Ito's colour-blind-safe set, with grey in place of a yellow too faint for white paper.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":")
WIDTH = 9.6
NARROW = 4.2
"""Inches. A figure this wide is legible on a phone."""
CHARACTER = 0.068
"""Inches, for laying out figures without the cost of measuring their text."""

_SETTINGS: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "text.parse_math": False,  # a $ in a user's label is a dollar
    "text.usetex": False,
    "text.color": INK,
    "pdf.fonttype": 42,  # TrueType, since journals refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "fairscale-ray",
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.labelcolor": INK,
    "xtick.labelcolor": INK,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw inside `with styled():` or under `@styled()`. A notebook's own settings are left alone."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's browser draws the text
        yield


@styled()
def saved(figure: Figure, kind: str) -> bytes:
    """With no date, so that the same figure gives the same bytes."""
    options: dict[str, Any] = {
        "png": {"dpi": 130},
        "svg": {"metadata": {"Creator": "fairscale-ray", "Date": None, "Format": None, "Type": None}},
        "pdf": {"metadata": {"Creator": "fairscale-ray", "CreationDate": None}},
    }
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, **options[kind])
    return picture.getvalue()


def legends(names: Sequence[str]) -> list[Sequence[str]]:
    """In as few even parts as there are colours for. Each part gets a figure."""
    parts = -(-len(names) // len(COLOURS))
    return [names[len(names) * at // parts : len(names) * (at + 1) // parts] for at in range(parts)]


def series(index: int, **changes: Any) -> dict[str, Any]:
    """The colour, marker and dash of the index-th group or method, as arguments of `plot`."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
    } | changes


def shorten(text: str, most: int = 32) -> str:
    """Cut from the middle, since names often differ only at their end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def entitle(panel: Axes, title: str) -> None:
    """Of a narrow figure's only panel, from the figure's left edge."""
    place = panel.get_position()
    panel.set_title(shorten(title, 54), x=(0.02 - place.x0) / place.width)


def panels(
    rows: int = 1,
    columns: int = 1,
    height: float = 2.4,
    legend: Sequence[str] = (),
    left: float = 0.65,
    between: float = 0.6,
    widest: float = WIDTH,
    dashes: bool = True,
) -> tuple[Figure, np.ndarray]:
    """A figure and its [row, column] axes, each `height` inches tall, under a legend styled by `series`."""
    names = [shorten(name) for name in legend]
    width = min(WIDTH, left + columns * (widest + between) - between + 0.2)
    per_line = max(1, int((width - 0.2) / (max(map(len, names), default=0) * CHARACTER + 0.6)))
    top, bottom, below = 0.32 + 0.21 * -(-len(names) // per_line) + 0.1 * bool(names), 0.5, 0.72
    tall = top + rows * (height + below) - below + bottom
    wide = (width - left - 0.2 - between * (columns - 1)) / columns
    figure = Figure(figsize=(width, tall))
    margins = {"left": left / width, "right": 1 - 0.2 / width, "top": 1 - top / tall, "bottom": bottom / tall}
    spacing = {"wspace": between / wide, "hspace": below / height}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing)
    if names:
        no_line = {} if dashes else {"linestyle": "none"}
        handles = [Line2D([], [], **series(index, **no_line)) for index in range(len(names))]
        figure.legend(handles, names, loc="upper left", ncols=min(per_line, len(names)), columnspacing=1.2)
    return figure, axes
