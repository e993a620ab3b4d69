"""Kill a study at random moments until it has died 20 times, and compare it with one left alone:
`python -m benchmarks.kills`."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import driving
import pandas as pd
import psutil

KILLS, EPOCHS = 20, 12
STUDY = {
    "methods": ["augment+adversarial", "resample+fairalm+tta"],
    "seeds": [0, 1],
    "data.phantom.train": 1000,
    "train.epochs": EPOCHS,
    "train.patience": None,
}


def stage(out):
    if (out / "report.html").exists() or len(list(out.glob("work/trials/*/*/scores-*"))) == 8:
        return "reporting"
    return (
        "training"
        if list(out.glob("work/trials/*"))
        else "preparing"
        if list(out.glob("work/shards/*"))
        else "starting"
    )


def strike(process, victim):
    """Whether there was such a victim."""
    if victim == "worker":
        workers = [
            child
            for child in driving.family(process)
            if child.name().startswith(("ray::Implicit", "ray::Read"))
        ]
        return bool(workers) and not workers[0].kill()
    os.killpg(process.pid, signal.SIGINT) if victim == "Ctrl-C" else process.kill()
    return True


def main(folder):
    file, draw, kills, rounds = driving.study_file(folder, STUDY), random.Random(0), Counter(), 0
    started = time.monotonic()
    driving.command("run", file, "--out", folder / "whole")
    duration, expected = time.monotonic() - started, driving.predictions(folder / "whole")
    while kills.total() < KILLS:
        out, process = folder / f"killed-{(rounds := rounds + 1)}", None
        while process is None or process.poll() != 0:
            assert process is None or process.returncode in (None, 130, -signal.SIGINT, -signal.SIGKILL), (
                process.stdout.read()
            )
            if process is None or process.returncode is not None:
                process = driving.start("run", file, "--out", out)
            with suppress(subprocess.TimeoutExpired):
                process.wait(draw.uniform(0.05, 0.7) * duration if kills.total() < KILLS else None)
                continue
            victim, during = draw.choice(["driver", "Ctrl-C", "worker"]), stage(out)
            with suppress(psutil.NoSuchProcess):
                kills[victim, during] += strike(process, victim)
            if victim != "worker":
                process.wait()
        found = driving.predictions(out)
        assert found.keys() == expected.keys()
        for name, table in expected.items():
            pd.testing.assert_frame_equal(found[name], table, check_exact=True)
        driving.assert_tracked_once(out, trials=len(expected), epochs=EPOCHS)
    print(pd.Series(+kills).unstack(fill_value=0))
    print(
        f"{kills.total()} kills over {rounds} studies: every prediction identical, and one MLflow run per trial."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
