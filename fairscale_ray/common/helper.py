"""A second Python process, so that a library which is slow to import and to run takes another core.

Unlike a pool's worker, it runs nothing of the caller's script again, and ends at once however the caller does.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any


class Helper:
    """Makes calls in the order given. One that raises ends it, and then `ask` raises OSError or EOFError."""

    def __init__(self) -> None:
        self._pipe, other_end = Pipe()
        self._sending = Lock()
        with other_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(other_end.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[other_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def tell(self, function: Callable[..., object], *arguments: Any) -> None:
        """Returns without waiting."""
        with self._sending, suppress(OSError):
            self._pipe.send((False, function, arguments))

    def ask[T](self, function: Callable[..., T], *arguments: Any) -> T:
        with self._sending:
            self._pipe.send((True, function, arguments))
            return self._pipe.recv()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


def _serve(pipe: Connection) -> None:
    gc.set_threshold(100_000)  # as in the command
    calls: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                calls.put(pipe.recv_bytes())
        finally:
            os._exit(0)

    Thread(target=listen, daemon=True).start()
    while True:
        is_awaited, function, arguments = pickle.loads(calls.get())
        result = function(*arguments)
        if is_awaited:
            pipe.send(result)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
