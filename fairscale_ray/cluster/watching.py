"""Following trials while Tune runs them. Tune's loop waits for its callbacks, so a thread does the reading."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from fairscale_ray.cluster.connecting import Patience
from fairscale_ray.cluster.trainable import Work
from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.training.progress import seconds_between_looks
from fairscale_ray.training.trial import History

Watch = Callable[[int, float, History], None]
"""Gets a trial's index, its share done and its history."""


class Watcher(tune.Callback):
    def __init__(self, work: Work, watch: Watch, patience: Patience) -> None:
        self.work, self.watch, self.patience = work, watch, patience
        self.states: dict[int, str] = {}
        self.ended: set[int] = set()
        self.looked = time.monotonic()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self.states = {trial.config["trial"]: trial.status for trial in trials}
        if time.monotonic() - self.looked > 1:
            self.looked = time.monotonic()
            self.patience.has_room(self.work.layout, self.work.cluster.nodes())

    @contextmanager
    def watching(self) -> Iterator[None]:
        done, pause = Event(), seconds_between_looks(self.work.trials[0][0].trial.progress_file) / 2

        def follow() -> None:
            while not done.wait(pause):
                try:
                    self._look()
                except OSError:  # the next look makes up for it
                    traceback.print_exc()

        (thread := Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
        thread.join()

    def _look(self) -> None:
        for index, state in self.states.items():
            if state == TuneTrial.RUNNING:
                if progress := whole_json(self.work.trials[index][0].trial.progress_file):
                    self.watch(index, 0.95 * progress["done"], progress["history"])
            elif state in (TuneTrial.TERMINATED, TuneTrial.ERROR) and index not in self.ended:
                self.ended.add(index)
                self.watch(index, 1.0, [])
