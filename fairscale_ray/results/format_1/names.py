"""The names that 0.1.0 would have given a plan's results, worked out from today's pixels.

A result is found under such a name only if its settings, labels and pixels are all unchanged.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from fairscale_ray.common.groups import group_order
from fairscale_ray.common.rows import Rows
from fairscale_ray.common.settings import Settings
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.tables import id_key
from fairscale_ray.feed.layout import as_rows
from fairscale_ray.feed.order import gather
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods.recipe import MethodSpec
from fairscale_ray.models.backbones.registry import settled
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.plan import Plan, PlannedModel
from fairscale_ray.planning.search import Search
from fairscale_ray.results.format_1.splits import drawn_as_released
from fairscale_ray.training.settings import PLACEMENT
from fairscale_ray.training.trial import Trial, attributes_of

# The settings that there were.
_MODEL = "name pretrained frozen keep_classifier hidden dropout l1 l2 activity_l2"
_TRAIN = (
    "epochs batch_size learning_rate optimizer weight_decay schedule final_learning_rate step_epochs step_factor "
    "label_smoothing balance_positives monitor patience precision"
)
_PREPROCESSING = "shape equalize clahe clahe_grid lungs mask_margin crop_margin"


class Names:
    def __init__(self, plan: Plan) -> None:
        self.plan, own = plan, plan.cohorts[OWN]
        self.group_names = {name: tuple(group_order(own.rows[name])) for name in own.attributes}
        self._rows, self._checksums = cache(self._find_rows), cache(self._find_checksums)

    def trial_folder(self, model: PlannedModel) -> Location:
        return model.trial.root / fingerprint(1, self._trial_description(model))

    def evaluation_folder(self, model: PlannedModel) -> Location:
        return self.trial_folder(model) / fingerprint(self.description(model))

    def scores_file(self, model: PlannedModel, target: str) -> Location:
        probes = model.evaluation.probes
        probed = (
            [_digest(self._rows_of(model, each), probes) for each in (target, "validation")] if probes else []
        )
        name = fingerprint(
            self.target_digest(model, target), model.evaluation.targets[target].distorted, probes, probed
        )
        return self.evaluation_folder(model) / f"scores-{name}.npz"

    def search_file(self, search: Search) -> Location:
        study = self.plan.study
        rule = [study.select.model_dump(), study.primary[:2], study.primary.metric, search.arm.stop_early]
        names = [self.evaluation_folder(model).name for model in search.models]
        return self.plan.work / "searches" / f"{fingerprint(names, rule)}.json"

    def description(self, model: PlannedModel) -> dict[str, Any]:
        evaluation = model.evaluation
        used = attributes_of(evaluation.methods)
        description = {
            **self._trial_description(model),
            "after training": {spec.name: spec.settings for spec in evaluation.later_methods},
            "later plugins": _plugins(evaluation.later_methods),
            "threshold": _dump(evaluation.threshold, "rule value"),
            "groups": [_digest(self._rows_of(model, split), used) for split in ("train", "validation")],
        }
        return json.loads(json.dumps(description))

    def target_digest(self, model: PlannedModel, target: str) -> str:
        return self._images_digest(model, target, attributes_of(model.evaluation.methods))

    def _trial_description(self, model: PlannedModel) -> dict[str, Any]:
        trial, shards = model.trial, model.trial.train.shards
        used = sorted({trial.attribute, *attributes_of(trial.methods)})
        data = [self._images_digest(model, split, used) for split in ("train", "validation")]
        files = -(-len(self.plan.sharded[OWN].listed.rows) // shards.rows)
        return {
            "methods": {spec.name: spec.settings for spec in trial.methods},
            "plugins": _plugins(trial.methods),
            "model": _model(trial),
            "train": _dump(trial.settings, _TRAIN, {*PLACEMENT, "converge"}),
            **({"converged": True} if trial.converges else {}),
            "preprocessing": _dump(trial.preprocessing, _PREPROCESSING),
            "shuffle": [shards.rows, min(shards.window, files)],
            "data": fingerprint(*data, trial.attribute, model.arm.reads is not None),
            "seed": model.seed,
        }

    def _images_digest(self, model: PlannedModel, target: str, attributes: Sequence[str]) -> str:
        rows, preprocessing = self._rows_of(model, target), model.trial.preprocessing
        cohort = self.plan.locate(target, model.fold)[0]
        checksums, size = self._checksums(cohort, preprocessing), model.trial.train.shards.rows
        pixels = fingerprint(
            [checksums[shard] for shard in np.unique(rows.slots // size)] if checksums else None
        )
        return fingerprint(_digest(rows, attributes), pixels)

    def _rows_of(self, model: PlannedModel, target: str) -> Rows:
        cohort, which = self.plan.locate(target, model.fold)
        rows = self._rows(cohort).take(which)
        return rows.reading(model.arm.reads) if model.arm.reads else rows

    def _order(self, cohort: str) -> np.ndarray:
        """Today's slots in the old order: by split, then key, in shards that ran across the splits."""
        listed, settings = self.plan.sharded[cohort].listed, self.plan.study.data.split
        split = listed.rows["split"]
        if cohort == OWN and settings.folds:  # the folds were drawn again once unreadable images had left
            split = drawn_as_released(listed, settings, None).iloc[:, 0].loc[id_key(listed.rows["patient"])]
        order = np.lexsort((listed.rows["key"], pd.factorize(split, sort=True)[0]))
        return listed.rows["slot"].to_numpy()[order]

    def _find_rows(self, cohort: str) -> Rows:
        rows = as_rows(self.plan.cohorts[cohort], self.group_names)
        return replace(rows, slots=pd.Index(self._order(cohort)).get_indexer(rows.slots))

    def _find_checksums(self, cohort: str, preprocessing: Preprocessing) -> list[str]:
        """Of the old shards. None can be known until the images are decoded."""
        sharded, order = self.plan.sharded[cohort], self._order(cohort)
        if sharded.decoded is None:
            return []
        shards, checksums = sharded.shards[preprocessing], []
        unreadable = np.isin(order, list(sharded.decoded.problems))
        for index, pixels in enumerate(gather(shards, order, shards.rows)):
            pixels[unreadable[index * shards.rows :][: len(pixels)]] = 0
            checksums.append(hashlib.sha256(pixels.data).hexdigest()[:16])
        return checksums


def _dump(settings: Settings, names: str, exclude: set[str] | None = None) -> dict[str, Any]:
    """A newer setting counts only if it is used, and then nothing old matches."""
    return settings.stated(exclude) | settings.model_dump(include=set(names.split()))


def _plugins(methods: Iterable[MethodSpec]) -> list[str]:
    return [fingerprint(spec.plugin) for spec in methods if spec.plugin]


def _model(trial: Trial) -> dict[str, Any]:
    model, shape = trial.model, trial.preprocessing.shape
    native = settled(model.model_copy(update={"pooling": "native"}), shape).pooling
    pooling = {"avg": "a true average", native: "avg"}.get(model.pooling, model.pooling)  # `avg` meant native
    weights = None
    if trial.initial_weights:
        content = trial.initial_weights.source if model.weights else None
        weights = fingerprint(model.name, pooling, model.keep_classifier, shape, content)
    return _dump(model, _MODEL) | {"pooling": pooling, "weights": weights}


def _digest(rows: Rows, attributes: Sequence[str]) -> str:
    digest = hashlib.sha256(
        repr([rows.label_names, [rows.group_names[name] for name in attributes]]).encode()
    )
    for array in (
        rows.slots,
        rows.keys,
        np.nan_to_num(rows.labels, nan=-1),
        *map(rows.groups.get, attributes),
    ):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
