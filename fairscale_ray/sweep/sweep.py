"""From a study to finished trials, doing only what is missing. Ray starts only if something is."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from fairscale_ray.cohort.manifest import Cohort
from fairscale_ray.feed.shards import Shards
from fairscale_ray.storage import Place, fingerprint
from fairscale_ray.study import Study
from fairscale_ray.sweep.arms import Arm, Candidate, study_arms
from fairscale_ray.sweep.copies import refuse_copies
from fairscale_ray.sweep.plan import Entry, Planner
from fairscale_ray.sweep.preparing import account_for_unreadable, build_corpora, lay_out_corpora, readable
from fairscale_ray.sweep.resources import Layout, lay_out
from fairscale_ray.sweep.selection import validation_table
from fairscale_ray.sweep.starts import fetch_start
from fairscale_ray.terminal import Terminal
from fairscale_ray.training.loop import History

if TYPE_CHECKING:
    from fairscale_ray.sweep.cluster import Cluster


def count_trials(study: Study, arms: Sequence[Arm]) -> int:
    """An upper bound: arms that differ only after training share a trial."""
    return sum(len(arm.candidates) + len(study.seeds) - 1 for arm in arms) * (study.data.split.folds or 1)


@dataclass
class Sweep:
    study: Study
    cohorts: Mapping[str, Cohort]
    out: Place
    terminal: Terminal
    stack: ExitStack  # owns the connection to Ray
    failures: dict[str, str] = field(default_factory=dict)
    searches: list[pd.DataFrame] = field(default_factory=list)
    served: dict[Shards, Shards] = field(default_factory=dict)
    shards_checked: bool = False

    def __post_init__(self) -> None:
        self.work, self.arms = self.out / "work", study_arms(self.study)
        self.corpora = lay_out_corpora(self.study, self.cohorts, self.arms, self.work)

    @cached_property
    def cluster(self) -> "Cluster":
        from fairscale_ray.sweep.cluster import connect

        for model in {candidate.model for arm in self.arms for candidate in arm.candidates}:
            fetch_start(model, self.study.data.shape, self.work)
        present = (corpus.cohort.rows.query("stamp != ''")["path"] for corpus in self.corpora.values())
        # Train frees the workers of a trial that was stopped early only if it can ask the dashboard about it.
        dashboard = self.study.train.workers > 1 and any(arm.stop_early for arm in self.arms)
        return self.stack.enter_context(
            connect(self.work, [path for paths in present for path in paths[:1]], dashboard)
        )

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.study.train, self.cluster.nodes(), count_trials(self.study, self.arms))

    @cached_property
    def planner(self) -> Planner:
        if not all(corpus.read_receipts() and not corpus.unreadable for corpus in self.corpora.values()):
            self._build_shards()
        account_for_unreadable(self.study, self.corpora, self.out, self.terminal)
        corpora = readable(self.corpora)
        refuse_copies(corpora, self.work)
        return Planner(self.study, corpora, self.work)

    def run(
        self, check: Callable[[Sequence[Entry]], None], watch: Callable[[Entry, History], None]
    ) -> list[Entry]:
        """Every entry, finished or in `failures`. `check` may refuse them first; `watch` follows their curves."""
        planner, seeds = self.planner, self.study.seeds

        def entries_of(arm: Arm, choose: Callable[[Arm, int | None], Candidate | None]) -> list[Entry]:
            chosen = {fold: choose(arm, fold) for fold in planner.folds}
            return [
                planner.entry(arm, pick, seed, fold)
                for seed in seeds
                for fold, pick in chosen.items()
                if pick
            ]

        plain = {
            arm: entries_of(arm, lambda arm, _: arm.candidates[0])
            for arm in self.arms
            if len(arm.candidates) == 1
        }
        check([entry for entries in plain.values() for entry in entries])
        entries = [entry for arm in self.arms for entry in plain.get(arm) or entries_of(arm, self._search)]
        check(entries)
        self._train(entries, "Training", watch)
        for entry in entries:
            if entry.finish.missing():
                self.failures.setdefault(entry.title, "It was interrupted. Run the same command again.")
        return entries

    def _build_shards(self) -> None:
        if not self.shards_checked:
            self.terminal.say(f"Trials: {self.layout}")  # refuses what cannot fit before any decoding
            build_corpora(self.corpora, self.terminal)
            self.shards_checked = True

    def decided(self, arm: Arm, fold: int | None, planner: Planner) -> Candidate | None:
        """The arm's one candidate, or the winner of its finished search."""
        if len(arm.candidates) == 1:
            return arm.candidates[0]
        entries, record = self._contest(arm, fold, planner)
        if not record.exists():
            return None
        finalists = _finalists(entries, record)
        if not all(map(_validated, finalists)):
            return None
        return arm.candidates[_outcome(entries, finalists, planner)["picked"].argmax()]

    def _contest(self, arm: Arm, fold: int | None, planner: Planner) -> tuple[list[Entry], Place]:
        """A search's candidates with the first seed, and the file that records which of them finished."""
        study = self.study
        entries = [planner.entry(arm, candidate, study.seeds[0], fold) for candidate in arm.candidates]
        rule = [study.select.model_dump(), study.primary, study.audit.primary.metric, arm.stop_early]
        key = fingerprint([entry.finish.folder.name for entry in entries], rule)
        return entries, self.work / "searches" / f"{key}.json"

    def _search(self, arm: Arm, fold: int | None) -> Candidate | None:
        """Each fold searches on its own validation patients, since another fold's are tested in this one."""
        entries, record = self._contest(arm, fold, self.planner)
        title, before = f"Searching {arm.name}", len(self.failures)
        if record.exists():  # the pick is made anew, from the scores of those that were not stopped
            finalists = _finalists(entries, record)
            self._train(
                [entry for entry in finalists if not _validated(entry)],
                title,
                lambda *_: None,
                searching=True,
            )
        else:
            finalists = entries
            self._train(entries, title, lambda *_: None, searching=True)
        if not (finalists := list(filter(_validated, finalists))):
            return None
        table = _outcome(entries, finalists, self.planner)
        if len(self.failures) == before and not record.exists():  # a rerun tries failed candidates again
            record.write_json(
                [
                    row if entry in finalists else {}
                    for entry, row in zip(entries, table.to_dict("records"), strict=True)
                ]
            )
        table.insert(0, "candidate", [_describe(candidate) for candidate in arm.candidates])
        table.insert(0, "method", arm.name if fold is None else f"{arm.name}, fold {fold}")
        self.searches.append(table)
        return arm.candidates[table["picked"].argmax()]

    def _train(
        self,
        entries: Iterable[Entry],
        title: str,
        watch: Callable[[Entry, History], None],
        searching: bool = False,
    ) -> None:
        by_trial: dict[Place, list[Entry]] = {}
        for entry in entries:
            if entry.finish.missing():
                by_trial.setdefault(entry.finish.trial.folder, []).append(entry)
        if not (trials := list(by_trial.values())):
            return
        from fairscale_ray.sweep.trainable import Work
        from fairscale_ray.sweep.tuning import run_trials, serve

        self._build_shards()
        needed = {
            images.shards for trial in trials for entry in trial for images in entry.finish.targets.values()
        }
        size = sum(corpus.bytes for corpus in self.corpora.values())
        self.served |= serve(needed - self.served.keys(), size, self.study.feed, self.cluster)
        finishes = [[entry.finish for entry in trial] for trial in trials]
        work = Work(
            finishes,
            self.served,
            self.layout,
            self.cluster,
            searching and trials[0][0].arm.stop_early,
        )
        shares = [0.0] * len(trials)
        with self.terminal.progress(f"{title}, {len(trials)} trial(s)", len(trials)) as update:

            def follow(index: int, share: float, history: History) -> None:
                shares[index] = share
                update(sum(shares))
                for entry in trials[index]:
                    watch(entry, history)

            failed = run_trials(work, follow)
        for index, reason in failed.items():
            for entry in trials[index]:
                self.failures[
                    f"{entry.title}, {_describe(entry.candidate)}" if searching else entry.title
                ] = reason


def _validated(entry: Entry) -> bool:
    return entry.finish.scores_file("validation").exists()


def _finalists(entries: Sequence[Entry], record: Place) -> list[Entry]:
    return [entry for entry, row in zip(entries, record.read_json(), strict=True) if "auroc" in row]


def _outcome(entries: Sequence[Entry], finalists: Sequence[Entry], planner: Planner) -> pd.DataFrame:
    """A row per candidate, with figures for the finalists."""
    table = validation_table({str(entries.index(entry)): [entry] for entry in finalists}, planner)
    table = table.set_index("name").reindex(list(map(str, range(len(entries))))).reset_index(drop=True)
    return table.assign(picked=table["picked"].eq(True))


def _describe(candidate: Candidate) -> str:
    values = {
        key: f"{value:.3g}" if isinstance(value, float) else value for key, value in candidate.choice.items()
    }
    if values.get("model.weights"):  # this goes into the report, which holds no path
        values["model.weights"] = Place.of(values["model.weights"]).name
    return ", ".join(f"{key}={value}" for key, value in values.items())
