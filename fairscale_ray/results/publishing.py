"""The models and predictions that users see, copied out of the work folder."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairscale_ray.cohort.recoding import Recoding
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.groups import group_order, source_columns
from fairscale_ray.common.scores import Scores
from fairscale_ray.common.storage import Location
from fairscale_ray.common.wholeness import is_whole
from fairscale_ray.models.card import CARD, WEIGHTS
from fairscale_ray.models.model import read_card
from fairscale_ray.planning.arms import Arm
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.initial_weights import draw_encoder, fetch_for
from fairscale_ray.planning.plan import Plan, PlannedModel
from fairscale_ray.results.folder import FORMAT_VERSION, predictions_file
from fairscale_ray.results.record_file import PROVENANCE
from fairscale_ray.training.trial import attributes_of


@dataclass(frozen=True)
class Result:
    """An arm with one seed, finished in every fold."""

    plan: Plan
    arm: Arm
    seed: int
    models: list[PlannedModel]

    @property
    def path(self) -> str:
        return f"{self.arm.name}/seed-{self.seed}"

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What made it. Each list has an item per fold."""
        evaluations = [model.evaluation for model in self.models]
        return {
            "format_version": FORMAT_VERSION,
            "versions": (evaluations[0].folder / CARD).read_json()["provenance"]["versions"],
            "settings": [each.settings() for each in evaluations],
            "keys": [asdict(each.key) for each in evaluations],
            "data": {
                target: [each.targets[target].hashes(attributes_of(each.methods)) for each in evaluations]
                for target in evaluations[0].targets
            },
        }

    def rows(self, target: str) -> pd.DataFrame:
        """Folds test different patients, so they are laid end to end. Every fold scores an external cohort."""
        if target in self.plan.study.external:
            return self.plan.table(target)
        return pd.concat([self.plan.table(target, model.fold) for model in self.models])

    def scores(self, target: str) -> Scores:
        """Beside `rows`. An external cohort gets the mean over folds."""
        by_fold = [model.evaluation.read(target) for model in self.models]
        return (
            Scores.averaged(by_fold) if target in self.plan.study.external else Scores.concatenated(by_fold)
        )


def finished_results(plan: Plan, finished: Sequence[PlannedModel]) -> list[Result]:
    """A seed that lacks a fold has tested only some of the patients, so it is left out."""
    by_seed = groupby(finished, lambda model: (model.arm, model.seed))
    results = (Result(plan, arm, seed, list(folds)) for (arm, seed), folds in by_seed)
    return [result for result in results if len(result.models) == len(plan.folds)]


def model_folder(model: PlannedModel, out: Location) -> Location:
    return out / "models" / model.path


def publish(result: Result, out: Location) -> None:
    if result.arm.audited or result.arm.reads:
        _remove_other_folds(result, out)
        for model in result.models:
            _publish_encoder(model, result.plan, out)
            _publish_model(model, result.plan, out)
    if result.arm.audited:
        _publish_predictions(result, out)


def _remove_other_folds(result: Result, out: Location) -> None:
    """Models that this result replaces, from when the study had another number of folds."""
    seed, wanted = out / "models" / result.path, [model_folder(model, out) for model in result.models]
    folds = [seed / name for name in seed.listing() if re.fullmatch(r"fold-\d+", name)]
    for folder in (seed, *folds):
        if folder not in wanted:
            (folder / CARD).remove()
            (folder / WEIGHTS).remove()


def _publish_encoder(model: PlannedModel, plan: Plan, out: Location) -> None:
    """Once, for all the models that share it."""
    encoder = model.trial.encoder
    name = encoder and (model.trial.folder / CARD).read_json().get("encoder")
    if encoder and encoder.weights and name and not is_whole(out / "models" / name):
        fetch_for([model.candidate], plan.work)
        draw_encoder(encoder)
        if encoder.name != name:
            raise RunError(
                f"The encoder of {model.title} is lost. Delete {model.trial.folder} and run again."
            )
        (out / "models" / name).write_bytes(encoder.weights.read_bytes())


def _publish_model(model: PlannedModel, plan: Plan, out: Location) -> None:
    # How groups are found and spelt decides no result, so it joins the card here and not in the work folder.
    needed, study = model.candidate.needed_attributes, plan.study
    reading: dict[str, Any] = {
        "attributes": {name: study.attributes[name] for name in needed},
        "groups": {name: tuple(group_order(plan.cohorts[OWN].rows[name])) for name in needed},
        "recoding": Recoding.of(study.data, [column for name in needed for column in source_columns(name)]),
    }
    if given := plan.cohorts[OWN].features:
        reading["feature_names"] = given.names
    card = read_card(model.evaluation.folder).model_copy(update=reading)
    folder, text = model_folder(model, out), json.dumps(card.model_dump(), indent=1).encode()
    if is_whole(folder / WEIGHTS) and is_whole(folder / CARD) and (folder / CARD).read_bytes() == text:
        return
    (folder / CARD).remove()  # so that an old card never describes new weights
    (folder / WEIGHTS).write_bytes(model.evaluation.weights())
    (folder / CARD).write_bytes(text)


def _publish_predictions(result: Result, out: Location) -> None:
    study, parts = result.plan.study, []
    labels = study.data.labels
    for target in result.models[0].evaluation.targets:
        part = result.rows(target).reindex(columns=["image", "patient", "split", *study.attributes, *labels])
        part["split"] = target
        if study.data.split.folds:
            sizes = [len(model.evaluation.targets[target].rows) for model in result.models]
            part["fold"] = np.nan if target in study.external else np.repeat(range(len(sizes)), sizes)
        scores = result.scores(target)
        part[[f"score_{label}" for label in labels]] = scores.values
        part[[f"threshold_{label}" for label in labels]] = scores.thresholds
        parts.append(part)
    table = pa.Table.from_pandas(pd.concat(parts), preserve_index=False)
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({PROVENANCE: json.dumps(result.provenance)}), sink)
    predictions_file(out, result.arm.name, result.seed).write_bytes(memoryview(sink.getvalue()))
