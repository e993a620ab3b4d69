"""Taking over the trials, scores and searches of a folder of format 1, so that nothing is trained again."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fairscale_ray.common.scores import Scores
from fairscale_ray.common.storage import Location
from fairscale_ray.common.wholeness import is_whole, whole_json
from fairscale_ray.models.card import CARD, WEIGHTS
from fairscale_ray.models.model import read_card
from fairscale_ray.planning.plan import Plan, PlannedModel
from fairscale_ray.planning.search import Outcome, Search
from fairscale_ray.results.format_1.faults import faults
from fairscale_ray.results.format_1.names import Names
from fairscale_ray.results.format_1.splits import trials_left
from fairscale_ray.results.record_file import read_provenance
from fairscale_ray.training.settings import MONITORS_BY_GROUP
from fairscale_ray.training.trial import HISTORY

ROWS = "the images, labels or splits (a folder of 0.1.0 must be run once as it was before patients are added)"
PIXELS = (
    "the pixels (JPEG, DICOM and 16-bit files may decode otherwise than in 0.1.0), the test rows or the primary "
    "attribute's groups"
)
# `groups` covers the training and validation rows, and `data` their pixels too.
_OF_DATA = ("data", "groups", "shuffle")


class Format1:
    """Costs nothing in a folder that has no result of format 1."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @cached_property
    def _names(self) -> Names:
        return Names(self.plan)

    @cached_property
    def _has_trials(self) -> bool:
        return bool(trials_left(self.plan.work))

    def changes(self, model: PlannedModel, published: Mapping[str, Any], out: Location) -> list[str]:
        """What differs from the model behind predictions of format 1."""
        fold, card = model.fold or 0, whole_json(out / "models" / model.path / CARD)
        old, new = published["settings"][fold], self._names.description(model)
        same_data = all(old[name] == new[name] for name in _OF_DATA)
        changes = list(_differences(old | dict.fromkeys(_OF_DATA), new | dict.fromkeys(_OF_DATA)))
        changes += faults(
            model.trial, card["provenance"]["workers"] if card else model.trial.settings.workers
        )
        for target in published["data"].keys() & model.evaluation.targets.keys():
            same_data &= published["data"][target][fold] == self._names.target_digest(model, target)
        if not same_data and self.plan.is_decoded:
            changes.append(PIXELS if old["groups"] == new["groups"] else ROWS)
        return changes

    def can_adopt(self, model: PlannedModel) -> bool:
        if not self._has_trials or not self.plan.is_decoded:
            return False
        old, reads = self._names.trial_folder(model), model.arm.reads
        if not all(is_whole(old / name) for name in (HISTORY, CARD, WEIGHTS)):
            return False
        if (
            model.trial.is_trained()
            and (model.trial.folder / WEIGHTS).read_bytes() != (old / WEIGHTS).read_bytes()
        ):
            return False  # it has been trained again since, so the old scores are another network's
        if reads and self._names.group_names[reads] != self.plan.group_names[reads]:
            return False
        return not any(faults(model.trial, (old / CARD).read_json()["provenance"]["workers"]))

    def adopt(self, models: Sequence[PlannedModel]) -> None:
        """Copies first and removes last, so that a run may die at any moment."""
        adopted = [model for model in models if self.can_adopt(model) and model.evaluation.missing()]
        for model in adopted:
            if not model.trial.is_trained():
                self._adopt_trial(model)
            self._adopt_evaluation(model)
        for model in adopted:
            self._names.evaluation_folder(model).remove()
        for folder in {self._names.trial_folder(model) for model in adopted}:
            if all(info.is_file for info in folder.listing().values()):  # no other arm is waiting in it
                folder.remove()

    def adopt_search(self, search: Search) -> None:
        if not self._has_trials:
            return
        self.adopt(search.models)
        file = self._names.search_file(search)
        if (rows := whole_json(file)) is None:
            return
        finalists = [model for model, row in zip(search.models, rows, strict=True) if "auroc" in row]
        if all(model.evaluation.has_model() for model in finalists):
            outcomes = [
                Outcome.FINISHED if model in finalists else Outcome.STOPPED for model in search.models
            ]
            search.record(outcomes, [row["picked"] for row in rows].index(True))
        file.remove()

    def remove_superseded(self, out: Location) -> None:
        """Once all that the last run of 0.1.0 published has been taken over or replaced, no trial of it is needed."""
        summary = whole_json(out / "run.json")
        if not summary or summary["format_version"] != 1:
            return
        files = (out / "predictions" / name for name in (out / "predictions").listing(recursive=True))
        published = (read_provenance(file) for file in files if file.name.endswith(".parquet"))
        if not any(each and each["format_version"] == 1 for each in published):
            for folder in trials_left(self.plan.work):
                folder.remove()

    def _adopt_trial(self, model: PlannedModel) -> None:
        old, new = self._names.trial_folder(model), model.trial.folder
        (new / WEIGHTS).write_bytes((old / WEIGHTS).read_bytes())
        (new / CARD).write_json(read_card(old).model_dump())
        # Its measures by group counted groups of any size, which may not be shared.
        history = (old / HISTORY).read_json()
        (new / HISTORY).write_json([epoch | dict.fromkeys(MONITORS_BY_GROUP, np.nan) for epoch in history])

    def _adopt_evaluation(self, model: PlannedModel) -> None:
        old, evaluation = self._names.evaluation_folder(model), model.evaluation
        refits = evaluation.weights_file.parent == evaluation.folder
        mended = any(spec.kind.revision for spec in evaluation.later_methods)
        if mended or not is_whole(old / CARD) or (refits and not is_whole(old / WEIGHTS)):
            return
        if refits:
            evaluation.weights_file.write_bytes((old / WEIGHTS).read_bytes())
        (evaluation.folder / CARD).write_json(read_card(old).model_dump())
        for target in evaluation.targets:
            if is_whole(file := self._names.scores_file(model, target)):
                evaluation.write(target, self._scores(file, evaluation.probes))

    def _scores(self, file: Location, probed: Sequence[str]) -> Scores:
        arrays, probes = np.load(io.BytesIO(file.read_bytes())), {}
        for index, attribute in enumerate(probed):
            columns = list(map(self._names.group_names[attribute].index, self.plan.group_names[attribute]))
            probes[attribute] = arrays[f"probe-{index}"][:, columns]
        return Scores(arrays["scores"], arrays["thresholds"], probes)


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in dict.fromkeys([*old, *new]):
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} ({old} → {new})"
