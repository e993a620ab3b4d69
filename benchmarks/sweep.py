"""Whole studies through the installed command, from raw files to the report."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import yaml

from benchmarks import plain
from benchmarks.timing import row

METHODS, SEEDS, EPOCHS, SIZE = ("baseline", "augment", "reweigh", "augment+reweigh"), (0, 1, 2), 3, 64


def timed(*command, every=5):
    """Seconds, and the peak memory of all its processes together, in GB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
        with suppress(psutil.TimeoutExpired):
            process.wait(every)
    assert process.returncode == 0, command
    return time.perf_counter() - started, peak / 1e9


def run(study, out, every=5):
    (file := Path(f"{out}.yaml")).write_text(yaml.safe_dump(study))
    return timed("fairscale_ray", "run", file, "--out", out, every=every)


def plain_sweep(root, out):
    """The same trials in turn, with an AUROC and a TPR per group where we give intervals, a report and MLflow."""
    import timm
    import torch
    from sklearn.metrics import roc_auc_score, roc_curve

    table = pd.read_csv(f"{root}/manifest.csv").assign(path=lambda rows: root + "/" + rows["path"])
    train, validation, test = (table[table["split"] == split] for split in ("train", "validation", "test"))
    labels = torch.tensor(train[["Opacity", "Nodule"]].to_numpy(), dtype=torch.float32)
    share = lambda *keys: train.groupby(list(keys))["path"].transform("size").to_numpy() / len(train)  # noqa: E731
    weights = torch.tensor(
        np.array([share("sex") * share(y) / share("sex", y) for y in ("Opacity", "Nodule")]).T
    ).float()
    clean, views, records = (
        [plain.transform()],
        [plain.transform(kind) for kind in plain.distortions() * 3],
        [],
    )
    for method in METHODS:
        for seed in SEEDS:
            torch.manual_seed(seed)
            network = timm.create_model("resnet18", True, in_chans=1, num_classes=2)
            steps = (
                [plain.transform(plain.A.OneOf(plain.distortions(), p=1))] if "augment" in method else clean
            )
            batches = plain.loader(list(train["path"]), SIZE, steps, 32, True)
            optimizer = torch.optim.AdamW(network.parameters())
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * len(batches))
            for _ in range(EPOCHS):
                plain.train_epoch(
                    network, optimizer, batches, labels, weights if "reweigh" in method else None, schedule
                )
                plain.score(network, plain.loader(list(validation["path"]), SIZE, clean))
            tuning, scores = (
                plain.score(network, plain.loader(list(rows["path"]), SIZE, views, 8))
                for rows in (validation, test)
            )
            fpr, tpr, cuts = roc_curve(validation["Opacity"], tuning[:, 0])
            rates = (
                test.assign(called=scores[:, 0] >= cuts[np.argmax(tpr - fpr)])
                .query("Opacity == 1")
                .groupby("sex")["called"]
            )
            records.append(
                {
                    "method": method,
                    "auroc": roc_auc_score(test[["Opacity", "Nodule"]], scores),
                    **rates.mean(),
                }
            )
    pd.DataFrame(records).to_csv(out)


def whole_sweep(folder):
    study = plain.phantom_study(folder, 256, SIZE, train=700, validation=60, test=200)
    study |= {"model": {"name": "resnet18"}, "train": {"epochs": EPOCHS}, "seeds": list(SEEDS)}
    ours = run(study | {"methods": [f"{method}+tta" for method in METHODS]}, f"{folder}/sweep")[0]
    theirs = timed("benchmarks.sweep", study["data"]["root"], f"{folder}/plain.csv")[0]
    found = pd.read_csv(f"{folder}/sweep/metrics.csv").query(
        "seed == 'mean' and label == 'macro' and group == 'all' and metric == 'auroc'"
    )
    agree = f"mean AUROC {found['estimate'].mean():.3f} and {pd.read_csv(f'{folder}/plain.csv')['auroc'].mean():.3f}"
    yield row("4 methods × 3 seeds with `tta`, resnet18, 64 px", "a plain script", ours, theirs, agree)


def one_more_trial(folder):
    study = plain.phantom_study(folder, 32, 32, train=30, validation=10, test=10)
    study |= {"model": {"name": "small"}, "train": {"epochs": 1, "concurrent_trials": 1}}
    # The first run only warms the caches.
    _, one, many = (
        run(study | {"seeds": list(range(count))}, f"{folder}/seeds-{count}")[0] for count in (2, 1, 41)
    )
    yield row("A study of one tiny trial, start to end", None, one, None)
    yield row("One more one-worker trial, with its audit and MLflow run", None, (many - one) / 40, None)


def growth(folder):
    for times in (1, 10):
        study = plain.phantom_study(
            folder, 64, 64, train=1400 * times, validation=200 * times, test=400 * times
        )
        taken, memory = run(
            study | {"model": {"name": "small"}, "train": {"epochs": 4}}, f"{folder}/growth-{times}"
        )
        yield row(
            f"A study of {2000 * times:,} patients, small CNN, 64 px: peak {memory:.1f} GB", None, taken, None
        )


def measure():
    with tempfile.TemporaryDirectory() as folder:
        for stage in (one_more_trial, growth, whole_sweep):
            yield from stage(folder)


if __name__ == "__main__":
    plain_sweep(*sys.argv[1:])
