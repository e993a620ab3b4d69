"""Rules of training that came after 0.1.0. Each joins the name of just those trials that it changes, so that
their older results are never reused, and all others are."""

from collections.abc import Sequence

import numpy as np

from fairscale_ray.methods.corrections import interact
from fairscale_ray.methods.recipe import Part
from fairscale_ray.rows import Rows
from fairscale_ray.small_cells import FEWEST_PATIENTS, enough
from fairscale_ray.training.routes import routing_attributes, split_by_route
from fairscale_ray.training.settings import TrainSettings
from fairscale_ray.training.validation import each_group, scarcer_class


def revisions(
    parts: Sequence[Part], settings: TrainSettings, train: Rows, validation: Rows, attribute: str
) -> dict[str, str]:
    found = {}
    for own_train, own_validation in split_by_route(train, validation, routing_attributes(parts)).values():
        if interact([part.build() for part in parts], own_train, settings.balance_positives):
            found["corrections"] = "each on what the others leave"
        monitored = own_validation if len(own_validation) else validation
        widened = len(monitored) < len(validation) and _too_few(monitored.count_patients())
        if widened or _drops_an_auroc(monitored, settings.monitor, attribute):
            found["monitored groups"] = f"{FEWEST_PATIENTS} patients or more"
    return found


def threshold_revisions(parts: Sequence[Part], validation: Rows) -> dict[str, str]:
    for part in parts:
        if part.build().overrides("group_rule"):
            groups = validation.cell_names(part.settings.get("attributes", ()))
            if any(_too_few(scarcer_class(validation.take(groups == name))) for name in set(groups) - {""}):
                return {"groups with thresholds": f"{FEWEST_PATIENTS} patients or more"}
    return {}


def _drops_an_auroc(rows: Rows, monitor: str, attribute: str) -> bool:
    if monitor == "loss":
        return False
    by_group = monitor in ("within-group-auroc", "worst-group-auroc")
    samples = map(rows.take, each_group(rows, attribute)) if by_group else [rows]
    return any(_too_few(scarcer_class(sample)) for sample in samples)


def _too_few(patients: np.ndarray | int) -> bool:
    """With no patients at all, a measure was always undefined."""
    return bool(np.any((patients > 0) & ~enough(np.asarray(patients))))
