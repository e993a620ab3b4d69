"""`explain`: saliency maps of saved models."""

import os
from collections.abc import Sequence

from fairscale_ray.errors import InputError
from fairscale_ray.groups import assign_groups
from fairscale_ray.ownership import Output
from fairscale_ray.report.page import write_report
from fairscale_ray.report.section import Section
from fairscale_ray.report.study_saliency import saliency_section, write_explanation
from fairscale_ray.shortcuts.explanation import Explanation
from fairscale_ray.storage import Place
from fairscale_ray.tables import UTF8, as_patients, find_column
from fairscale_ray.terminal import Terminal
from fairscale_ray.training.model import Model
from fairscale_ray.training.predicting import ImageSource, best_device, list_images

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
        name = "your model" if isinstance(source, Model) else "/".join(Place.of(source).path.split("/")[-2:])
        name = f"{name} ({len(models) + 1})" if name in models else name
        models[name] = source if isinstance(source, Model) else Model.load(Place.of(source), best_device())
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
