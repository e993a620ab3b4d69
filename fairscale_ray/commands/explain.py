"""`explain`: saliency maps of saved models."""

import os
from collections.abc import Sequence

from fairscale_ray.errors import InputError
from fairscale_ray.groups import assign_groups
from fairscale_ray.report.page import write_report
from fairscale_ray.report.study_saliency import saliency_section, write_explanation
from fairscale_ray.shortcuts.explanation import Explanation
from fairscale_ray.storage import Place
from fairscale_ray.tables import find_column
from fairscale_ray.terminal import Terminal
from fairscale_ray.training.model import Model
from fairscale_ray.training.predicting import ImageSource, best_device, list_images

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
) -> Explanation:
    """Write `explain.html` and `saliency.csv`, which are safe to share, and single cases under `patient-images/`.

    `compare` puts further models beside the first. `group` is a column of the table of images to average by.
    """
    table, models = list_images(images), dict[str, Model]()
    for source in (model, *compare):
        name = "your model" if isinstance(source, Model) else "/".join(Place.of(source).path.split("/")[-2:])
        name = f"{name} ({len(models) + 1})" if name in models else name
        models[name] = source if isinstance(source, Model) else Model.load(Place.of(source), best_device())
    if group and len(table.columns) == 3:
        raise InputError(f"--group needs a table of images with the columns `path` and {group!r}.")
    table["group"] = assign_groups(table, group) if group else "all"
    if patient := find_column(table, "patient"):
        table["patient"] = table[patient]
    explanation = write_explanation(models, table, label, per_group, cases, Place.of(out), Terminal(quiet))
    write_report(Place.of(out) / "explain.html", "Saliency", [saliency_section(explanation)])
    return explanation
