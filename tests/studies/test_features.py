"""Studies on cached features, through `run` and the command, with real Ray and MLflow."""

import shutil

import driving
import embedded
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import yaml

import fairscale_ray
from fairscale_ray import InputError

pytestmark = pytest.mark.slow
PHANTOM = {
    "data.phantom": {"train": 300, "validation": 200, "test": 200, "strength": 0.8},
    "train.precision": "float32",
}


def manifest_of(out):
    return next(out.rglob("manifest.csv"))


def assert_scores_raw_images(model, out, name):
    own = driving.predictions(out)[name].set_index("image")
    found = fairscale_ray.predict(model, manifest_of(out), quiet=True).set_index("path")
    np.testing.assert_allclose(found["Opacity"][own.index], own["score_Opacity"], atol=2e-4)


def test_a_frozen_encoder_sees_each_image_once_and_is_stored_once(tmp_path, capfd, ray_here):
    import mlflow

    safetensors.torch.save_file(
        timm.create_model("test_resnet").state_dict(), weights := tmp_path / "own.safetensors"
    )
    model = {"name": "test_resnet", "weights": str(weights), "frozen": True}
    settings = PHANTOM | {
        "model": model,
        "seeds": [0, 1],
        "tracking.models": True,
        "methods": ["baseline", "recommended"],
    }
    file, out = driving.study_file(tmp_path, settings), tmp_path / "out"
    assert 15 < fairscale_ray.run(file, out, dry_run=True).seconds < 300
    assert not fairscale_ray.run(file, out).failures
    images = len(pd.read_csv(manifest_of(out)))
    assert f"Embedding {images:,} images: done" in capfd.readouterr().err

    assert (
        len(list(out.glob("models/**/encoder-*")))
        == len(list(out.glob("mlflow-artifacts/**/encoder-*")))
        == 1
    )
    assert max(each.stat().st_size for each in out.rglob("weights.safetensors")) < 10_000
    assert_scores_raw_images(out / "models/recommended/seed-1", out, "recommended/seed-1.parquet")
    (run,) = (each for each in driving.tracked_runs(out)[1] if each.info.run_name == "recommended seed 1")
    mlflow.set_tracking_uri(f"sqlite:///{out}/mlflow.db")
    try:
        logged = mlflow.pyfunc.load_model(run.data.tags["model"])
    finally:
        mlflow.set_tracking_uri(None)
    own = driving.predictions(out)["recommended/seed-1.parquet"][:5]
    found = logged.predict(pd.DataFrame({"path": f"{manifest_of(out).parent}/" + own["image"]}))
    np.testing.assert_allclose(found["Opacity"], own["score_Opacity"], atol=2e-4)

    alone = shutil.copytree(out / "models/recommended/seed-1", tmp_path / "a/b/c/d")
    with pytest.raises(InputError, match=r"needs its frozen encoder, encoder-\w+\.safetensors"):
        fairscale_ray.predict(alone, manifest_of(out))
    shutil.copy(next(out.glob("models/encoder-*")), alone)
    assert_scores_raw_images(alone, out, "recommended/seed-1.parquet")

    later = {
        "methods": ["baseline", "stratified", "recalibrate"],
        "data.split.folds": 3,
        "data.labels": ["Opacity"],
    }
    later |= {"seeds": [0], "tracking.models": False}
    assert not fairscale_ray.run(file, out, overrides=later, overwrite=True).failures
    assert "Embedding" not in capfd.readouterr().err
    own = driving.predictions(out)["recalibrate/seed-0.parquet"].query("fold == 2").set_index("image")
    found = fairscale_ray.predict(
        out / "models/recalibrate/seed-0/fold-2", manifest_of(out), quiet=True
    ).set_index("path")
    np.testing.assert_allclose(found["Opacity"][own.index], own["score_Opacity"], atol=2e-4)

    views = {"methods": ["augment"], "train.views": 2}
    assert not fairscale_ray.run(file, out, overrides=later | views).failures
    trained_on = pd.read_csv(out / "splits.csv").set_index("patient").eq("train").any(axis=1)
    count = pd.read_csv(manifest_of(out))["patient"].map(trained_on).sum()
    assert f"Embedding {2 * count:,} images: done" in capfd.readouterr().err


