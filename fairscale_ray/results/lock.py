"""Claiming an output folder for one run at a time."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fairscale_ray.common.errors import InputError
from fairscale_ray.common.storage import Location

HEARTBEAT_SECONDS = 3.0


def lock(out: Location) -> AbstractContextManager[None]:
    return _file_lock(out) if out.is_local else _lease(out)


def _busy(out: Location) -> InputError:
    return InputError(f"Another run is using {out}. Wait for it to end, or choose another --out.")


@contextmanager
def _file_lock(out: Location) -> Iterator[None]:
    """The kernel releases it when its holder dies."""
    work = Path(str(out), "work")
    work.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(work / "lock").acquire(timeout=0)
    except Timeout:
        raise _busy(out) from None
    with held:
        for folder in ("work", "models", "predictions"):
            for abandoned in Path(str(out), folder).rglob(f".{'[0-9a-f]' * 32}.partial"):
                abandoned.unlink(missing_ok=True)
        yield


@contextmanager
def _lease(out: Location) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting an object; one that stays the same is abandoned."""
    lease, done = out / "work" / "lease", threading.Event()
    if lease.exists():
        seen = lease.read_bytes()
        time.sleep(3 * HEARTBEAT_SECONDS)
        if lease.exists() and lease.read_bytes() != seen:
            raise _busy(out)
    lease.write_text(mine := uuid.uuid4().hex)
    time.sleep(1)  # of two runs that start together, the later writer wins
    if lease.read_bytes() != mine.encode():
        raise _busy(out)

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            lease.write_text(uuid.uuid4().hex)

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        lease.remove()
