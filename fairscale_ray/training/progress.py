"""How far a trial is, for the driver and for Tune."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fairscale_ray.common.rows import Rows
from fairscale_ray.common.small_cells import enough
from fairscale_ray.training.trial import History, Trial

SECONDS_BETWEEN_PROGRESS = 2.0
Report = Callable[[dict[str, float]], None]
"""Hears of each epoch."""


@dataclass
class Progress:
    """The curves of a trial's networks follow one another."""

    trial: Trial
    networks: int
    writes: bool
    report: Report
    history: History = field(default_factory=list)
    hidden: dict[str, float] = field(default_factory=dict)
    networks_done: int = 0
    epochs_reported: int = 0
    last_written: float = 0.0

    def begin(self, train: Rows, validation: Rows) -> None:
        """A history goes into the report and MLflow, so a loss that rests on too few patients is left out."""
        sources = {"train-loss": train, "loss": validation}
        self.hidden = {name: np.nan for name, rows in sources.items() if not enough(rows.count_patients())}

    def observe(self, epochs_done: float, latest: History) -> None:
        if self.writes and time.monotonic() - self.last_written > SECONDS_BETWEEN_PROGRESS:
            share = (self.networks_done + epochs_done / self.trial.settings.epochs) / self.networks
            self.trial.progress_file.write_json({"done": share, "history": self._with(latest)})
            self.last_written = time.monotonic()
        if (epochs := len(self.history) + len(latest)) > self.epochs_reported:
            self.epochs_reported = epochs
            self.report({**latest[-1], "epoch": epochs})

    def end(self, latest: History) -> None:
        self.history = self._with(latest)
        self.networks_done += 1

    def _with(self, latest: History) -> History:
        return [*self.history, *(epoch | self.hidden for epoch in latest)]
