import json
import shutil
import time
from pathlib import Path

import cv2
import driving
import local
import numpy as np
import pandas as pd
import pytest
import torch

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.inference import scoring
from fairscale_ray.models.devices import torch_threads


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of models, the images, and the run's own test scores."""
    folder = tmp_path_factory.mktemp("predict")
    settings = driving.QUICK | {
        "methods": ["baseline", "tta", "group-threshold"],
        "train.precision": "float32",
    }
    plan, models = local.publish(folder, settings)
    scores = plan.table("test", None).set_index("image")[[]]
    for planned in models:
        scores[planned.arm.name] = planned.evaluation.read("test").values[:, 0]
    return folder / "models", next(folder.rglob("manifest.csv")).parent, scores


@pytest.mark.parametrize("tta", [False, True])
def test_a_folder_gets_the_runs_own_scores(trained, tta):
    models, root, own = trained
    found = fairscale_ray.predict(models / "baseline" / "seed-0", root / "images", tta=tta)
    assert list(found.columns) == ["path", "Opacity", "Nodule"]
    found = found.set_index("images/" + found["path"]).loc[own.index]
    np.testing.assert_allclose(found["Opacity"], own["tta" if tta else "baseline"], atol=1e-4)


@pytest.mark.slow
def test_the_commands_output_goes_straight_into_audit(trained, tmp_path):
    models, root, _ = trained
    driving.command(
        "predict", models / "baseline" / "seed-0", root / "manifest.csv", "--out", tmp_path / "scores.csv"
    )
    columns = ["--label", "Opacity", "--group", "sex", "--patient", "patient", "--threshold", "0.5"]
    driving.command(
        "audit", tmp_path / "scores.csv", "--demographics", root / "manifest.csv", *columns, "--out", tmp_path
    )
    assert pd.read_csv(tmp_path / "metrics.csv")["images"].max() == len(trained[2])  # the test split


def test_an_unreadable_image_keeps_its_row(trained, tmp_path):
    models, root, _ = trained
    shutil.copy(root / "images" / "P0_0.png", tmp_path / "good.PNG")
    (tmp_path / "bad.png").write_bytes(b"no picture")
    (tmp_path / "list.csv").write_text("Scans of May\n\nPath;note\ngood.PNG;a\nbad.png;b\n;c\nlost.png;d\n")
    found = fairscale_ray.predict(models / "baseline" / "seed-0", tmp_path / "list.csv")
    assert (
        list(found["Opacity"].notna()) == [True, False, False, False] and len(found.attrs["unreadable"]) == 3
    )


def test_mistakes_are_explained(trained, tmp_path):
    models, root, _ = trained
    with pytest.raises(InputError, match="Choose one below it: baseline/seed-0"):
        fairscale_ray.predict(models, root / "images")
    with pytest.raises(InputError, match="needs each patient's sex"):
        fairscale_ray.predict(models / "group-threshold" / "seed-0", root / "images", decisions=True)
    with pytest.raises(InputError, match="would overwrite"):
        fairscale_ray.predict(models / "baseline" / "seed-0", root / "manifest.csv", root / "manifest.csv")
    manifest = (root / "manifest.csv").read_bytes()
    with pytest.raises(InputError, match=r"already holds manifest\.csv"):
        fairscale_ray.predict(models / "baseline" / "seed-0", root / "images", root / "manifest.csv")
    assert (root / "manifest.csv").read_bytes() == manifest
    card = Path(shutil.copytree(models / "baseline" / "seed-0", tmp_path / "newer"), "model.json")
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        fairscale_ray.predict(card.parent, root / "images")


def test_a_wrapped_classifier_gives_its_own_scores_and_gains_tta(trained):
    file, mean, std = trained[1] / "images" / "P0_0.png", (0.1, 0.2, 0.3), (0.5, 0.6, 0.7)
    torch.manual_seed(0)
    classifier = torch.nn.Sequential(
        torch.nn.Conv2d(3, 2, 5), torch.nn.Flatten(), torch.nn.Linear(2 * 28 * 28, 1)
    )
    grey = torch.from_numpy(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)) / 255
    expected = (
        classifier(torch.stack([(grey - m) / s for m, s in zip(mean, std, strict=True)])[None])
        .sigmoid()
        .item()
    )
    model = fairscale_ray.wrap(classifier, ["Mass"], (32, 32), mean, std)
    assert fairscale_ray.predict(model, file)["Mass"].item() == pytest.approx(expected, abs=1e-5)
    assert fairscale_ray.predict(model, file, tta=True)["Mass"].item() != pytest.approx(expected, abs=1e-5)
    assert classifier.training  # the user's own is untouched


class Remembering(torch.nn.PReLU):
    def forward(self, images):
        self.kept = images.mean((1, 2, 3))[:, None]
        time.sleep(0.001)
        return self.kept


def test_a_batch_on_each_core_changes_no_score(trained, monkeypatch):
    models, root, _ = trained
    for model in (models / "baseline" / "seed-0", fairscale_ray.wrap(Remembering(), ["ill"], (32, 32))):
        expected = fairscale_ray.predict(model, root / "images", quiet=True)
        with monkeypatch.context() as patch, torch_threads(2):
            patch.setitem(scoring.PIXELS_PER_BATCH, "cpu", 7 * 32 * 32)
            found = fairscale_ray.predict(model, root / "images", quiet=True)
            assert torch.get_num_threads() == 2
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)
