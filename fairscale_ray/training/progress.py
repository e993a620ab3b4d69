"""How far a trial is, for the driver."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Thread

import numpy as np

from fairscale_ray.common.rows import Rows
from fairscale_ray.common.small_cells import enough
from fairscale_ray.common.storage import Location
from fairscale_ray.training.trial import History, Trial


def seconds_between_looks(progress_file: Location) -> float:
    """Each request to a bucket takes time and money."""
    return 2.0 if progress_file.is_local else 20.0


@dataclass
class Progress:
    """The curves of a trial's networks follow one another."""

    trial: Trial
    networks: int
    writes: bool
    history: History = field(default_factory=list)
    hidden: dict[str, float] = field(default_factory=dict)
    networks_done: int = 0
    latest: History = field(default_factory=list)
    next_write: float = 0.0
    writer: Thread | None = None

    def begin(self, train: Rows, validation: Rows) -> None:
        """A history goes into the report and MLflow, so a loss that rests on too few patients is left out."""
        sources = {"train-loss": train, "loss": validation}
        self.hidden = {name: np.nan for name, rows in sources.items() if not enough(rows.count_patients())}

    def observe(self, epochs_done: float, latest: History) -> None:
        self.latest = latest
        if (
            self.writes
            and time.monotonic() > self.next_write
            and not (self.writer and self.writer.is_alive())
        ):
            share = (self.networks_done + epochs_done / max(1, self.trial.settings.epochs)) / self.networks
            self.writer = Thread(target=self._write, args=(share, self._with(latest)))
            self.writer.start()
            self.next_write = time.monotonic() + seconds_between_looks(self.trial.progress_file)

    def pause(self) -> None:
        self.finish()
        if self.writes:
            self.trial.paused_file.write_json(self._with(self.latest))

    def end(self, latest: History) -> None:
        self.history = self._with(latest)
        self.networks_done += 1

    def finish(self) -> None:
        if self.writer:
            self.writer.join()

    def _write(self, share: float, history: History) -> None:
        with suppress(OSError):  # no result depends on it
            self.trial.progress_file.write_json({"done": share, "history": history})

    def _with(self, latest: History) -> History:
        return [*self.history, *(epoch | self.hidden for epoch in latest)]
