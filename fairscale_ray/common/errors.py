"""The errors that users see without a traceback."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple


class InputError(ValueError):
    """Bad input (exit code 2). The message names the cause and the mend."""


class RunError(RuntimeError):
    """Sound input, but the work could not finish (exit code 1)."""


class Diverged(RunError):
    """The loss became NaN. In a search, that is a candidate's result and no failure."""


class StorageError(OSError):
    """A disk or bucket did not answer. That says nothing about the file."""


class Failure(NamedTuple):
    """Why a trial did not finish."""

    reason: str
    diverged: bool = False


DISK_FULL = "The disk is full. Finished work is kept: free some space and run the same command again."


def is_full_disk(error: BaseException) -> bool:
    """By its text, since Arrow and Ray pass on the system's message without its number."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))


def explain_failure(error: BaseException) -> str:
    if is_full_disk(error):
        return DISK_FULL
    text = f"{type(error).__name__}: {error}".strip()
    if any(
        sign in text.lower() for sign in ("out of memory", "memoryerror", "allocate memory", "low on memory")
    ):
        return "Out of memory. Lower train.batch_size, data.image_size or train.concurrent_trials."
    return text.splitlines()[-1][:300]


@contextmanager
def failing_as(work: str, kind: type[Exception]) -> Iterator[None]:
    """An error of this kind becomes one line that names the work."""
    try:
        yield
    except kind as error:
        raise RunError(f"{work} failed: {explain_failure(error)}") from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists the choices when none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return (
        f"Choose from: {some(by_lower_case.values(), 30)}." if by_lower_case else "There is none to choose."
    )


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
