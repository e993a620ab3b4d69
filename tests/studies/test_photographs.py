"""Whole studies of colour and classes, with a user's own code, on real Ray."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import photographs
import pytest
from scored_cohorts import read_report

import fairscale_ray

pytestmark = pytest.mark.slow
PLUGIN = Path(__file__).parents[2] / "docs" / "examples" / "own_encoder.py"
# As a notebook's cells would define them, in `__main__`.
NOTEBOOK = """
import json, sys
from torch import nn
import fairscale_ray
from fairscale_ray.methods import Method, method

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.unused = nn.Conv2d(3, 8, 3), nn.Linear(2, 2)
    def forward(self, images):
        return self.layer(images).relu()

@method("shrink")
class Shrink(Method):
    weight: float = 0.01
    def penalty(self, logits, batch):
        return self.weight * logits.square().mean()

@method("broken")
class Broken(Method):
    def penalty(self, logits, batch):
        raise ZeroDivisionError("my own slip")

study = {study} | {{"model": {{"module": Mine()}}, "methods": ["baseline", "shrink", "broken"]}}
result = fairscale_ray.run(study, sys.argv[1], overrides={{"train.epochs": 2}}, quiet=True)
assert result.audits[0].methods == ["baseline", "shrink"]
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    photographs.write_photographs(folder := tmp_path_factory.mktemp("photographs"))
    return folder


def test_a_notebooks_method_and_module_reach_the_workers_and_a_failure_is_told(root, tmp_path):
    program = NOTEBOOK.format(study=photographs.study(root))
    said = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert said.returncode == 0 and "Failed: broken seed 0" in said.stderr and "my own slip" in said.stderr, (
        said.stderr
    )


@pytest.mark.usefixtures("ray_here")
def test_from_files_to_an_exported_model_with_its_audit(root, tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    table = photographs.write_photographs(elsewhere, count=60, seed=1)
    table.assign(dx=table["dx"].str.upper()).to_csv(elsewhere / "metadata.csv", index=False)
    study = photographs.study(
        root, model={"name": "two-layers"}, plugins=[str(PLUGIN)], methods=["baseline", "colour-jitter"]
    )
    study["external"] = {
        "elsewhere": {key: study["data"][key] for key in ("tables", "columns")} | {"root": str(elsewhere)}
    }
    study |= {
        "shortcuts": {"saliency": ["baseline"], "saliency_images": 12, "inspect": True},
        "inspect": {"shuffles": 99},
    }
    result = fairscale_ray.run(study, out, overrides={"audit.primary.label": "mel"})
    assert (
        not result.failures
        and result.metrics.query("metric == 'auroc' and group == 'all'")["estimate"].min() > 0.9
    )
    assert "Balanced accuracy" in read_report(out)[0] and fairscale_ray.load(out).gaps.equals(result.gaps)
    own = (
        pd.read_parquet(out / "predictions/baseline/seed-0.parquet")
        .query("split == 'elsewhere'")
        .set_index("image")
    )
    found = fairscale_ray.predict(
        out / "models/baseline/seed-0", elsewhere, cluster=True, encoder=PLUGIN
    ).set_index("path")
    np.testing.assert_allclose(found["mel"][own.index], own["score_mel"], atol=0.01)

    fairscale_ray.export(out / "models/colour-jitter/seed-0", tmp_path / "exported", PLUGIN)
    card = read_report(tmp_path / "exported", "card.html")[0]
    assert "The method colour-jitter" in card and "in colour at 24 × 24" in card and "PATIENT" not in card


def test_a_folder_of_grey_results_stays_grey(root, tmp_path, capfd):
    study = photographs.study(root, train={"epochs": 1})
    before = fairscale_ray.run(study, tmp_path, overrides={"data.colour": False})
    assert fairscale_ray.run(study, tmp_path).gaps.equals(before.gaps)
    assert "images stay grey" in capfd.readouterr().err
