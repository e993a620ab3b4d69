"""MLflow as a mirror of the output folder: a run per study, under it one per method, under those one per trial."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.common.tables import csv_text
from fairscale_ray.models.card import CARD
from fairscale_ray.tracking.entries import Destination, MethodEntry, TrialEntry
from fairscale_ray.tracking.pyfunc import save_pyfunc
from fairscale_ray.tracking.store import Run, Store

LOGGED_CARD = "fairscale.card"


class Mirror:
    def __init__(self, destination: Destination) -> None:
        self.destination, self.store = destination, Store(destination)

    def log_curves(self, method: MethodEntry) -> None:
        self.store.run([method.name], method.settings)
        for trial in method.trials:
            self.store.run([method.name, trial.title], trial.settings).add_curves(trial.history)
        self.store.save()

    def log_methods(self, methods: Sequence[MethodEntry]) -> None:
        endings: list[tuple[Run, float | None, bool]] = []
        for method in methods:
            known = [trial.seconds for trial in method.trials if trial.seconds is not None]
            run = self.store.run([method.name], method.settings, sum(known))
            trials = [self._fill(method, trial) for trial in method.trials]
            logged = (own.tags["model"] for own in trials if "model" in own.tags)
            run.tags |= {**method.tags, "model": next(logged, "not logged")}
            run.set_results(method.results)
            endings += [
                (own, trial.seconds, trial.failed) for own, trial in zip(trials, method.trials, strict=True)
            ]
            endings.append((run, sum(known) if known else None, not method.results))
        self.store.save()
        for ending in endings:
            self.store.close(*ending)
        self.store.delete_others()

    def log_tables(self, tables: Mapping[str, pd.DataFrame]) -> None:
        files = {f"{name}.csv": csv_text(table).encode() for name, table in tables.items()}
        self._log_files(self.store.run(), files)

    def close_study(self, failed: bool) -> None:
        """It has lasted as long as all the commands that built it."""
        run = self.store.run()
        self._log_files(run, {"report.html": (self.destination.out / "report.html").read_bytes()})
        self.store.close(run, run.seconds + time.time() - self.destination.began, failed)

    def _fill(self, method: MethodEntry, trial: TrialEntry) -> Run:
        run = self.store.run([method.name, trial.title], trial.settings, trial.seconds or 0)
        if not trial.failed:
            run.add_curves(trial.history)
            run.set_results(trial.results, in_detail=False)
            if trial.curves_by:
                run.tags["curves_by"] = trial.curves_by
            if trial.model:
                self._log_model(run, trial.model)
        return run

    def _log_model(self, run: Run, model: Location) -> None:
        """Again if its card has changed, as it does with the study's recoding."""
        card = (model / CARD).read_json()
        if run.held_tags.get(LOGGED_CARD) != fingerprint(card):
            encoder = self._log_encoder(card["encoder"]) if card.get("encoder") else None
            with tempfile.TemporaryDirectory() as scratch:
                self.store.add_artifacts(run, save_pyfunc(model, Path(scratch), encoder), "model")
        run.tags |= {"model": f"runs:/{run.id}/model", LOGGED_CARD: fingerprint(card)}

    def _log_encoder(self, name: str) -> str:
        """Once, in the study's run. Returns its URI."""
        run = self.store.run()
        if name not in run.held_tags | run.tags:
            self._log_files(run, {name: (self.destination.out / "models" / name).read_bytes()})
            run.tags[name] = "logged"
        return f"runs:/{run.id}/{name}"

    def _log_files(self, run: Run, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            self.store.add_artifacts(run, Path(folder))
