"""Claiming an output folder for one run at a time."""

import ctypes
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairscale_ray.common.errors import InputError, RunError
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


class _LeaseLost(BaseException):
    """Not an Exception, so that nothing on its way out takes it for one trial's failure."""


@contextmanager
def _lease(out: Location) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting an object; one that stays the same is abandoned."""
    lease, me = out / "work" / "lease", uuid.uuid4().hex
    done, holder = threading.Event(), ctypes.c_ulong(threading.get_ident())

    def read() -> str | None:
        try:
            return lease.read_bytes().decode()
        except FileNotFoundError:
            return None

    def is_mine() -> bool:
        return (read() or me).startswith(me)

    if seen := read():
        time.sleep(3 * HEARTBEAT_SECONDS)
        if read() not in (seen, None):
            raise _busy(out)
    lease.write_text(me)
    time.sleep(1)  # of two runs that start together, the later writer wins
    if not is_mine():
        raise _busy(out)

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            # If the bucket stays away another run may take over, and a later beat sees that.
            with suppress(OSError):
                if not is_mine():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(holder, ctypes.py_object(_LeaseLost))
                    return
                lease.write_text(f"{me} {time.time_ns()}")

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        try:
            yield
        finally:
            done.set()
            heart.join()
            if is_mine():
                lease.remove()
    except _LeaseLost:
        raise RunError(
            f"Another run has taken over {out}, so this one stopped. Finished work is kept."
        ) from None
