"""Whole studies through the Python functions, on real Ray, DALI and MLflow."""

import base64
import json
import re
import shutil
from pathlib import Path

import driving
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.common.storage import Location
from fairscale_ray.tracking.entries import metric_name

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_here")]
PLUGIN = Path(__file__).parents[2] / "docs" / "examples" / "equal_scores.py"
METHODS = ["baseline", "tta", "equal-scores", "crop+stratified"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    settings = PhantomSettings(train=200, validation=80, test=150)
    root = Path(str(write_phantom(settings, 32, Location.of(tmp_path_factory.mktemp("images")))))
    manifest = pd.read_csv(root / "manifest.csv")
    manifest.assign(patient="MRN-" + manifest["patient"]).to_csv(root / "manifest.csv", index=False)
    return root


@pytest.fixture(scope="module")
def study(tmp_path_factory, images, ray_here):
    folder = tmp_path_factory.mktemp("study é")
    settings = {
        "data.format": "table",
        "data.root": str(images),
        "methods": METHODS,
        "plugins": [str(PLUGIN)],
    }
    file = driving.study_file(
        folder, settings | {"tracking.models": True, "train.epochs": 4, "audit.margin": 0.1}
    )
    return file, folder / "out", fairscale_ray.run(file, folder / "out")


@pytest.fixture
def copied(study, tmp_path):
    """For a test that changes the folder."""
    return study[0], shutil.copytree(study[1], tmp_path / "out")


def test_the_tables_follow_from_the_predictions(study, images):
    _, out, result = study
    manifest = pd.read_csv(images / "manifest.csv").set_index("path")
    metrics = pd.read_csv(out / "metrics.csv", dtype={"seed": str})
    assert not result.failures and len(metrics) == len(result.metrics)
    for method in METHODS:
        scores = pd.read_parquet(out / "predictions" / method / "seed-0.parquet").set_index("image")
        assert sorted(scores.index) == sorted(manifest.index[manifest["split"] != "train"])
        assert (scores["Opacity"] == manifest["Opacity"][scores.index]).all()
        women = scores.query("split == 'test' and sex == 'Female'")
        found = metrics.query(
            "method == @method and seed == '0' and label == 'Opacity' and group == 'Female'"
        )
        found = found.set_index("metric")["estimate"]
        assert found["auroc"] == pytest.approx(roc_auc_score(women["Opacity"], women["score_Opacity"]))
        called = women["score_Opacity"] >= women["threshold_Opacity"]
        assert found["tpr"] == pytest.approx(called[women["Opacity"] == 1].mean())
    assert len(list((out / "work" / "trials").iterdir())) == 3  # tta shares the baseline's


def test_mlflow_nests_the_runs_and_keeps_awkward_names(study):
    driving.assert_tracked_once(study[1], trials=4, epochs=4)
    runs = {run.info.run_name: run for run in driving.tracked_runs(study[1])[1]}
    assert runs["tta seed 0"].data.tags["mlflow.parentRunId"] == runs["tta"].info.run_id
    assert runs["tta"].data.tags["mlflow.parentRunId"] == runs["tiny"].info.run_id
    logged = runs["tta"].data.metrics
    gap = study[2].gaps.query(
        "method == 'tta' and label == 'Opacity' and attribute == 'sex' and metric == 'tpr'"
    )
    assert [logged[f"primary_gap{end}"] for end in ("", "_low", "_high")] == list(
        gap[["gap", "low", "high"]].iloc[-1]
    )
    assert {"test/Opacity/age/80 plus/auroc", "test/Opacity/age/under 40/tpr"} <= set(logged)
    assert not [name for name in runs["tta seed 0"].data.metrics if "/" in name]


def test_a_methods_run_says_what_it_is_and_how_long_it_took(study):
    _, out, result = study
    runs = {run.info.run_name: run for run in driving.tracked_runs(out)[1]}
    picked = result.tables["selection"].query("picked")["name"].item()
    for method in METHODS:
        tags = runs[method].data.tags
        assert (tags["verdict"], tags["picked"] == "yes") == (
            result.audits[0].verdicts[method],
            method == picked,
        )
        assert (out / tags["models"]).is_dir() and tags["model"] == runs[f"{method} seed 0"].data.tags[
            "model"
        ]
        assert runs[method].data.params["train.epochs"] == "4" and "seed" not in runs[method].data.params
    lasted = {name: (run.info.end_time - run.info.start_time) / 1000 for name, run in runs.items()}
    trained = sorted(json.loads(file.read_text()) for file in out.glob("work/trials/*/seconds.json"))
    assert sorted(lasted[name] for name in METHODS if name != "tta") == pytest.approx(trained, abs=0.002)
    assert lasted["tta"] == lasted["baseline seed 0"] < lasted["tiny"]
    assert f"The method {picked} (" in (out / "report.html").read_text()
    assert set(fairscale_ray.figures(fairscale_ray.load(out))) == {
        file.stem for file in out.glob("figures/*.svg")
    }


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_ui_opens_on_the_ranked_methods(study):
    from playwright.sync_api import expect, sync_playwright

    gaps = study[2].audits[0].primary_gaps().query("seed == 'mean'").set_index("method")["gap"]
    with fairscale_ray.ui(study[1], driving.free_port()) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.set_viewport_size({"width": 1900, "height": 900})
        page.goto(server.ranking)
        for text in ("equal-scores", "primary_gap", "verdict"):
            expect(page.get_by_text(text, exact=True).first).to_be_visible(timeout=90_000)
        heights = {
            name: page.get_by_role("link", name=name, exact=True).bounding_box()["y"] for name in METHODS
        }
        assert gaps[sorted(heights, key=heights.get)].is_monotonic_increasing
    assert server.process.poll() is not None


def test_mlflow_gets_no_value_that_rests_on_under_ten_patients(study):
    _, out, result = study
    small = result.metrics.query("0 < patients_used < 10 and seed == 'mean'").dropna(subset="estimate")
    logged = {run.info.run_name: run.data.metrics for run in driving.tracked_runs(out)[1]}
    assert len(small)
    for row in small.itertuples():
        name = metric_name(row.split, row.label, row.attribute, row.group, row.metric)
        assert np.isnan(logged[row.method].get(name, np.nan))
    (copy,) = (out / "mlflow-artifacts").rglob("metrics.csv")
    assert (
        pd.read_csv(copy).loc[small.index, ["estimate", "low", "high", "patients_used"]].isna().all(axis=None)
    )


def test_an_audit_neither_replaces_a_studys_findings_nor_pools_its_splits(study, tmp_path):
    _, out, result = study
    file = out / "predictions" / "baseline" / "seed-0.parquet"
    options = {"label": "Opacity", "score": "score_Opacity", "group": "sex", "patient": "patient"}
    with pytest.raises(InputError, match=r"already holds report\.html"):
        fairscale_ray.audit(file, **options, out=out)
    chosen = "label == 'Opacity' and attribute == 'sex' and metric == 'tpr'"
    own = result.gaps.query(f"method == 'baseline' and {chosen}")["gap"].iloc[0]
    assert fairscale_ray.audit(file, **options, validation=file).gaps.query(chosen)["gap"].item() == own


def test_explain_shares_no_mean_of_images_whose_patients_are_unknown(study, images, tmp_path):
    model = study[1] / "models" / "baseline" / "seed-0"
    fairscale_ray.explain(model, images / "images", tmp_path, per_group=12, cases=1)
    assert (
        "<img" not in (tmp_path / "explain.html").read_text() and pd.read_csv(tmp_path / "saliency.csv").empty
    )
    assert "<img" in (tmp_path / "patient-images" / "explain.html").read_text()
    fairscale_ray.explain(model, images / "manifest.csv", tmp_path, per_group=12, cases=1)
    assert "<img" in (tmp_path / "explain.html").read_text()


def test_a_run_leaves_the_users_files_beside_its_own(copied):
    file, out = copied
    mine = [
        out / "probes.csv",
        out / "unreadable.csv",
        out / "notes" / ".draft.partial",
        out / "work" / ".my.partial",
    ]
    (out / "notes").mkdir()
    for each in mine:
        each.write_text("mine")
    fairscale_ray.run(file, out)
    assert [each.read_text() for each in mine] == ["mine"] * 4


def with_pictures_decoded(content):
    return b"\n".join([content, *map(base64.b64decode, re.findall(rb'svg\+xml;base64,([^"]*)', content))])


def test_no_patient_or_path_reaches_the_report_or_mlflow(study, images):
    out, private = study[1], re.compile(rb"MRN-|P\d+_\d\.png|" + re.escape(str(images)).encode())
    assert private.search((out / "splits.csv").read_bytes())
    assert b"<text" in with_pictures_decoded((out / "report.html").read_bytes())
    patterns = (
        "report.html",
        "*.tex",
        "figures/*.svg",
        "mlflow.db",
        "mlflow-artifacts/**/*",
        "models/**/*.json",
    )
    for file in (file for pattern in patterns for file in out.glob(pattern) if file.is_file()):
        if file.suffix != ".safetensors":
            assert not private.search(with_pictures_decoded(file.read_bytes())), file


@pytest.mark.parametrize(
    ("method", "options"), [("baseline", {}), ("tta", {}), ("crop+stratified", {"cluster": True})]
)
def test_predict_on_raw_files_reproduces_the_runs_scores(study, images, method, options):
    own = pd.read_parquet(study[1] / "predictions" / method / "seed-0.parquet").set_index("image")
    found = fairscale_ray.predict(
        study[1] / "models" / method / "seed-0", images / "manifest.csv", decisions=True, **options
    )
    found = found.set_index("path").loc[own.index]
    np.testing.assert_allclose(found["Opacity"], own["score_Opacity"], atol=1e-2)
    clear = abs(own["score_Opacity"] - own["threshold_Opacity"]) > 1e-2
    assert (found["Opacity decision"] == (own["score_Opacity"] >= own["threshold_Opacity"]))[clear].all()


def test_an_unreadable_image_keeps_its_row_on_a_cluster_too(study, images):
    table = pd.DataFrame({"path": [str(images / "images/P0_0.png"), "lost.png"]})
    for rows, unreadable in ((table, ["lost.png"]), (table[:1], [])):
        found = fairscale_ray.predict(study[1] / "models/baseline/seed-0", rows, cluster=True)
        assert (
            [path for path, _ in found.attrs["unreadable"]]
            == unreadable
            == list(found["path"][found["Nodule"].isna()])
        )


def test_the_logged_model_loads_and_predicts(study, images):
    import mlflow.pyfunc

    run = next(run for run in driving.tracked_runs(study[1])[1] if run.info.run_name == "baseline seed 0")
    own = pd.read_parquet(study[1] / "predictions" / "baseline" / "seed-0.parquet").head(5)
    model = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    found = model.predict(pd.DataFrame({"path": [str(images / name) for name in own["image"]]}))
    np.testing.assert_allclose(found["Nodule"], own["score_Nodule"], atol=1e-2)


def test_changed_settings_or_data_never_replace_results_unasked(copied, images, tmp_path):
    file, out = copied
    with pytest.raises(InputError, match=r"train.epochs \(4 → 5\).*--overwrite"):
        fairscale_ray.run(file, out, overrides=["train.epochs=5"])
    copy = shutil.copytree(images, tmp_path / "copy")
    assert set(fairscale_ray.run(file, out, copy).metrics["method"]) == set(METHODS)  # moved, but the same
    shutil.copy(copy / "images" / "P1_0.png", copy / "images" / "P0_0.png")
    with pytest.raises(InputError, match="the pixels of training images"):
        fairscale_ray.run(file, out, copy)


def test_a_new_seed_trains_alone_and_a_damaged_shard_is_rebuilt(copied):
    file, out = copied
    more = {"seeds": [0, 1], "methods": ["baseline"]}
    assert list(fairscale_ray.run(file, out, overrides=more, dry_run=True).trials["status"]) == [
        "done",
        "to train",
    ]
    before = {path: path.stat().st_mtime_ns for path in (out / "work" / "trials").rglob("*.*")}
    for shard in (out / "work" / "shards").rglob("*.parquet"):
        shard.write_bytes(shard.read_bytes()[:-100])
    assert set(fairscale_ray.run(file, out, overrides=more).metrics["seed"]) == {"0", "1", "mean"}
    assert before == {path: path.stat().st_mtime_ns for path in before}
    driving.assert_tracked_once(out, trials=2, epochs=4)


def test_unreadable_images_stop_the_run_or_are_counted(images, tmp_path):
    copy = shutil.copytree(images, tmp_path / "copy")
    (copy / "images" / "P2000003_0.png").write_bytes(b"not a picture")
    (copy / "images" / "P5_0.png").unlink()
    file = driving.study_file(tmp_path, {"data.format": "table", "data.root": str(copy)})
    with pytest.raises(InputError, match=r"2 image.*P2000003_0.png.*P5_0.png"):
        fairscale_ray.run(file, tmp_path / "out")
    result = fairscale_ray.run(file, tmp_path / "out", overrides=["data.skip_unreadable=true"])
    assert result.metrics["images"].max() == (pd.read_csv(copy / "manifest.csv")["split"] == "test").sum() - 1
    assert "missing or unreadable image" in Path(result.report).read_text().lower()


def test_a_search_picks_on_validation_and_folds_test_everyone_once(tmp_path):
    search = {"method": "baseline", "search": {"train.learning_rate": [0.01, 1e-8, 1e-9]}, "stop_early": True}
    settings = {"methods": [search], "data.split.folds": 2, "train.epochs": 8, "select.rule": "auroc"}
    file = driving.study_file(tmp_path, settings | {"data.phantom.train": 500})
    searches = fairscale_ray.run(file, tmp_path / "out").tables["searches"]
    assert list(searches["candidate"][searches["picked"]]) == ["train.learning_rate=0.01"] * 2
    assert list(searches["outcome"]).count("stopped early") == searches["auroc"].isna().sum() == 2
    scores = driving.predictions(tmp_path / "out")["baseline/seed-0.parquet"]
    tested = scores[scores["split"] == "test"]
    assert tested["image"].is_unique and tested["patient"].nunique() == 600
    assert scores.groupby(["fold", "patient"])["split"].nunique().max() == 1
    assert set(fairscale_ray.run(file, tmp_path / "out", dry_run=True).trials["status"]) == {"done"}


def test_a_small_trial_gives_the_same_scores_with_no_ray(tmp_path):
    file = driving.study_file(tmp_path, {"methods": ["augment+reweigh"]})
    fairscale_ray.run(file, tmp_path / "on ray")
    driving.command("run", file, "--out", tmp_path / "alone")
    assert "Ray instance" not in (tmp_path / "alone" / "ray.log").read_text()
    (ours,), (rays,) = (driving.predictions(tmp_path / name).values() for name in ("alone", "on ray"))
    pd.testing.assert_frame_equal(ours, rays, check_exact=True)
