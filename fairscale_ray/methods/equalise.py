"""A shift of each logit by the group that the features suggest (after OxonFair, Delaney et al., 2024)."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy.special import log_expit

from fairscale_ray.common.task import Task, against_the_rest
from fairscale_ray.methods.base import GroupMethod, method
from fairscale_ray.methods.last_layer import Finding, LastLayer, Shift
from fairscale_ray.repairs.equalising import Equaliser, Repair


@method("equalise")
class Equalise(GroupMethod):
    """Close the primary gap as far as held-out rows show one, without opening the other error rate's."""

    after_training = True
    correction_order = 2  # it measures what other repairs leave
    curve = {"strength": [0.0, 0.25, 0.5, 0.75, 1.0, 1.25]}
    strength: NonNegativeFloat = 1.0
    aim: Literal["primary", "tpr", "fpr", "both"] = "primary"
    budget: Annotated[float, Field(ge=0, le=1)] = 0.02  # of within-group AUROC

    def repair(self, layer: LastLayer) -> None:
        rows, logits = layer.held_out()
        heads, guesses = zip(*map(layer.guess, self.attributes), strict=True)
        groups = [rows.groups[attribute] for attribute in self.attributes]
        equaliser = Equaliser(groups, guesses, rows.patient_codes(), layer.threshold, self.aim, self.budget)
        if rows.task is Task.EXCLUSIVE:
            by_label = _in_turn(equaliser, guesses, rows.labels, logits)
        else:
            by_label = list(map(equaliser.fit, rows.labels.T, logits.T))
        for attribute, head, repairs in zip(self.attributes, heads, zip(*by_label, strict=True), strict=True):
            shifts = self.strength * np.column_stack([repair.shifts for repair in repairs])
            if shifts.any():
                layer.shifts.append(Shift(head, shifts))
            layer.findings += [
                Finding(
                    label, attribute, self.strength * repair.applied, repair.reason, repair.ranking_differs
                )
                for label, repair in zip(rows.label_names, repairs, strict=True)
            ]


def _in_turn(
    equaliser: Equaliser, guesses: Sequence[np.ndarray], labels: np.ndarray, log_odds: np.ndarray
) -> list[list[Repair]]:
    """A shift of one class moves the others' scores, so each sees what the later ones left."""
    logits, by_class = log_expit(log_odds), []
    for at in reversed(range(labels.shape[1])):
        by_class.append(repairs := equaliser.fit(labels[:, at], against_the_rest(logits)[:, at]))
        logits[:, at] += sum(guess @ repair.shifts for guess, repair in zip(guesses, repairs, strict=True))
    return by_class[::-1]
