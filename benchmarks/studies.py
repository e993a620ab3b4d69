"""Whole studies on real X-rays, beside a script: python -m benchmarks.studies NIH compare|search"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.shell import run, timed
from benchmarks.timing import row, show

LABELS = ["Infiltration", "No Finding", "Atelectasis", "Effusion"]
HELD_OUT = {"validation": 150, "test": 300}
METHODS = ["baseline", "augment", "reweigh", "prior-offset", "dfr", "group-threshold"]
RATES = np.geomspace(1e-5, 3e-2, 12).round(6).tolist()
SEARCH = {"method": "baseline", "search": {"train.learning_rate": RATES}, "stop_early": True}


def write_manifest(nih, root, trained):
    """So that both sides have the same rows in the same splits."""
    table = pd.read_csv(next(nih.glob("Data_Entry*.csv")))
    files = {f"{file.stem}.png": str(file) for file in nih.rglob("*") if file.suffix in (".png", ".jpg")}
    table = table[table["Image Index"].isin(files)]
    patients = np.random.default_rng(0).permutation(table["Patient ID"].unique())
    counts = HELD_OUT | {"train": trained}
    splits = dict(zip(patients, np.repeat(list(counts), list(counts.values())), strict=False))
    columns = {
        "path": table["Image Index"].map(files),
        "patient": table["Patient ID"],
        "split": table["Patient ID"].map(splits),
        "view": table["View Position"],
        **{label: table["Finding Labels"].str.contains(label).astype(int) for label in LABELS},
    }
    pd.DataFrame(columns).dropna().to_csv(root / "manifest.csv", index=False)


def nih_study(root, size, epochs, **rest):
    data = {
        "root": str(root),
        "labels": LABELS,
        "attributes": ["view"],
        "image_size": size,
        "equalize": False,
    }
    rule = {"rule": "tpr", "value": 0.7}
    return {
        "data": data,
        "model": {"name": "resnet18"},
        "train": {"epochs": epochs},
        "threshold": rule,
        **rest,
    }


def our_results(out):
    """Each method's mean over its seeds, as the script takes it."""
    chosen = "seed != 'mean' and split == 'test' and metric == @metric and label == @label"
    found = {}
    for name, column, metric, label in (
        ("metrics", "estimate", "auroc", "macro"),
        ("gaps", "gap", "tpr", LABELS[0]),
    ):
        table = pd.read_csv(out / f"{name}.csv").query(chosen, local_dict={"metric": metric, "label": label})
        found[metric] = table.drop_duplicates(["method", "seed"]).groupby("method", sort=False)[column].mean()
    return pd.DataFrame(found).rename(columns={"tpr": "gap"})


def side_by_side(study, folder, kinds, repeats):
    """In turns, so that both meet the same noise. Gives each one's median time."""
    times = {kind: [] for kind in ("ours", *kinds)}
    for repeat in range(repeats):
        times["ours"].append(run(study, folder / f"ours-{repeat}")[0])
        for kind in kinds:
            times[kind].append(
                timed("benchmarks.careful", folder / "ours-0.yaml", folder / f"{kind}.csv", kind)[0]
            )
        print({kind: round(each[-1]) for kind, each in times.items()}, file=sys.stderr)
    return {kind: median(each) for kind, each in times.items()}


def compare(folder, repeats, seeds):
    study = nih_study(folder, 128, 2, methods=METHODS, seeds=list(range(seeds)))
    times = side_by_side(study, folder, ("careful", "float32"), repeats)
    ours = our_results(folder / "ours-0")
    for kind in ("careful", "float32"):
        theirs = pd.read_csv(folder / f"{kind}.csv").groupby("method")[["auroc", "gap"]].mean()
        print(ours.join(theirs, rsuffix=f" {kind}").round(3), file=sys.stderr)
        agree = ", ".join(
            f"mean {name} {ours[name].mean():.3f} and {theirs[name].mean():.3f}" for name in ours
        )
        yield row(f"6 methods × {seeds} seed(s)", f"the {kind} script", times["ours"], times[kind], agree)


def search(folder, repeats):
    study = nih_study(folder, 64, 9, methods=[SEARCH], seeds=[0], select={"rule": "auroc"})
    times = side_by_side(study, folder, ["careful"], repeats)
    searched, theirs = pd.read_csv(folder / "ours-0/searches.csv"), pd.read_csv(folder / "careful.csv")
    print(theirs.assign(outcome=searched["outcome"], picked=searched["picked"]).round(4), file=sys.stderr)
    picks = theirs.loc[[searched["picked"].idxmax(), theirs["validation"].idxmax()], "auroc"]
    agree = "the picks' test AUROC, as the script trains them, {:.3f} and {:.3f}".format(*picks)
    yield row("A search over 12 learning rates", "the careful script", times["ours"], times["careful"], agree)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nih", type=Path)
    parser.add_argument("stage", choices=["compare", "search"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3, help="of the comparison")
    parser.add_argument("--patients", type=int, default=500, help="to train on")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_manifest(given.nih.resolve(), folder := Path(scratch), given.patients)
        show(
            search(folder, given.repeats)
            if given.stage == "search"
            else compare(folder, given.repeats, given.seeds)
        )


if __name__ == "__main__":
    main()
