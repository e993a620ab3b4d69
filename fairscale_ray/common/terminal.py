"""Progress for the user, with the libraries' chatter sent to a log file."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 30


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(file=sys.stderr, quiet=quiet, markup=False, highlight=False, soft_wrap=True)

    def warn(self, text: str) -> None:
        """Even when quiet."""
        print(text, file=self.console.file, flush=True)

    def say(self, text: str) -> None:
        self.console.print(text)

    @contextmanager
    def progress(self, title: str, total: float) -> Iterator[Callable[[float], None]]:
        """Yields a function that takes the amount done so far. A log, or a notebook with no widgets, gets lines."""
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
        live = bool(find_spec("ipywidgets")) if self.console.is_jupyter else self.console.is_terminal
        options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False, "transient": True}
        bar = Progress(
            *columns, TimeRemainingColumn(), console=self.console, speed_estimate_period=3600, **options
        )
        task, started = bar.add_task(title, total=total), time.monotonic()
        last_line, first = started, None

        def update(done: float) -> None:
            nonlocal last_line, first
            if not done:
                return
            bar.update(task, completed=done)
            now = time.monotonic()
            if first is None:  # starting up says nothing about the pace
                last_line, first = now, (now, done)
            if not live and first[1] < done < total and now - last_line > SECONDS_BETWEEN_LINES:
                pace = (now - first[0]) / (done - first[1])
                last_line, left = now, timedelta(seconds=round(pace * (total - done)))
                self.say(f"{title}: {done / total:.0%}, about {left} left")

        if live:
            bar.start()
        try:
            yield update
        finally:
            if live:
                bar.stop()
        self.say(f"{title}: done in {time.monotonic() - started:.0f} s")


class _Stream:
    """Follows sys.stderr, for a log handler that would otherwise keep the one it saw first."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()


@contextmanager
def chatter_to(file: Path) -> Iterator[None]:
    def follow_stderr(*streams: object) -> None:
        for name in ("", *logging.root.manager.loggerDict):
            for handler in logging.getLogger(name).handlers:
                if type(handler) is logging.StreamHandler and handler.stream in streams:
                    handler.setStream(_Stream())

    file.parent.mkdir(parents=True, exist_ok=True)
    follow_stderr(sys.stderr)
    with file.open("a", buffering=1, errors="replace") as log, redirect_stdout(log), redirect_stderr(log):
        try:
            yield
        finally:
            follow_stderr(log)
