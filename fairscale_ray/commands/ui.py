"""`ui`: MLflow's UI on a study's output folder."""

import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from fairscale_ray.common.errors import InputError, RunError
from fairscale_ray.common.quiet import NO_TELEMETRY, environment
from fairscale_ray.tracking.local_store import (
    ARTIFACTS,
    DATABASE,
    database_uri,
    open_store,
    ranking_page,
)

HOST = "127.0.0.1"
SECONDS_TO_START = 120


@dataclass(frozen=True)
class Server:
    """Runs until `stop`, or the end of a `with` block."""

    url: str
    """The server's, which is also a tracking URI."""
    ranking: str
    """The page that lists the methods, with the smallest primary gap first."""
    process: subprocess.Popen[bytes]

    def stop(self) -> None:
        if self.process.poll() is None:
            parent = psutil.Process(self.process.pid)
            family = [parent, *parent.children(recursive=True)]
            for member in family:
                member.terminate()
            for straggler in psutil.wait_procs(family, 10)[1]:
                straggler.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def ui(folder: str | os.PathLike[str], port: int = 5000) -> Server:
    """Start the UI on loopback and return once it answers."""
    database = Path(folder).expanduser().absolute() / DATABASE
    if not database.is_file():
        raise InputError(f"{folder} has no mlflow.db. Give the --out of a run that used no tracking server.")
    with environment(NO_TELEMETRY):
        open_store(database.parent)
    return start_server(database, port, ranking_page(database))


def start_server(database: Path, port: int, page: str = "") -> Server:
    if _answers(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    options = {
        "--backend-store-uri": database_uri(database),
        "--artifacts-destination": database.with_name(ARTIFACTS),
        "--host": HOST,
        "--port": port,
        "--workers": 1,
    }
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        *(f"{name}={value}" for name, value in options.items()),
    ]
    url = f"http://{HOST}:{port}"
    variables = os.environ | NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (log := database.with_name("ui.log")).open("a") as output:
        server = Server(
            url, url + page, subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        )
    deadline = time.monotonic() + SECONDS_TO_START
    while not _answers(port):
        if server.process.poll() is not None or time.monotonic() > deadline:
            server.stop()
            raise RunError(f"MLflow did not start. See {log}.")
        time.sleep(0.2)
    return server


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
