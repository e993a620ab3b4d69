"""`inspect`: report on a study's cohort before any training."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fairscale_ray.cohort.build import build_cohort
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.splits import fold_splits
from fairscale_ray.errors import some
from fairscale_ray.ownership import INSPECTION_TABLES, Output
from fairscale_ray.report.inspection_figures import gallery_figure
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Callout, Section
from fairscale_ray.report.study_cohort import cohort_section
from fairscale_ray.report.study_inspection import cautions, cautions_section, inspection_sections
from fairscale_ray.report.style import styled
from fairscale_ray.shortcuts.gallery import patient_galleries
from fairscale_ray.shortcuts.inspection import Inspection, inspect_cohort
from fairscale_ray.storage import Place
from fairscale_ray.study import Overrides, Study, load_study
from fairscale_ray.tables import write_csv


@dataclass(frozen=True)
class Inspected(Inspection):
    report: str
    """Where `inspect.html` is."""
    cautions: tuple[str, ...]
    """What to know before training, as sentences."""


def inspect(
    study: Study | Mapping[str, Any] | str | os.PathLike[str],
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Inspected:
    """Write `inspect.html` and its tables to `out`, and pictures of single patients to a folder apart."""
    study, folder = load_study(study, data, overrides), Output.folder(out, "study")
    folder.reserve("inspect.html", *INSPECTION_TABLES)
    folder.claim("work")
    cohort = build_cohort(study.data, folder / "work" / "cohorts")
    splits = fold_splits(cohort, study.data)
    found = inspect_cohort(cohort, splits, study.data, study.inspect, study.audit.margin)
    found.write_tables(folder)
    _write_galleries(cohort, found, folder / "patient-images" / "gallery")

    opening, sentences = cautions_section(found), cautions(found)
    if len(absent := cohort.rows["image"][cohort.rows["stamp"] == ""]):
        missing = f"{len(absent):,} of the {len(cohort.rows):,} image files are missing"
        mend = "They are counted here; run stops for them unless data.skip_unreadable is true."
        opening = Section(
            opening.title, [Callout("Missing files", f"{missing}. {mend}", "bad"), *opening.blocks]
        )
        sentences.insert(0, f"{missing}: {some(absent, 3)}. {mend}")
    sections = [opening, cohort_section(cohort, splits), *inspection_sections(found)]
    write_report(folder / "inspect.html", f"{study.name}: the cohort", sections)
    return Inspected(**vars(found), report=str(folder / "inspect.html"), cautions=tuple(sentences))


def _write_galleries(cohort: Cohort, found: Inspection, folder: Place) -> None:
    galleries = patient_galleries(cohort, found.view, found.settings)
    files = [f"{number + 1}.png" for number in range(len(galleries))]
    folder.remove()
    for file, gallery in zip(files, galleries.values(), strict=True):
        picture = io.BytesIO()
        with styled():
            gallery_figure(gallery).savefig(picture, format="png", dpi=130)
        (folder / file).write_bytes(picture.getvalue())
    if galleries:
        write_csv(pd.DataFrame({"file": files, "image": list(galleries)}), folder / "images.csv")
