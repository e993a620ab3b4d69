"""`figures`: a result's figures, to restyle or to save."""

from functools import partial
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from fairscale_ray.auditing.result import Audit
from fairscale_ray.repairs.result import Repairs
from fairscale_ray.report.audit import audit_sections
from fairscale_ray.report.figure_files import named_figures
from fairscale_ray.report.repair import repair_sections
from fairscale_ray.report.style import saved

if TYPE_CHECKING:
    from fairscale_ray.commands.load import RunResult


def figures(result: "Audit | Repairs | RunResult") -> dict[str, Figure]:
    """The report's matplotlib figures, under the names that they have in `figures/`.

    `result` is what `audit`, `repair`, `run` or `load` returned.
    """
    if isinstance(result, Audit):
        sections = audit_sections([result])
    elif isinstance(result, Repairs):
        sections = repair_sections(result)
    else:
        from fairscale_ray.report.study import study_sections  # an audit does not pay for its imports

        sections = study_sections(result.findings)
    drawings = {name: figure.drawing for name, figure, _ in named_figures(sections)}
    for drawing in drawings.values():  # a notebook draws figures by itself only once pyplot is in use
        vars(drawing)["_repr_png_"] = partial(saved, drawing, "png")
    return drawings
