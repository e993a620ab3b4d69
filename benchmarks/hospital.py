"""Each of a hospital's commands, from files to report: python -m benchmarks hospital"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.audit import SHARES, cohort, time_command

FINDINGS, TARGET_SECONDS = 14, 10


def export(rows: int, folder: Path) -> None:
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


def measure() -> list[dict]:
    found = []
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            export(rows, folder)
            usual = [folder / "scores.csv", f"--protocol={folder / 'protocol.yaml'}"]
            rule = [f"--rule={folder / 'repair' / 'rule.json'}", f"--demographics={folder / 'patients.csv'}"]
            commands = {
                "plan": ["plan", *usual],
                "audit": ["audit", *usual],
                "versions": ["audit", *usual, "--score=old*", "--score=new*"],
                "monitoring": ["audit", *usual, "--date=date", "--every=month"],
                "repair": ["repair", *usual],
                "applying the rule": ["repair", usual[0], *rule],
            }
            for step, words in commands.items():
                tries = [time_command(*words, f"--out={folder / step}") for _ in range(1 + (rows < 1e6))]
                seconds, peak = tries[-1]  # the first may compile the kernels
                found.append(
                    {
                        "stage": f"{step}, {rows:,} rows × {FINDINGS} findings × 3 attributes, peak {peak:.2f} GB",
                        "peer": f"the target of {TARGET_SECONDS} s for each 100,000 rows",
                        "ours_seconds": seconds,
                        "peer_seconds": TARGET_SECONDS * rows / 100_000,
                        "agree": True,
                    }
                )
    return found
