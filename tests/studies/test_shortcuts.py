"""The analyses find the phantom's planted cue, and nothing when there is none."""

import driving
import numpy as np
import pandas as pd
import pytest

import fairscale_ray
from fairscale_ray.cohort.phantom import COLLARBONES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ray")]
SETTINGS = {
    "data.phantom": {"train": 500, "validation": 200, "test": 400},
    "data.attributes": ["sex"],
    "data.image_size": 48,
    "train.epochs": 6,
    "inspect.shuffles": 9999,
    "shortcuts": {
        "probe": True,
        "inspect": True,
        "networks": ["sex"],
        "saliency": ["baseline"],
        "saliency_images": 12,
    },
}


def macro(result, table, method):
    return result.tables[table].query("method == @method and group == 'macro' and split == 'test'").iloc[0]


def test_a_planted_cue_is_found(tmp_path):
    out = tmp_path / "out"
    result = fairscale_ray.run(
        driving.study_file(tmp_path, SETTINGS | {"methods": ["baseline", "recommended"]}), out
    )
    assert macro(result, "probes", "baseline")["low"] > 0.95
    assert macro(result, "attribute_networks", "sex-network")["low"] > 0.95
    models = [out / "models" / name / "seed-0" for name in ("baseline", "recommended", "sex-network")]
    manifest = next((out / "work" / "cohorts").rglob("manifest.csv"))
    found = fairscale_ray.explain(
        models[0], manifest, tmp_path / "maps", models[1:], group="sex", per_group=20
    )
    band = abs(np.linspace(-1, 1, 48) - COLLARBONES[0]) < 0.14
    baseline, mitigated, reader = (
        found.means[f"{model.parent.name}/seed-0", "Male", "integrated gradients"][band].sum()
        for model in models
    )
    assert reader > 2 * band.mean() and baseline > 1.5 * band.mean() and baseline > mitigated
    assert found.summary["inside_mask"].between(0, 1).all()
    cases = pd.read_csv(tmp_path / "maps" / "patient-images" / "saliency" / "cases.csv")
    assert len(cases) == 6 and cases["path"][0] not in (tmp_path / "maps" / "explain.html").read_text()


def test_without_a_cue_all_stays_quiet(tmp_path):
    file = driving.study_file(tmp_path, SETTINGS | {"data.phantom.cue": False, "data.phantom.strength": 0})
    result = fairscale_ray.run(file, tmp_path / "out")
    for row in (macro(result, "probes", "baseline"), macro(result, "attribute_networks", "sex-network")):
        assert row["low"] < 0.5 < row["high"]
    tests = pd.read_csv(tmp_path / "out" / "dependence.csv")
    assert len(tests) == 2 and not tests[["dependent", "dependent_in_training"]].any(axis=None)
