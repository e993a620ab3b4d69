"""A report's figures by name, and as files for a paper."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count

from fairscale_ray.common.storage import Location
from fairscale_ray.report.section import Beside, Block, Details, Figure, Section
from fairscale_ray.report.style import saved
from fairscale_ray.results.ownership import FIGURES

_LONGEST_NAME = 80


def named_figures(sections: Sequence[Section]) -> Iterator[tuple[str, Figure, bool]]:
    """Each with whether it is folded. It is named after where it stands, and numbered from the second there."""
    taken: set[str] = set()
    for section in sections:
        for place, figure in _figures(section.title, section.blocks):
            stem = "-".join(re.findall(r"[a-z0-9]+", place.lower()))[:_LONGEST_NAME]
            name = next(
                each for each in chain([stem], (f"{stem}-{n}" for n in count(2))) if each not in taken
            )
            taken.add(name)
            yield name, figure, place != section.title


def _figures(place: str, blocks: Sequence[Block]) -> Iterator[tuple[str, Figure]]:
    for block in blocks:
        if isinstance(block, Figure):
            yield place, block
        elif isinstance(block, Details):
            yield from _figures(f"{place} {block.summary}", block.blocks)
        elif isinstance(block, Beside):
            yield from _figures(place, block.blocks)


def write_figures(sections: Sequence[Section], out: Location) -> None:
    """Those of an earlier report go, or they would be taken for this one's."""
    folder = out / FIGURES
    folder.remove()
    for name, figure, is_folded in named_figures(sections):
        (folder / f"{name}.svg").write_bytes(figure.svg)
        if not is_folded:  # PDFs of all would take longer than a large audit's statistics
            (folder / f"{name}.pdf").write_bytes(saved(figure.drawing, "pdf"))
