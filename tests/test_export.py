"""An exported model, run by its own script where neither this package nor torch can be imported."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import driving
import local
import numpy as np
import pandas as pd
import photographs
import pytest
from torch import nn

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.common.storage import Location
from fairscale_ray.common.tables import read_table

pytestmark = pytest.mark.slow
ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "fairscale_ray", "fairscale_warp", "pandas", "scipy"]))
sys.argv.pop(0)
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_script(folder, images, out):
    return subprocess.run(
        [sys.executable, "-c", ALONE, folder / "score.py", images, out], capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    table = photographs.write_photographs(folder := tmp_path_factory.mktemp("photographs"), count=240)
    paths = [f"part_{at % 2}/{name}.png" for at, name in enumerate(table["img_id"][:30])]
    pd.DataFrame({"path": paths, "sex": ["Female", "Male", None] * 10}).to_csv(
        folder / "new.csv", index=False
    )
    return folder


def assert_alike(model, images, tmp_path):
    made = fairscale_ray.export(model, tmp_path / "exported")
    assert (said := run_script(Path(made.folder), images, tmp_path / "scores.csv")).returncode == 0, (
        said.stderr
    )
    expected = fairscale_ray.predict(model, images, decisions=True, precision="float32")
    found, clear = pd.read_csv(tmp_path / "scores.csv"), driving.clear_of_thresholds(expected, model)
    pd.testing.assert_frame_equal(found[clear], expected[clear], check_dtype=False, atol=1e-3)
    scores = expected.columns[~expected.columns.str.endswith(" decision")]
    pd.testing.assert_frame_equal(found[scores], expected[scores], check_dtype=False, atol=1e-3)
    assert sys.prefix.encode() not in (tmp_path / "exported/model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("method", "frozen"),
    [
        ("baseline", False),
        ("clahe+tta+equalise", True),
        ("stratified", False),
        ("recalibrate+group-threshold", True),
    ],
)
def test_it_scores_and_calls_as_predict_does(root, tmp_path, method, frozen):
    settings = {"methods": [{"method": method, "curve": {}}], "model.frozen": frozen, "train.epochs": 3}
    _, (model,) = local.publish(tmp_path, settings, photographs.study(root))
    assert_alike(tmp_path / "models" / model.path, root / "new.csv", tmp_path)
    assert "No audit" in (tmp_path / "exported/card.html").read_text()


def test_a_model_of_volumes_whose_script_needs_torch_for_monai(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "ALONE", ALONE.replace('"torch", ', "").replace(', "pandas", "scipy"', ""))
    phantom = PhantomSettings(train=30, validation=10, test=4, volumes=True)
    images = Path(str(write_phantom(phantom, 20, Location.of(tmp_path))))
    settings = {"data.format": "table", "data.root": str(images), "data.volumes": True, "data.image_size": 16}
    _, (model,) = local.publish(tmp_path, settings | {"methods": ["tta"], "train.epochs": 1})
    assert_alike(tmp_path / "models" / model.path, images / "manifest.csv", tmp_path)


def test_a_grey_model_with_a_repair_and_masks(tmp_path):
    images = Path(
        str(write_phantom(PhantomSettings(train=400, validation=400, test=20), 48, Location.of(tmp_path)))
    )
    settings = {
        "data.format": "table",
        "data.root": str(images),
        "data.equalize": True,
        "methods": [{"method": "crop+equalise", "curve": {}}],
        "train.epochs": 5,
    }
    _, (model,) = local.publish(tmp_path, settings)
    assert model.evaluation.weights().count(b"shifts")
    pd.read_csv(images / "manifest.csv").head(20).to_csv(images / "new.csv", index=False)
    assert_alike(tmp_path / "models" / model.path, images / "new.csv", tmp_path)


def test_bad_input_loses_no_row_and_replaces_no_file(root, tmp_path):
    _, (model,) = local.publish(
        tmp_path, {"methods": ["stratified"], "train.epochs": 1}, photographs.study(root)
    )
    folder, new = (
        Path(fairscale_ray.export(tmp_path / "models" / model.path, tmp_path / "exported").folder),
        tmp_path / "new.csv",
    )
    shutil.copy(next(root.glob("part_0/*")), tmp_path / "=a.png")
    new.write_text("path,sex\n=a.png,Female\nlost.png,Male\n")
    assert run_script(folder, new, tmp_path / "scores.csv").returncode == 2
    assert read_table(tmp_path / "scores.csv")["mel"].isna().tolist() == [False, True]
    assert "'=a.png" in (tmp_path / "scores.csv").read_text()
    assert "already exists" in run_script(folder, new, tmp_path / "scores.csv").stderr
    new.write_text("path,sex\n=a.png,F\n")
    assert "one of ['Female', 'Male']" in run_script(folder, new, tmp_path / "other.csv").stderr
    (folder / "score.py").write_text("mine")
    with pytest.raises(InputError, match=r"score\.py"):
        fairscale_ray.export(tmp_path / "models" / model.path, folder)


def test_a_wrapped_classifier_can_leave_too(root, tmp_path):
    classifier = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = fairscale_ray.wrap(classifier, ["a", "b"], (16, 16), colour=True)
    folder = Path(fairscale_ray.export(model, tmp_path / "exported").folder)
    assert run_script(folder, root / "part_0", tmp_path / "scores.csv").returncode == 0
    found = pd.read_csv(tmp_path / "scores.csv")
    np.testing.assert_allclose(
        found[["a", "b"]], fairscale_ray.predict(model, root / "part_0")[["a", "b"]], atol=1e-4
    )
    assert (
        found["a decision"].isna().all()
        and json.loads((folder / "model.json").read_text())["export_format_version"] == 1
    )
