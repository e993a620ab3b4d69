"""From arms, seeds and folds to trials, each named by its settings and data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from fairscale_ray.cohort.recoding import Recoding
from fairscale_ray.cohort.splits import fold_splits
from fairscale_ray.errors import InputError
from fairscale_ray.feed.corpus import Corpus
from fairscale_ray.groups import group_order, source_columns
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods import METHODS
from fairscale_ray.storage import Place, fingerprint
from fairscale_ray.study import Study
from fairscale_ray.sweep.arms import Arm, Candidate
from fairscale_ray.sweep.cohorts import INTERNAL
from fairscale_ray.sweep.starts import find_start
from fairscale_ray.training.backbones import settled
from fairscale_ray.training.trial import Finish, Images, Trial


@dataclass(frozen=True, eq=False)
class Entry:
    """One model of the study: an arm with a seed, in one fold."""

    arm: Arm
    candidate: Candidate
    seed: int
    fold: int | None
    finish: Finish
    recoding: Recoding  # of the attributes that its model must be told

    @property
    def path(self) -> str:
        return f"{self.arm.name}/seed-{self.seed}" + ("" if self.fold is None else f"/fold-{self.fold}")

    @property
    def title(self) -> str:
        return self.path.replace("/", " ").replace("seed-", "seed ").replace("fold-", "fold ")


class Planner:
    def __init__(self, study: Study, corpora: Mapping[str, Corpus], work: Place) -> None:
        self.study, self.corpora, self.work = study, corpora, work
        cohort = corpora[INTERNAL].cohort
        self.splits = fold_splits(cohort, study.data)
        self.folds: list[int | None] = list(range(len(self.splits))) if study.data.split.folds else [None]
        names = {attribute: tuple(group_order(cohort.rows[attribute])) for attribute in cohort.attributes}
        if empty := [attribute for attribute, groups in names.items() if not groups]:
            raise InputError(
                f"No row states its {empty[0]}. Fill in that column, or remove it from data.attributes."
            )
        self.rows = {
            name: replace(corpus.arrays(names), patients=pd.factorize(corpus.cohort.rows["patient"])[0])
            for name, corpus in corpora.items()
        }
        self._images, self._start = cache(self._make_images), cache(find_start)

    def locate(self, target: str, fold: int | None) -> tuple[str, np.ndarray]:
        """The cohort that a split or external name refers to, and its rows there."""
        if target in self.study.external:
            return target, np.arange(len(self.rows[target]))
        return INTERNAL, np.flatnonzero(
            self.splits[fold or 0] == ("test" if target == "distorted" else target)
        )

    def table(self, target: str, fold: int | None) -> pd.DataFrame:
        """The manifest's rows for a target, in the order of its scores."""
        cohort, which = self.locate(target, fold)
        return self.corpora[cohort].cohort.rows.iloc[which]

    def entry(self, arm: Arm, candidate: Candidate, seed: int, fold: int | None) -> Entry:
        study, view, primary = self.study, candidate.view, self.study.primary[1]
        during = tuple(part for part in candidate.parts if not METHODS[part.name].after_training)
        after = tuple(part for part in candidate.parts if METHODS[part.name].after_training)
        used, trained_on = (
            sorted({name for part in parts for name in part.settings.get("attributes", ())})
            for parts in (candidate.parts, during)
        )
        train, validation = (
            self._images(split, fold, view, tuple(sorted({primary, *trained_on})), arm.reads)
            for split in ("train", "validation")
        )
        trial = Trial(
            self.work / "trials",
            during,
            settled(candidate.model, view.shape),
            candidate.train,
            view,
            train,
            validation,
            seed,
            primary,
            self._start(candidate.model, view.shape, self.work),
            exclusive=arm.reads is not None,
            brain_masks=view.volumetric and bool(self.corpora[INTERNAL].cohort.rows["mask"].notna().any()),
        )
        names = ["validation", "test", *study.external, *(["distorted"] if arm.reads else [])]
        targets = {name: self._images(name, fold, view, tuple(used), arm.reads) for name in names}
        # A stratified model's features come from a different network for each group, which gives the group away.
        probed = (
            study.shortcuts.probe and not arm.reads and not any(METHODS[part.name].routes for part in during)
        )
        specs = {name: study.attributes[name] for name in used}
        finish = Finish(
            trial, after, study.threshold, targets, specs, tuple(study.attributes) if probed else ()
        )
        columns = [column for name in sorted(candidate.needed_attributes) for column in source_columns(name)]
        return Entry(arm, candidate, seed, fold, finish, Recoding.of(study.data, columns))

    def _make_images(
        self,
        target: str,
        fold: int | None,
        view: Preprocessing,
        attributes: tuple[str, ...],
        reads: str | None,
    ) -> Images:
        cohort, which = self.locate(target, fold)
        corpus, rows = self.corpora[cohort], self.rows[cohort].take(which)
        rows = rows.reading(reads) if reads else rows
        digest = fingerprint(rows.digest(attributes), corpus.pixel_digest(view, rows.slots))
        return Images(rows, corpus.shards[view], digest, distorted=target == "distorted")
