"""The distribution for those who only audit."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from scored_cohorts import scored_table

ROOT = Path(__file__).parents[1]
PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))  # importing one then fails
import fairscale_ray
fairscale_ray.is_audit_only = lambda: True
given = dict(label="ill", score="score", group="sex", patient="patient", threshold=0.5, margin=0.1, resamples=100)
assert fairscale_ray.figures(fairscale_ray.audit("scores.csv", **given, out="audit"))
fairscale_ray.repair("scores.csv", **given, out="repair")
assert fairscale_ray.plan(shares=[0.5, 0.5], prevalence=0.2, tpr=0.8, margin=0.1).patients
assert fairscale_ray.load
try:
    fairscale_ray.run
except fairscale_ray.InputError as error:
    print(error)
"""


def dependencies(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]


def with_their_own(requirements):
    for each in map(Requirement, requirements):
        if not each.marker or each.marker.evaluate({"extra": ""}):
            yield canonicalize_name(each.name)
            yield from with_their_own(requires(each.name) or ())


def test_it_asks_for_nothing_that_the_whole_does_not():
    assert set(dependencies(ROOT / "audit-only")) < set(dependencies(ROOT))


@pytest.mark.slow
def test_its_libraries_suffice_and_the_other_commands_say_what_they_lack(tmp_path):
    installed = {"fairscale-ray", *with_their_own(dependencies(ROOT / "audit-only"))}
    absent = [
        module
        for module, owners in packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    ]
    assert {"torch", "ray", "mlflow", "nvidia"} <= set(absent)
    scored_table(600).to_csv(tmp_path / "scores.csv", index=False)
    said = subprocess.run(
        [sys.executable, "-c", PROGRAM, " ".join(absent)], cwd=tmp_path, capture_output=True, text=True
    )
    assert "`run` needs torch and Ray" in said.stdout, said.stderr
