"""Which methods `recommended` should be: python -m benchmarks.choose_recommended NIH FOLDER

None of these tasks is among those that `benchmarks.real_gaps` reports. A candidate is safe if it costs at most 0.01
in within-group AUROC on average over each kind of task, and at most 0.02 on any one. The safe one with the smallest
mean gap is chosen, once for converged heads and once for networks that are trained by epochs.

No candidate needs the attribute to predict. For a network, none needs another training either: that doubles a
study's time, and a network's result varies so much between trainings that these tasks could not show it to be safe.
"""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.nih_tasks import Tasks, by_group, command, measure_studies, run_splits, show, summary, tested

CANDIDATES = (
    "prior-offset", "reweigh", "dfr", "leace", "domain-independent", "equalise", "equalise+prior-offset",
    "equalise+reweigh",
)  # fmt: skip
METHODS = ("baseline", *CANDIDATES)
AFTER_TRAINING = ("baseline", "dfr", "leace", "domain-independent", "equalise")
FROZEN = (
    Tasks(("Cardiomegaly", "Atelectasis", "Consolidation", "Pneumothorax", "Nodule"), "view"),
    Tasks(("Effusion", "Infiltration", "Pneumonia", "No Finding", "Cardiomegaly"), "age"),
    Tasks(("Infiltration", "Atelectasis", "Pneumothorax"), "sex"),
    Tasks(("Infiltration",), "sex", skewed=True),
    Tasks(("Atelectasis",), "sex", skewed=True),
)
PHANTOMS = {"planted": 0.8, "unplanted": 0.0}  # a small CNN is trained on each, from scratch
SEEDS = (0, 1, 2)
MEAN_COST, WORST_COST = 0.01, 0.02


def phantom_rates(folder):
    rows = []
    for name, strength in PHANTOMS.items():
        phantom = {"train": 1000, "validation": 500, "test": 2000, "strength": strength, "seed": 7}
        study = {
            "data": {
                "format": "phantom",
                "attributes": ["sex"],
                "image_size": 32,
                "equalize": False,
                "phantom": phantom,
            },
            "model": {"name": "small"},
            "train": {"epochs": 10, "batch_size": 64, "learning_rate": 0.01},
            "methods": [{"method": method, "curve": {}} for method in AFTER_TRAINING],
            "seeds": list(SEEDS),
            "tracking": {"models": False},
        }
        out = command(study, Path(folder, f"phantom-{name}"))
        for method, seed in ((method, seed) for method in AFTER_TRAINING for seed in SEEDS):
            table = tested(out, method, seed)
            found = by_group(*(table[column].to_numpy() for column in ("Opacity", "score_Opacity", "sex")))
            rows += [
                each | {"task": f"Opacity by sex, {name} phantom", "method": method, "split": seed}
                for each in found
            ]
    return pd.DataFrame(rows)


def choose(title, rates):
    table = summary(rates).reset_index()
    table["kind"] = table["task"].str.partition(" by ")[2]
    by_kind = table.pivot_table(["gap", "cost"], "method", "kind", sort=False)
    result = table.groupby("method", sort=False).agg(mean=("gap", "mean"), worst_cost=("cost", "max"))
    result["safe"] = (by_kind["cost"].max(axis=1) <= MEAN_COST) & (result["worst_cost"] <= WORST_COST)
    show(by_kind["gap"].join(result), 4)
    print(f"For {title}: {result['mean'][result['safe']].idxmin()}\n")


def main(nih, folder):
    nih, folder = Path(nih).resolve(), Path(folder).resolve()
    choose("converged heads", measure_studies(run_splits(nih, folder, FROZEN, METHODS), METHODS))
    choose("networks trained by epochs", phantom_rates(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
