"""`inspect`: report on a study's cohort before any training."""

import os
from dataclasses import dataclass

import pandas as pd

from fairscale_ray.analysis.gallery import patient_galleries
from fairscale_ray.analysis.inspecting import inspect_cohort
from fairscale_ray.analysis.inspection import Inspection
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.errors import some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import write_csv
from fairscale_ray.planning.cohorts import list_own_cohort
from fairscale_ray.report.export import write_inspection_tables
from fairscale_ray.report.inspection_figures import gallery_figure
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Callout, Section
from fairscale_ray.report.study_cohort import cohort_section
from fairscale_ray.report.study_inspection import cautions, cautions_section, inspection_sections
from fairscale_ray.report.style import as_png
from fairscale_ray.results.folder import SPLITS
from fairscale_ray.results.ownership import INSPECTION_TABLES, Output
from fairscale_ray.results.splits import hold_splits
from fairscale_ray.study.loading import Overrides, StudySource, load_study


@dataclass(frozen=True)
class Inspected(Inspection):
    report: str
    """Where `inspect.html` is."""
    cautions: tuple[str, ...]
    """What to know before training, as sentences."""


def inspect(
    study: StudySource,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Inspected:
    """Write `inspect.html` and its tables to `out`, and pictures of single patients to a folder apart."""
    study, folder = load_study(study, data, overrides), Output.folder(out, "study")
    folder.reserve("inspect.html", SPLITS, *INSPECTION_TABLES)
    folder.claim("work")
    splits = hold_splits(list_own_cohort(study, folder / "work"), study.data, folder)
    if not splits.refusal:
        splits.save(folder)
    cohort = splits.cohort
    found = inspect_cohort(cohort, study)
    write_inspection_tables(found, folder)
    _write_galleries(cohort, found, folder / "patient-images" / "gallery")

    opening, sentences = cautions_section(found), cautions(found)
    if len(absent := cohort.rows["image"][cohort.rows["stamp"].isna()]):
        missing = f"{len(absent):,} of the {len(cohort.rows):,} image files are missing"
        mend = "They are counted here; run stops for them unless data.skip_unreadable is true."
        opening = Section(
            opening.title, [Callout("Missing files", f"{missing}. {mend}", "bad"), *opening.blocks]
        )
        sentences.insert(0, f"{missing}: {some(absent, 3)}. {mend}")
    if splits.refusal:
        sentences.insert(0, f"{splits.refusal} This report shows the new splits; {SPLITS} keeps the old.")
    sections = [opening, cohort_section(cohort), *inspection_sections(found)]
    write_report(folder / "inspect.html", f"{study.name}: the cohort", sections)
    return Inspected(**vars(found), report=str(folder / "inspect.html"), cautions=tuple(sentences))


def _write_galleries(cohort: Cohort, found: Inspection, folder: Location) -> None:
    galleries = patient_galleries(cohort, found.preprocessing, found.settings)
    files = [f"{number + 1}.png" for number in range(len(galleries))]
    folder.remove()
    for file, gallery in zip(files, galleries.values(), strict=True):
        (folder / file).write_bytes(as_png(gallery_figure(gallery)))
    if galleries:
        write_csv(pd.DataFrame({"file": files, "image": list(galleries)}), folder / "images.csv")
