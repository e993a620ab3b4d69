"""The search among an arm's candidates, and its record. Each fold has its own, on its own validation patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import pandas as pd

from fairscale_ray.common.errors import Failure
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.wholeness import is_whole, whole_json
from fairscale_ray.planning.arms import Arm
from fairscale_ray.planning.plan import Fold, Plan, PlannedModel
from fairscale_ray.planning.selection import validation_table
from fairscale_ray.training.monitoring import merit
from fairscale_ray.training.trial import Trial

FINALISTS = 2  # at least, so that `select` has a choice


class Outcome(StrEnum):
    FINISHED = "finished"
    STOPPED = "stopped early"
    DIVERGED = "diverged"
    FAILED = "failed"  # or never tried; the next run tries it


@dataclass(frozen=True)
class SearchResult:
    outcomes: list[Outcome]
    picked: int | None
    table: pd.DataFrame
    """A row per candidate: its outcome and, if it finished, its validation figures."""
    failures: dict[str, str]
    """The cause, by title, for each candidate that failed; for all if none finished."""


@dataclass(frozen=True)
class Search:
    plan: Plan
    arm: Arm
    fold: Fold

    @cached_property
    def models(self) -> list[PlannedModel]:
        """Each candidate with the first seed."""
        seed = self.plan.study.seeds[0]
        return [self.plan.model(self.arm, candidate, seed, self.fold) for candidate in self.arm.candidates]

    @property
    def title(self) -> str:
        return self.arm.name if self.fold is None else f"{self.arm.name}, fold {self.fold}"

    @property
    def record_file(self) -> Location:
        keys = [model.evaluation.key.digest for model in self.models]
        return self.plan.work / "searches" / f"{fingerprint(keys, self.arm.stop_early)}.json"

    def unfinished(self) -> list[PlannedModel]:
        """The candidates to train: all without validation scores, but for those recorded as stopped or diverged."""
        outcomes = self._recorded_outcomes()
        return [
            model
            for model, outcome in zip(self.models, outcomes, strict=True)
            if outcome in (Outcome.FINISHED, Outcome.FAILED) and not _is_validated(model)
        ]

    def rounds(self) -> list[int]:
        """The epochs after which half of the candidates are stopped: a quarter of the way, and at twice that.

        A later round would save few epochs, and start the workers again.
        """
        epochs = max(candidate.train.epochs for candidate in self.arm.candidates)
        rounds, epoch, left = [], max(1, epochs // 4), len(self._trials()) if self.arm.stop_early else 0
        while left > FINALISTS and 2 * epoch <= epochs:
            rounds.append(epoch)
            epoch, left = 2 * epoch, _survivors(left)
        return rounds

    def still_running(self, rounds: Sequence[int]) -> list[PlannedModel]:
        """The candidates that these rounds do not stop. It follows from their curves, so a resumed search agrees."""
        trials = self._trials()
        stopped: set[Location] = set()
        monitor, places = self.arm.candidates[0].train.monitor, len(trials)
        for epoch in rounds:
            merits = {
                trial.folder: max(merit(each, monitor) for each in trial.history()[:epoch])
                for trial in trials
                if trial.folder not in stopped and _has_reached(trial, epoch)
            }
            places = _survivors(places)
            stopped.update(sorted(merits, key=merits.__getitem__, reverse=True)[places:])
        return [model for model in self.models if model.trial.folder not in stopped]

    def _trials(self) -> list[Trial]:
        """Candidates that differ only after training share one."""
        return list({model.trial.folder: model.trial for model in self.models}.values())

    def conclude(self, tried: Sequence[PlannedModel], failed: Mapping[PlannedModel, Failure]) -> SearchResult:
        """Given the candidates that were just trained, and those of them that failed. Writes nothing."""

        def outcome_of(model: PlannedModel, recorded: Outcome) -> Outcome:
            if recorded is not Outcome.STOPPED and _is_validated(model):
                return Outcome.FINISHED
            if model in failed:
                return Outcome.DIVERGED if failed[model].diverged else Outcome.FAILED
            return Outcome.STOPPED if model in tried else recorded

        outcomes = list(map(outcome_of, self.models, self._recorded_outcomes()))
        table = pd.DataFrame({"method": self.title, "candidate": list(map(str, self.arm.candidates))})
        finalists = [index for index, outcome in enumerate(outcomes) if outcome == Outcome.FINISHED]
        picked = None
        if finalists:
            figures = validation_table({str(index): [self.models[index]] for index in finalists}, self.plan)
            table = table.join(figures.drop(columns="name").set_axis(finalists))
            picked = self._recorded_pick(finalists)
            picked = finalists[figures["picked"].argmax()] if picked is None else picked
        table = table.assign(picked=table.index == picked, outcome=list(map(str, outcomes)))
        failures = {
            f"{model.title}, {model.candidate}": failed[model].reason if model in failed else f"It {outcome}."
            for model, outcome in zip(self.models, outcomes, strict=True)
            if outcome is Outcome.FAILED or picked is None
        }
        return SearchResult(outcomes, picked, table, failures)

    def record(self, outcomes: list[Outcome], picked: int | None) -> None:
        self.record_file.write_json({"outcomes": outcomes, "rule": self._rule, "picked": picked})

    @property
    def _rule(self) -> str:
        """All that the pick rests on, besides the scores."""
        study = self.plan.study
        groups = self.models[0].trial.validation.hashes([study.primary.attribute])
        return fingerprint(study.select.stated(), study.primary, groups)

    def _recorded_outcomes(self) -> list[Outcome]:
        record = whole_json(self.record_file)
        return list(map(Outcome, record["outcomes"])) if record else [Outcome.FAILED] * len(self.models)

    def _recorded_pick(self, finalists: list[int]) -> int | None:
        """It stands while the same candidates have finished and the rule is the same."""
        record = whole_json(self.record_file)
        finished = [index for index, each in enumerate(self._recorded_outcomes()) if each == Outcome.FINISHED]
        return record["picked"] if record and record["rule"] == self._rule and finished == finalists else None


def _survivors(candidates: int) -> int:
    return max(FINALISTS, -(-candidates // 2))


def _has_reached(trial: Trial, epoch: int) -> bool:
    """Or has ended by itself. One that failed takes no other's place."""
    return trial.is_paused_at(epoch) or (trial.is_trained() and not trial.converges and bool(trial.history()))


def searches_of(plan: Plan) -> list[Search]:
    return [Search(plan, arm, fold) for arm in plan.arms if arm.is_searched for fold in plan.folds]


def _is_validated(model: PlannedModel) -> bool:
    return model.evaluation.has_model() and is_whole(model.evaluation.scores_file("validation"))
