"""Gaps on the NIH sample, over repeated splits, through the installed command. The other scripts share this.

DINOv2-small embeds the images once, in FOLDER/encoded. Every split then takes those features as `data.features`.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.metrics import roc_auc_score

from fairscale_ray.feed.features import PLAIN
from fairscale_ray.study.loading import recipe_path
from tests import local

SPLITS, OVERALL_TPR = 8, 0.7


@dataclass(frozen=True)
class Tasks:
    """Labels that one study learns together. `skewed` keeps a fifth of the women's positives in training."""

    labels: tuple[str, ...]
    attribute: str
    skewed: bool = False

    @property
    def column(self):
        return self.attribute.split(":")[0]


def command(study, out):
    """On one thread, since several run at once."""
    out.parent.mkdir(parents=True, exist_ok=True)
    (file := Path(f"{out}.yaml")).write_text(yaml.safe_dump(study))
    words = [sys.executable, "-m", "fairscale_ray", "run", file, "--out", out]
    done = subprocess.run(words, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return out


def features_of(nih, folder):
    """A table of `image` and `features`."""
    if not (file := Path(folder, "dinov2.parquet")).exists():
        study = yaml.safe_load(recipe_path("nih-view").read_text())
        study["data"]["root"] = str(nih)
        plan, (model, *_) = local.plan(command(study, Path(folder, "encoded")), study=study)
        sharded = next(iter(plan.sharded.values()))
        vectors = model.trial.store(PLAIN).read(sharded.pixel_hashes(model.trial.preprocessing))
        pd.DataFrame({"image": sharded.cohort.rows["image"], "features": list(vectors)}).to_parquet(file)
    return file


def run_splits(nih, folder, all_tasks, methods):
    """Each study's output folder, by its tasks and split. Patients are split 60/40."""
    features = features_of(nih, folder)

    def run(tasks, split):
        data = {"format": "nih", "root": str(nih), "features": str(features), "labels": list(tasks.labels)}
        data |= {"attributes": [tasks.attribute], "split": {"test": 0.4, "seed": split}}
        if tasks.skewed:
            data["thin"] = [{"attribute": "sex", "group": "Female", "label": tasks.labels[0], "keep": 0.2}]
        arms = [{"method": method, "curve": {}} for method in methods]
        study = {"data": data, "methods": arms, "audit": {"resamples": 100}, "tracking": {"models": False}}
        return command(study, Path(folder, f"{tasks.labels[0]}-{tasks.column}-{tasks.skewed}-{split}"))

    keys = [(tasks, split) for tasks in all_tasks for split in range(SPLITS)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(keys, pool.map(lambda key: run(*key), keys), strict=True))


def tested(out, method, seed=0):
    return pd.read_parquet(out / "predictions" / method / f"seed-{seed}.parquet").query("split == 'test'")


def by_group(labels, scores, groups, called=None):
    """TPR, FPR and AUROC of each group with 10 rows of either class; unless `called`, at an overall TPR of 0.7."""
    if called is None:
        called = scores >= np.quantile(scores[labels == 1], 1 - OVERALL_TPR)
    rows = pd.DataFrame({"label": labels, "score": scores, "called": called, "group": groups})
    return [
        {
            "group": group,
            "tpr": own["called"][own["label"] == 1].mean(),
            "fpr": own["called"][own["label"] == 0].mean(),
            "auroc": roc_auc_score(own["label"], own["score"]),
        }
        for group, own in rows.groupby("group")
        if min((own["label"] == 0).sum(), (own["label"] == 1).sum()) >= 10
    ]


def task_name(tasks, label):
    return f"{label} by {tasks.column}" + ", skewed" * tasks.skewed


def measure_studies(folders, methods):
    rows = []
    for (tasks, split), out in folders.items():
        for method in methods:
            table = tested(out, method)
            for label in tasks.labels:
                found = by_group(
                    *(table[name].to_numpy() for name in (label, f"score_{label}", tasks.column))
                )
                rows += [
                    each | {"task": task_name(tasks, label), "method": method, "split": split}
                    for each in found
                ]
    return pd.DataFrame(rows)


def summary(rates):
    """Per task and method: the gaps between the groups' means over the splits, and the mean AUROC within groups.

    A gap's size in one split is mostly noise, which averaging the signed rates removes.
    """
    splits = rates.groupby(["task", "method", "group"])["split"].transform("size")
    in_every_split = rates[splits == rates.groupby("task")["split"].transform("nunique")]
    means = in_every_split.groupby(["task", "method", "group"], sort=False)[["tpr", "fpr", "auroc"]].mean()
    by_method = means.groupby(["task", "method"], sort=False)
    table = by_method[["tpr", "fpr"]].agg(np.ptp).assign(auroc=by_method["auroc"].mean())
    table["gap"] = table[["tpr", "fpr"]].mean(axis=1)
    table["cost"] = table["auroc"].xs("baseline", level="method") - table["auroc"]
    return table


def show(table, digits=3):
    table = table.round(digits).reset_index()
    for cells in (table.columns, ["---"] * table.shape[1], *table.to_numpy()):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
