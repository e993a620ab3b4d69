"""From arms, seeds and folds to the models that a study consists of. Reads no image and starts no Ray."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.cohort.thinning import thin
from fairscale_ray.common.groups import group_order
from fairscale_ray.common.storage import Location, array_fingerprint, fingerprint
from fairscale_ray.common.task import Task
from fairscale_ray.feed.layout import as_rows
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.models.settings import ModelSettings, Precision
from fairscale_ray.planning.arms import Arm, Candidate
from fairscale_ray.planning.cohorts import OWN
from fairscale_ray.planning.initial_weights import find_encoder, find_initial_weights
from fairscale_ray.planning.preparing import Sharded
from fairscale_ray.study.schema import Study
from fairscale_ray.training.converged import draws_nothing
from fairscale_ray.training.encoder import Encoder
from fairscale_ray.training.trial import Evaluation, Images, Trial

Fold = int | None  # None in a study without folds
Picks = Mapping[tuple[Arm, Fold], Candidate]  # what the searches chose
DISTORTED = "distorted"  # a target: the test images, each under one distortion


@dataclass(frozen=True, eq=False)
class PlannedModel:
    """One model of the study: an arm with a seed, in one fold."""

    arm: Arm
    candidate: Candidate
    seed: int
    fold: Fold
    evaluation: Evaluation

    @property
    def trial(self) -> Trial:
        return self.evaluation.trial

    @property
    def path(self) -> str:
        return f"{self.arm.name}/seed-{self.seed}" + ("" if self.fold is None else f"/fold-{self.fold}")

    @property
    def title(self) -> str:
        return f"{self.arm.name} seed {self.seed}" + ("" if self.fold is None else f" fold {self.fold}")


class Plan:
    def __init__(self, study: Study, arms: Sequence[Arm], sharded: Sharded, work: Location) -> None:
        self.study, self.arms, self.sharded, self.work = study, arms, sharded, work
        self.cohorts = {name: each.cohort for name, each in sharded.items()}
        self.cohorts[OWN] = thin(self.cohorts[OWN], study.data)  # again, among the images that could be read
        self.folds: list[Fold] = list(range(study.data.split.folds)) if study.data.split.folds else [None]
        self.group_names = _group_names(self.cohorts[OWN])
        self._rows = {
            name: as_rows(cohort, self.group_names, study.data.task) for name, cohort in self.cohorts.items()
        }
        # Models share these, so each is hashed once and sent to the workers once.
        self._images, self._initial_weights = cache(self._find_images), cache(find_initial_weights)
        self._encoder, self._evaluation = cache(self._find_encoder), cache(self._find_evaluation)
        self._encoders: dict[Encoder, Encoder] = {}

    @property
    def is_decoded(self) -> bool:
        """Until it is, keys are right only in their settings."""
        return all(each.decoded for each in self.sharded.values())

    @property
    def shard_bytes(self) -> int:
        return sum(each.bytes for each in self.sharded.values())

    def locate(self, target: str, fold: Fold) -> tuple[str, np.ndarray]:
        """The cohort that a split or external name refers to, and its rows there."""
        if target in self.study.external:
            return target, np.arange(len(self._rows[target]))
        split = self.cohorts[OWN].splits.iloc[:, fold or 0]
        return OWN, np.flatnonzero(split == ("test" if target == DISTORTED else target))

    def table(self, target: str, fold: Fold = None) -> pd.DataFrame:
        """The manifest's rows for a target, in the order of its scores."""
        cohort, which = self.locate(target, fold)
        return self.cohorts[cohort].rows.iloc[which]

    def models(self, picks: Picks) -> list[PlannedModel]:
        """By arm, seed and fold. A searched arm is left out of the folds where it has no pick."""
        models = []
        for arm, seed, fold in product(self.arms, self.study.seeds, self.folds):
            candidate = picks.get((arm, fold)) if arm.is_searched else arm.candidates[0]
            if candidate:
                models.append(self.model(arm, candidate, seed, fold))
        return models

    def model(self, arm: Arm, candidate: Candidate, seed: int, fold: Fold) -> PlannedModel:
        weights = self._initial_weights(candidate.model, candidate.preprocessing, self.work)
        starts_alike = weights is not None or self.study.data.features
        seeds_share_it = starts_alike and candidate.converges and draws_nothing(candidate.training_methods)
        evaluation = self._evaluation(arm, candidate, None if seeds_share_it else seed, fold)
        return PlannedModel(arm, candidate, seed, fold, evaluation)

    def _find_evaluation(self, arm: Arm, candidate: Candidate, seed: int | None, fold: Fold) -> Evaluation:
        study, model, preprocessing = self.study, candidate.model, candidate.preprocessing
        weights = self._initial_weights(model, preprocessing, self.work)

        def images(target: str) -> Images:
            return self._images(target, fold, preprocessing, arm.reads)

        encoder = None
        if model.frozen:
            encoder = self._encoder(
                model, preprocessing, candidate.train.precision, None if weights else seed
            )
        trial = Trial(
            root=self.work / "trials",
            methods=candidate.training_methods,
            model=model,
            settings=candidate.train,
            preprocessing=preprocessing,
            train=images("train"),
            validation=images("validation"),
            seed=seed,
            attribute=study.primary.attribute,
            initial_weights=weights,
            task=Task.EXCLUSIVE if arm.reads else study.data.task,
            brain_masks=preprocessing.volumetric and bool(self.cohorts[OWN].rows["mask"].notna().any()),
            encoder=encoder,
        )
        targets = [
            "validation",
            "test",
            *(() if arm.point else study.external),
            *([DISTORTED] if arm.reads else []),
        ]
        # A stratified model's features come from a different network for each group, which gives the group away.
        probed = study.shortcuts.probe and not (arm.reads or arm.point or trial.route_by)
        return Evaluation(
            trial=trial,
            later_methods=tuple(spec for spec in candidate.methods if spec.kind.after_training),
            threshold=study.threshold,
            targets={target: images(target) for target in targets},
            probes=tuple(study.attributes) if probed else (),
        )

    def _find_encoder(
        self, model: ModelSettings, preprocessing: Preprocessing, precision: Precision, seed: int | None
    ) -> Encoder:
        if self.study.data.features:
            hashes = [
                array_fingerprint(np.sort(each.pixel_hashes(preprocessing))) for each in self.sharded.values()
            ]
            root = self.work / "features" / f"given-{fingerprint(hashes)}"
            design = ModelSettings(name=model.name)
            encoder = Encoder(root, design, preprocessing.shape, preprocessing.channels, "auto", weights=None)
        else:
            encoder = find_encoder(model, preprocessing, precision, seed, self.work)
        return self._encoders.setdefault(encoder, encoder)  # one object, so that its file is hashed once

    def _find_images(
        self, target: str, fold: Fold, preprocessing: Preprocessing, reads: str | None
    ) -> Images:
        name, which = self.locate(target, fold)
        sharded, rows = self.sharded[name], self._rows[name].take(which)
        return Images(
            rows=rows.reading(reads) if reads else rows,
            shards=sharded.shards[preprocessing],
            pixels=sharded.pixel_hashes(preprocessing)[which],
            distorted=target == DISTORTED,
        )


def count_trials(study: Study, arms: Iterable[Arm]) -> int:
    """Those that train by epochs, and so need workers; at least 1. Arms that differ only after training share one."""
    trials = set()
    for arm in arms:
        for index, each in enumerate(arm.candidates):
            recipe = repr((each.training_methods, each.model, each.train, arm.reads))
            trials |= {(recipe, seed) for seed in study.seeds[: 1 if index else None] if not each.converges}
    return max(1, len(trials) * (study.data.split.folds or 1))


def _group_names(cohort: Cohort) -> dict[str, tuple[str, ...]]:
    """The groups that models know. One that only test patients have must not shape a network."""
    learnt_from = cohort.rows[cohort.splits.isin(["train", "validation"]).any(axis=1)]
    return {
        attribute: tuple(group_order(learnt_from[attribute]) or group_order(cohort.rows[attribute]))
        for attribute in cohort.attributes
    }
