"""`explain`: saliency maps of saved models."""

import os
from collections.abc import Mapping, Sequence

import pandas as pd

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.groups import assign_groups
from fairscale_ray.common.small_cells import enough
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import UTF8, as_patients, find_column, write_csv
from fairscale_ray.common.terminal import Terminal
from fairscale_ray.inference import explaining
from fairscale_ray.inference.explaining import explain_groups, sample_patients, telling_cases
from fairscale_ray.inference.explanation import Explanation
from fairscale_ray.inference.files import ImageSource, list_images
from fairscale_ray.models.devices import best_device
from fairscale_ray.models.model import EncoderSource, Model
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Section
from fairscale_ray.report.study_saliency import saliency_section, write_cases
from fairscale_ray.results.ownership import Output

_UNKNOWN_PATIENTS = (
    "The images came with no patient ids, so a mean of them could show one person. The maps are in the folder "
    "patient-images. To have them here, give a table with a patient column, or --one-row-per-patient."
)
ModelSource = str | os.PathLike[str] | Model


def explain(
    model: ModelSource,
    images: ImageSource,
    out: str | os.PathLike[str],
    compare: Sequence[ModelSource] = (),
    label: str | None = None,
    group: str | None = None,
    per_group: int = 50,
    cases: int = 3,
    quiet: bool = False,
    patient: str | None = None,
    one_row_per_patient: bool = False,
    encoding: str = UTF8,
    encoder: EncoderSource = None,
) -> Explanation:
    """Write `explain.html` and `saliency.csv`, which are safe to share, and single cases under `patient-images/`.

    `compare` puts further models beside the first. `group` is a column of the table of images to average by.
    `patient` is its column of ids, by default `patient`. Without one, and without `one_row_per_patient`, the images
    could all be of one person, so the means go under `patient-images/` too.
    """
    table, models = list_images(images, encoding), dict[str, Model]()
    folder = Output.folder(out, "explain")
    folder.reserve("explain.html", "saliency.csv")
    for source in (model, *compare):
        name = (
            "your model" if isinstance(source, Model) else "/".join(Location.of(source).path.split("/")[-2:])
        )
        name = f"{name} ({len(models) + 1})" if name in models else name
        models[name] = (
            source if isinstance(source, Model) else Model.load(Location.of(source), best_device(), encoder)
        )
        if models[name].card.feature_names:
            raise InputError(f"{name} scores features and never sees an image, so it has no saliency map.")
    if group and len(table.columns) == 3:
        raise InputError(f"--group needs a table of images with the columns `path` and {group!r}.")
    table["group"] = assign_groups(table, group) if group else "all"
    if column := find_column(table, patient or "patient"):
        table["patient"] = as_patients(table[column])
    elif patient:
        raise InputError(f"--patient needs a table of images with the columns `path` and {patient!r}.")
    elif one_row_per_patient:
        table["patient"] = table.index
    explanation = write_explanation(models, table, label, per_group, cases, folder, Terminal(quiet))
    section = saliency_section(explanation)
    if "patient" not in table:
        write_report(folder / "patient-images" / "explain.html", "Saliency, of unknown patients", [section])
        section = Section(section.title, [_UNKNOWN_PATIENTS])
    write_report(folder / "explain.html", "Saliency", [section])
    return explanation


def write_explanation(
    models: Mapping[str, Model],
    table: pd.DataFrame,
    label: str | None,
    per_group: int,
    cases: int,
    out: Location,
    terminal: Terminal,
    find: explaining.FindCases = explaining.cases,
) -> Explanation:
    """Write `saliency.csv` and the single cases."""
    table = sample_patients(table, per_group)
    with terminal.progress(f"Explaining {len(table):,} images", len(table) * len(models)) as update:
        explanation = explain_groups(models, table, label, update, find)
    shareable = enough(explanation.summary["patients"]) & ("patient" in table)
    write_csv(explanation.summary[shareable], out / "saliency.csv")
    chosen = telling_cases(models, table, explanation, label, cases, find)
    write_cases(chosen, explanation, out / "patient-images" / "saliency")
    return explanation
