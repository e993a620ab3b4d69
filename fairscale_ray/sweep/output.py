"""Claiming an output folder for one run at a time."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fairscale_ray.errors import InputError
from fairscale_ray.ownership import FINDINGS, INSPECTION_TABLES
from fairscale_ray.storage import Place
from fairscale_ray.study import Study

HEARTBEAT_SECONDS = 3.0


def check_output(out: Place, tracking_uri: str | None) -> None:
    if "/runtime_resources/working_dir_files/" in out.uri:
        raise InputError(
            "--out lies in the job's temporary folder, which Ray deletes. Give an absolute, shared path."
        )
    if not out.is_local and not tracking_uri:
        raise InputError(
            f"{out} cannot hold MLflow's database. Set tracking.uri or MLFLOW_TRACKING_URI to a server."
        )


def output_names(study: Study, tracking_uri: str | None) -> list[str]:
    """The files and folders that a run may write."""
    shortcuts = study.shortcuts
    wanted = {
        "searches.csv": any(arm.search for arm in study.methods),
        "probes.csv": shortcuts.probe,
        "attribute_networks.csv": shortcuts.networks,
        "saliency.csv": shortcuts.saliency,
        **dict.fromkeys(INSPECTION_TABLES, shortcuts.inspect),
        **dict.fromkeys(("mlflow.db", "mlflow-artifacts"), not tracking_uri),
    }
    always = (
        *FINDINGS,
        "selection.csv",
        "run.json",
        "study.resolved.yaml",
        "work",
        "models",
        "predictions",
        "ray.log",
    )
    return [*always, *(name for name, is_wanted in wanted.items() if is_wanted)]


def claim(out: Place) -> AbstractContextManager[None]:
    return _lock(out) if out.is_local else _lease(out)


def _busy(out: Place) -> InputError:
    return InputError(f"Another run is using {out}. Wait for it to end, or choose another --out.")


@contextmanager
def _lock(out: Place) -> Iterator[None]:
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
def _lease(out: Place) -> Iterator[None]:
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