def test_a_fine_tuned_network_scores_once_for_every_threshold_refit_and_probe(tmp_path, capfd):
    settings = PHANTOM | {"methods": ["baseline", "equalise"], "train.epochs": 6, "audit.margin": 0.2}
    file, out = driving.study_file(tmp_path, settings), tmp_path / "out"
    result = fairscale_ray.run(file, out)
    assert "Training, 1 trial(s)" in capfd.readouterr().err
    assert result.comparisons.query("primary")["finding"].tolist() == ["fell"]
    assert_scores_raw_images(out / "models/equalise/seed-0", out, "equalise/seed-0.parquet")

    curve = (
        result.tables["tradeoff"]
        .query("split == 'test' and measure == 'tpr_gap'")
        .set_index("value")["estimate"]
    )
    gaps = result.gaps.query(
        "seed == 'mean' and label == 'Opacity' and attribute == 'sex' and metric == 'tpr'"
    )
    np.testing.assert_allclose(curve[[0, 1]], gaps["gap"], atol=0.011)
    assert curve[0] > curve[0.5] > curve[1]
    assert "The trade-off" in (out / "report.html").read_text()
    pd.testing.assert_frame_equal(fairscale_ray.load(out).tables["tradeoff"], result.tables["tradeoff"])

    changes = {
        "threshold": {"rule": "tpr", "value": 0.9},
        "methods": ["baseline", "equalise", "dfr", "leace"],
    }
    assert not fairscale_ray.run(file, out, overrides=changes, overwrite=True).failures
    printed = capfd.readouterr().err
    assert "Fitting on cached features" in printed and "Training" not in printed and "Trials" not in printed


def test_given_features_need_no_images_and_no_ray(tmp_path):
    search = {"method": "equalise", "search": {"equalise.strength": [0, 0.25, 0.5, 0.75, 1]}}
    study = embedded.study(tmp_path, patients=4000) | {"methods": ["baseline", search]}
    study |= {
        "select": {"rule": "within-margin"},
        "audit": {"resamples": 100, "margin": 0.3},
        "shortcuts": {"probe": True, "inspect": True},
    }
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    out = tmp_path / "out"
    assert "Time: about" in driving.command("run", file, "--out", out, "--dry-run")
    driving.command("inspect", file, "--out", out)
    driving.command("run", file, "--out", out)
    assert "Ray instance" not in (out / "ray.log").read_text()

    searched = pd.read_csv(out / "searches.csv")
    within = searched[searched["gap"] <= 0.3]
    assert 0 < len(within) < 5 and searched["picked"].idxmax() == within["auroc"].idxmax()
    assert sorted(pd.read_csv(out / "tradeoff.csv")["value"].unique()) == [0, 0.25, 0.5, 0.75, 1]

    driving.command(
        "predict", out / "models/equalise/seed-0", tmp_path / "data/features.npy", "--out", tmp_path / "s.csv"
    )
    found = pd.read_csv(tmp_path / "s.csv").set_index(pd.read_csv(tmp_path / "data/manifest.csv")["path"])
    own = driving.predictions(out)["equalise/seed-0.parquet"].set_index("image")
    np.testing.assert_allclose(found["Opacity"][own.index], own["score_Opacity"], atol=1e-5)
    np.save(tmp_path / "narrow.npy", np.zeros((3, 5)))
    printed = driving.command(
        "predict",
        out / "models/equalise/seed-0",
        tmp_path / "narrow.npy",
        "--out",
        tmp_path / "n.csv",
        code=2,
    )
    assert "takes 12 features" in printed


def test_the_report_says_when_no_shift_can_close_both_gaps(tmp_path):
    study = embedded.study(tmp_path, patients=3000, strength=0) | {"methods": ["baseline", "equalise"]}
    fairscale_ray.run(study, tmp_path / "alike", quiet=True)
    assert "tells ill from well better" not in (tmp_path / "alike/report.html").read_text()
    manifest, features = embedded.draw(3000, strength=0)
    features[:, 0] -= (manifest["sex"] == "Female") * manifest["Opacity"] * 1.0
    np.save(tmp_path / "data/features.npy", features)
    repairs = fairscale_ray.run(study, tmp_path / "unlike", quiet=True).tables["repairs"].set_index("label")
    assert repairs["ranking_differs"].to_dict() == {"Opacity": True, "Nodule": False}
    assert (
        "For Opacity by sex, the model tells ill from well better"
        in (tmp_path / "unlike/report.html").read_text()
    )
