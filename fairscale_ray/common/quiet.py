"""The switches that keep a Ray or an MLflow that we start on loopback and silent."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
_TOKEN = secrets.token_hex(32)  # one per process, since Ray remembers the first that it sees


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def local_ray_environment() -> Iterator[dict[str, str]]:
    """Variables for a Ray on this machine alone.

    A Ray head asks the cloud metadata addresses where it is, even with usage statistics off, unless
    ~/ray_bootstrap_config.yaml exists. So it gets a home of its own, with links to all that the user's holds.
    """
    with tempfile.TemporaryDirectory(prefix="fairscale-ray-home-") as folder:
        home = Path(folder)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().glob("*"):
            if not (home / entry.name).exists():
                (home / entry.name).symlink_to(entry)
        loopback = "lo0" if os.uname().sysname == "Darwin" else "lo"
        yield NO_TELEMETRY | {
            "HOME": folder,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process fewer per trial; no node here is drained
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
