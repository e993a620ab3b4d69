"""Timing whole commands."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml


def timed(*command, every=5):
    """Seconds, and the peak memory of all its processes together, in GB."""
    started, peak = time.perf_counter(), 0
    log = tempfile.TemporaryFile("w+")  # noqa: SIM115
    process = psutil.Popen([sys.executable, "-m", *map(str, command)], stdout=log, stderr=log)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
        with suppress(psutil.TimeoutExpired):
            process.wait(every)
    with log:
        log.seek(0)
        assert process.returncode == 0, (command, log.read()[-2000:])
    return time.perf_counter() - started, peak / 1e9


def time_command(*words, every=0.5):
    return timed("fairscale_ray", *words, every=every)


def run(study, out, every=5):
    (file := Path(f"{out}.yaml")).write_text(yaml.safe_dump(study))
    return time_command("run", file, "--out", out, every=every)
