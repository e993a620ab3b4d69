"""Following trials through their progress files. A thread reads them, since Tune's loop waits for its callbacks."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread

from fairscale_ray.common.wholeness import whole_json
from fairscale_ray.training.progress import seconds_between_looks
from fairscale_ray.training.trial import History, Trial


@dataclass
class Follower:
    trials: Sequence[Trial]
    progress: Callable[[float], None]
    """Gets the trials done, in fractions."""
    watch: Callable[[int, History], None]
    running: list[int] = field(default_factory=list)
    ended: list[int] = field(default_factory=list)
    shares: dict[int, float] = field(default_factory=dict)
    """Kept between looks, since a trial has no progress file while it scores."""

    @contextmanager
    def following(self) -> Iterator[None]:
        done, pause = Event(), seconds_between_looks(self.trials[0].progress_file) / 2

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
        self.shares |= dict.fromkeys(self.ended, 1.0)
        for index in self.running:
            if noted := whole_json(self.trials[index].progress_file):
                self.shares[index] = 0.95 * noted["done"]
                self.watch(index, noted["history"])
        self.progress(sum(self.shares.values()))
