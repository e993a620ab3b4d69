"""`inspect`: report on a study's cohort before any training."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fairscale_ray.analysis.gallery import patient_galleries
from fairscale_ray.analysis.inspecting import inspect_cohort
from fairscale_ray.analysis.inspection import Inspection
from fairscale_ray.analysis.pictures import Pictures
from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.common.errors import some
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import write_csv
from fairscale_ray.planning.cohorts import list_own_cohort
from fairscale_ray.report.before_training import before_training, cautions, ties
from fairscale_ray.report.export import write_inspection_tables
from fairscale_ray.report.inspection_figures import gallery_figure
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Callout
from fairscale_ray.report.study_cohort import cohort_section
from fairscale_ray.report.study_inspection import inspection_sections
from fairscale_ray.report.style import saved
from fairscale_ray.results.folder import SPLITS
from fairscale_ray.results.ownership import INSPECTION_TABLES, Output
from fairscale_ray.results.splits import hold_splits
from fairscale_ray.study.loading import Overrides, StudySource, load_study

_MEND = "They are counted here; run stops for them unless data.skip_unreadable is true."


@dataclass(frozen=True)
class Inspected(Inspection):
    report: str
    """Where `inspect.html` is."""
    cautions: tuple[str, ...]
    """What to know before training, as sentences."""
    ties: tuple[str, ...]
    """Each label that depends on a group, and in which direction."""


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
    study, listing = list_own_cohort(study, folder / "work")
    splits = hold_splits(listing, study.data, folder)
    if not splits.refusal:
        splits.save(folder)
    cohort = splits.cohort
    pictures = Pictures(study.data.preprocessing)
    found = inspect_cohort(cohort, study, pictures)
    pictures.try_the_rest(cohort, study.inspect.seed)
    write_inspection_tables(found, folder)
    _write_galleries(cohort, found, folder / "patient-images" / "gallery")

    faults = list(_faults(cohort, pictures))
    opening = before_training(found, [Callout(title, f"{what}. {_MEND}", "bad") for title, what, _ in faults])
    sentences = [*(f"{what}: {some(images, 3)}. {_MEND}" for _, what, images in faults), *cautions(found)]
    if splits.refusal:
        sentences.insert(0, f"{splits.refusal} This report shows the new splits; {SPLITS} keeps the old.")
    sections = [opening, cohort_section(cohort), *inspection_sections(found)]
    write_report(folder / "inspect.html", f"{study.name}: the cohort", sections)
    return Inspected(
        **vars(found), report=str(folder / "inspect.html"), cautions=tuple(sentences), ties=tuple(ties(found))
    )


def _faults(cohort: Cohort, pictures: Pictures) -> Iterator[tuple[str, str, list[str]]]:
    """Each kind's title, its count in words, and its images, which only the terminal names."""
    rows, opened = cohort.rows, len(pictures.opened)
    if absent := list(rows["image"][rows["stamp"].isna()]):
        yield "Missing files", f"{len(absent):,} of the {len(rows):,} image files are missing", absent
    if unreadable := sorted(pictures.problems):
        among = (
            f"the {opened:,} image files"
            if opened == cohort.has_file.sum()
            else f"a sample of {opened:,} image files"
        )
        yield "Unreadable images", f"{len(unreadable):,} of {among} cannot be read", unreadable


def _write_galleries(cohort: Cohort, found: Inspection, folder: Location) -> None:
    galleries = patient_galleries(cohort, found.preprocessing, found.settings)
    files = [f"{number + 1}.png" for number in range(len(galleries))]
    folder.remove()
    for file, gallery in zip(files, galleries.values(), strict=True):
        (folder / file).write_bytes(saved(gallery_figure(gallery), "png"))
    if galleries:
        write_csv(pd.DataFrame({"file": files, "image": list(galleries)}), folder / "images.csv")
