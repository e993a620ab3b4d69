"""Every command, from the shell and from Python, on an input and on one ten times its size."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit

import fairscale_ray
from benchmarks import plain
from benchmarks.audit import SHARES, cohort
from benchmarks.shell import time_command
from benchmarks.timing import row

FINDINGS = 14


def both_ways(title, command, given, out, **options):
    """The same call each way. Python's goes first, so it is the one that meets any kernel still to be compiled."""
    function = getattr(fairscale_ray, command)  # which imports it
    started = time.perf_counter()
    function(*given, out=f"{out.parent}/python-{out.name}", **options)
    in_python, words = time.perf_counter() - started, []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [f"{flag}={each}" for each in np.atleast_1d(value)]
    in_shell, peak = time_command(command, *given, *words, f"--out={out}")
    return row(f"{title}: {in_python:.1f} s in Python; in the shell {peak:.1f} GB and", None, in_shell, None)


def write_export(rows: int, folder: Path) -> None:
    """Scores, truth and demographics in a file each. Scores rise with the band, so that there are gaps to explain."""
    table, random = cohort(rows, FINDINGS), np.random.default_rng(1)
    table["accession"] = [f"A{number}" for number in range(rows)]
    table["date"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(0, 1096, rows), "D")
    for at in range(FINDINGS):
        logit = 1.4 * table[f"label{at}"] - 1.8 + 0.2 * table["band"].cat.codes + random.normal(size=rows)
        table[f"old{at}"] = expit(logit).round(4)
        table[f"new{at}"] = expit(logit + 0.2 * random.normal(size=rows)).round(4)
    table.filter(regex="^(patient|accession|date|old|new)").to_csv(folder / "scores.csv", index=False)
    table.filter(regex="^(accession|label)").to_csv(folder / "truth.csv", index=False)
    table[["patient", *SHARES]].drop_duplicates().to_csv(folder / "patients.csv", index=False)
    (folder / "protocol.yaml").write_text(
        "demographics: [truth.csv, patients.csv]\nlabel: label*\nscore: old*\npatient: patient\n"
        "group: [sex, band, race]\nthreshold: 0.3\nmargin: 0.1\nfloor: tpr=0.6\n"
    )


def on_scores(folder, rows):
    write_export(rows, folder)
    given, protocol = [folder / "scores.csv"], str(folder / "protocol.yaml")
    for name, command, options in (
        ("plan", "plan", {}),
        ("audit", "audit", {}),
        ("versions", "audit", {"score": ["old*", "new*"]}),
        ("monitoring", "audit", {"date": "date", "every": "month"}),
        ("repair", "repair", {}),
    ):
        yield both_ways(f"{name}, {rows:,} rows", command, given, folder / name, protocol=protocol, **options)
    rule = [f"--rule={folder / 'repair' / 'rule.json'}", f"--demographics={folder / 'patients.csv'}"]
    taken, peak = time_command("repair", *given, *rule, f"--out={folder / 'calls'}")
    yield row(f"repair --rule, {rows:,} rows: {peak:.1f} GB and", None, taken, None)


def on_images(folder, patients):
    """With a small CNN, so that the network does not hide what the command itself costs."""
    shares = {"train": patients * 7 // 10, "validation": patients // 10, "test": patients // 5}
    study = plain.phantom_study(folder, 128, 64, **shares)
    study |= {"model": {"name": "small"}, "train": {"epochs": 4}}
    (file := folder / "study.yaml").write_text(yaml.safe_dump(study))
    root, model = Path(study["data"]["root"]), folder / "run/models/baseline/seed-0"
    for name, command, given, options in (
        ("init.yaml", "init", [root], {}),
        ("inspect", "inspect", [file], {}),
        ("dry-run", "run", [file], {"dry_run": True}),
        ("run", "run", [file], {}),
        ("predict.csv", "predict", [model, root / "manifest.csv"], {}),
        ("explain", "explain", [model, root / "manifest.csv"], {"group": "sex"}),
        ("export", "export", [model], {}),
    ):
        yield both_ways(f"{Path(name).stem}, {patients:,} patients", command, given, folder / name, **options)


def measure():
    yield row("--help", None, time_command("--help")[0], None)
    for stage, usual in ((on_scores, 20_000), (on_images, 1000)):
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                yield from stage(Path(folder), size)
    yield row("check", None, time_command("check")[0], None)
