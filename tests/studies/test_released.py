"""A finished study that 0.1.0 (commit 5c52d44) wrote, with a plugin, a search, probes and thresholds by group."""

import json
import shutil
import tarfile
from pathlib import Path

import driving
import numpy as np
import pandas as pd
import pytest

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.planning.arms import study_arms
from fairscale_ray.study.loading import load_study

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ray")]


def unpack(folder, name="0.1.0"):
    with tarfile.open(Path(__file__).parents[1] / "released" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "released-study" / "study.yaml", folder / "released-study" / "out"


def weights(out):
    return {file.read_bytes() for file in out.glob("work/trials/**/weights.safetensors")}


def run_ids(out):
    return {run.info.run_name: run.info.run_id for run in driving.tracked_runs(out)[1]}


def test_it_opens_whole_and_trains_nothing(tmp_path, capfd):
    (file, out), (_, before) = unpack(tmp_path / "now"), unpack(tmp_path / "then")
    assert not fairscale_ray.run(file, out, dry_run=True).refusals
    for _ in range(2):
        result = fairscale_ray.run(file, out)
        printed = capfd.readouterr().err
        assert not result.failures and "Training" not in printed and "Searching" not in printed
        assert weights(out) == weights(before) and run_ids(out) == run_ids(before)
        found, expected = driving.predictions(out), driving.predictions(before)
        assert found.keys() == expected.keys()
        for name, table in expected.items():
            pd.testing.assert_frame_equal(found[name], table, check_exact=True)
    assert "Preparing" not in printed and len(list(out.glob("work/trials/*"))) == 5
    assert not list(out.glob("work/shards/*.parquet"))
    splits = pd.read_csv(out / "splits.csv", index_col="patient")["split"]
    assert splits[splits != "train"].to_dict() == table.groupby("patient")["split"].first().to_dict()
    for name, columns in (
        ("probes", ["method", "group", "estimate"]),
        ("searches", ["candidate", "auroc", "picked"]),
    ):
        pd.testing.assert_frame_equal(*(pd.read_csv(each / f"{name}.csv")[columns] for each in (out, before)))
    driving.assert_tracked_once(out, trials=4, epochs=2)
    client, runs = driving.tracked_runs(out)
    assert all(client.list_artifacts(run.info.run_id) for run in runs if run.data.tags["level"] != "method")


def test_its_models_score_as_before_from_their_folder_and_from_mlflow(tmp_path):
    import mlflow.pyfunc

    file, out = unpack(tmp_path)
    manifest, expected = next(out.rglob("manifest.csv")), pd.read_csv(file.with_name("predicted.csv"))
    model = out / "models/dfr+group-threshold/seed-0"
    found = fairscale_ray.predict(model, manifest, decisions=True)
    clear = driving.clear_of_thresholds(expected, model)
    pd.testing.assert_frame_equal(found[clear], expected[clear], check_dtype=False, atol=1e-4)
    scores = ["path", "Opacity", "Nodule"]
    pd.testing.assert_frame_equal(found[scores], expected[scores], check_dtype=False, atol=1e-4)
    logged = out / "mlflow-artifacts" / run_ids(out)["dfr+group-threshold seed 0"] / "artifacts" / "model"
    paths = pd.DataFrame({"path": [str(manifest.parent / path) for path in expected["path"]]})
    np.testing.assert_allclose(
        mlflow.pyfunc.load_model(logged).predict(paths)["Nodule"], expected["Nodule"], atol=1e-4
    )


def test_its_arms_can_be_taken_over_one_by_one_and_a_change_is_still_refused(tmp_path, capfd):
    file, out = unpack(tmp_path)
    before = driving.predictions(out)["dfr+group-threshold/seed-0.parquet"]
    for change, named in (
        ("train.epochs=3", r"train.epochs \(2 → 3\)"),
        ("train.workers=2", "train.workers"),
    ):
        with pytest.raises(InputError, match=named):
            fairscale_ray.run(file, out, overrides=[change])
    for methods in (["baseline"], ["dfr+group-threshold"]):
        fairscale_ray.run(file, out, overrides={"methods": methods})
    assert "Training" not in capfd.readouterr().err
    pd.testing.assert_frame_equal(driving.predictions(out)["dfr+group-threshold/seed-0.parquet"], before)


def test_its_scores_are_never_paired_with_a_network_trained_since(tmp_path):
    file, out = unpack(tmp_path)
    fairscale_ray.run(
        file, out, overrides={"methods": ["baseline"], "audit.primary.attribute": "age"}, overwrite=True
    )
    fairscale_ray.run(file, out, overrides={"methods": ["baseline", "dfr+group-threshold"]})
    own = driving.predictions(out)["dfr+group-threshold/seed-0.parquet"].set_index("image")
    found = fairscale_ray.predict(out / "models/dfr+group-threshold/seed-0", next(out.rglob("manifest.csv")))
    np.testing.assert_allclose(found.set_index("path")["Nodule"][own.index], own["score_Nodule"], atol=1e-4)
    old = driving.predictions(unpack(tmp_path / "then")[1])["dfr+group-threshold/seed-0.parquet"]
    assert not np.allclose(own["score_Nodule"], old["score_Nodule"])


def test_other_pixels_are_never_taken_for_its_own(tmp_path):
    file, out = unpack(tmp_path)
    root = shutil.copytree(next(out.rglob("manifest.csv")).parent, tmp_path / "data")
    shutil.copy(root / "images/P1_0.png", root / "images/P0_0.png")
    with pytest.raises(InputError, match="changed since: the pixels"):
        fairscale_ray.run(file, out, root, ["data.format=table"])
    fairscale_ray.run(file, out, root, ["data.format=table"], overwrite=True)
    assert len(list(out.glob("work/trials/*"))) == 5  # the old ones are gone


def test_its_recommended_and_its_frozen_heads_keep_their_meaning(tmp_path, capfd):
    file, out = unpack(tmp_path, "0.1.0-frozen")
    before = driving.predictions(out)
    for _ in range(2):
        assert not fairscale_ray.run(file, out).failures
        printed = capfd.readouterr().err
        assert "recommended stays prior-offset" in printed and "Training" not in printed
        for name, table in driving.predictions(out).items():
            pd.testing.assert_frame_equal(table, before[name], check_exact=True)
    more = {"seeds": [0, 1, 2], "methods": ["baseline", "recommended", "dfr"]}
    assert not fairscale_ray.run(file, out, overrides=more).failures
    added = json.loads((out / "models/recommended/seed-2/model.json").read_text())["provenance"]["settings"]
    assert list(added["methods"]) == ["prior-offset"] and not added["train"]["converge"]
    for name in ("dfr/seed-0", "recommended/seed-2"):  # an old network with a new head, and a new model
        own = driving.predictions(out)[f"{name}.parquet"].set_index("image")
        found = fairscale_ray.predict(out / "models" / name, next(out.rglob("manifest.csv"))).set_index(
            "path"
        )
        np.testing.assert_allclose(found["Nodule"][own.index], own["score_Nodule"], atol=1e-4)


def test_a_study_file_that_sets_prior_offset_under_recommended_still_means_it(tmp_path):
    arm = {"method": "recommended+jitter", "settings": {"prior-offset.attributes": ["sex", "age"]}}
    (found,) = study_arms(
        load_study(unpack(tmp_path)[0], overrides={"methods": [arm], "shortcuts.probe": False})
    )
    assert found.name == "recommended+jitter"
    assert [spec.name for spec in found.candidates[0].methods] == ["jitter", "prior-offset"]
