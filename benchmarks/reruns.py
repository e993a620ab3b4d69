"""What a study costs besides training: starting, running again, and its report. From the shell and from Python."""

import shutil
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import fairscale_ray
from benchmarks import heads, plain
from benchmarks.shell import run
from benchmarks.timing import row

REPEATS = 3
MARGINS = (0.05 + step / 100 for step in count())


def in_python(study, out):
    started = time.perf_counter()
    fairscale_ray.run(study, out, quiet=True)
    return time.perf_counter() - started


def medians_each_way(title, prepare):
    """`prepare` gives the study and its folder. In Python the median leaves out the first call's imports."""
    for way, timed in (("shell", lambda *given: run(*given)[0]), ("Python", in_python)):
        yield row(f"{title}: {way}", None, median(timed(*prepare()) for _ in range(REPEATS)), None)


def reruns(title, study, out):
    def new_margin():
        return study | {"audit": {"margin": next(MARGINS)}}, out

    run(study, out)
    yield from medians_each_way(f"{title}, with nothing to do", lambda: (study, out))
    yield from medians_each_way(f"{title}, with a new margin", new_margin)


def tiny(folder):
    study = plain.phantom_study(folder, 32, 32, train=100, validation=40, test=60)
    study |= {"model": {"name": "small"}, "train": {"epochs": 1}}
    yield from medians_each_way("One tiny trial", lambda: (study, tempfile.mkdtemp(dir=folder) + "/out"))
    yield from reruns("The same again", study, f"{folder}/tiny")
    for seeds in (2, 42):
        taken, _ = run(study | {"seeds": list(range(seeds))}, f"{folder}/seeds-{seeds}")
        yield row(f"{seeds} tiny trials, on Ray", None, taken, None)


def many_arms(folder, rows=5000):
    """As many labels and groups as a chest X-ray study has."""
    (root := Path(folder, "features")).mkdir()
    features, labels, group = heads.draw(rows, 64)
    np.save(root / "features.npy", features)
    random = np.random.default_rng(0)
    manifest = pd.DataFrame(labels.astype(int), columns=heads.LABELS).assign(
        patient=np.arange(rows), sex=np.where(group, "M", "F"), age=random.integers(18, 95, rows)
    )
    manifest.to_csv(root / "manifest.csv", index=False)
    data = {
        "root": str(root),
        "features": "features.npy",
        "labels": list(heads.LABELS),
        "attributes": ["sex", "age"],
    }
    arms = [
        {"method": "reweigh", "name": f"ridge-{ridge}", "settings": {"train.ridge": ridge}}
        for ridge in range(1, 61)
    ]
    yield from reruns("4 arms", {"data": data, "methods": arms[:4]}, f"{folder}/few")
    study, out = {"data": data, "methods": arms}, Path(folder, "many")
    yield from reruns("60 arms", study, out)

    def without_report():
        shutil.rmtree(out / "mlflow-artifacts")
        for name in ("mlflow.db", "report.html"):
            (out / name).unlink()
        return study, out

    yield from medians_each_way("60 arms, their audit, report and a new MLflow store", without_report)
    yield row(f"Their MLflow store: {(out / 'mlflow.db').stat().st_size / 1e6:.0f} MB", None, None, None)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        yield from tiny(folder)
        yield from many_arms(folder)
