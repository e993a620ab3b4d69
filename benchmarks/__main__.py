"""Every stage beside its peers: `python -m benchmarks [STAGE…]`. Run it on an otherwise idle machine."""

import subprocess
import sys
from importlib import import_module

from benchmarks.timing import show

STAGES = (
    "distortions",
    "feed",
    "waiting",
    "prepare",
    "training",
    "heads",
    "reruns",
    "audit",
    "commands",
    "permutation",
)

stages = sys.argv[1:] or STAGES
if unknown := set(stages) - {*STAGES, "gpu"}:
    sys.exit(f"Unknown stage {unknown.pop()}. Choose from {', '.join(STAGES)} and gpu.")
if len(stages) == 1:
    show(import_module(f"benchmarks.{stages[0]}").measure())
else:  # a process each, since a stage sets thread counts
    sys.exit(max(subprocess.run([sys.executable, "-m", "benchmarks", stage]).returncode for stage in stages))
