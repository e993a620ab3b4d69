"""An output folder that is moved, copied, emptied or outgrown, with real MLflow."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import driving
import pandas as pd
import pytest

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.commands.ui import start_server
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.results.folder import FolderState

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ray")]
SETTINGS = {
    "methods": ["baseline", "reweigh"],
    "data.attributes": ["sex"],
    "inspect": {"shuffles": 99, "images_per_class": 12},
    "shortcuts": {
        "probe": True,
        "inspect": True,
        "networks": ["sex"],
        "saliency": ["baseline"],
        "saliency_images": 10,
    },
}
PLAIN = {"shortcuts": {}}
BASELINE = "baseline/seed-0.parquet"


@pytest.fixture(scope="module")
def original(tmp_path_factory, no_ray):
    folder = tmp_path_factory.mktemp("folders")
    file = driving.study_file(folder, SETTINGS)
    return file, folder / "out", fairscale_ray.run(file, folder / "out")


@pytest.fixture
def copy(original, tmp_path):
    return original[0], shutil.copytree(original[1], tmp_path / "a copy")


def contents(folder, pattern="*"):
    return {
        file: (file.stat().st_mtime_ns, file.stat().st_size)
        for file in folder.rglob(pattern)
        if file.is_file()
    }


def runs(out):
    return {run.info.run_name: run.info.run_id for run in driving.tracked_runs(out)[1]}


def test_the_report_is_rebuilt_from_the_folder_with_no_torch_or_ray(original, tmp_path):
    _, out, result = original
    bare = shutil.copytree(out, tmp_path / "bare", ignore=shutil.ignore_patterns("work", "models", "mlflow*"))
    program = """
import sys
from fairscale_ray.common.storage import Location
from fairscale_ray.report.study import write_findings
from fairscale_ray.results.ownership import Output
from fairscale_ray.results.record_file import load_findings
write_findings(load_findings(Location.of(sys.argv[1])), Output.folder(sys.argv[2], "study"))
assert not {"torch", "ray", "mlflow", "captum"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, bare, tmp_path / "again"], check=True)
    again = tmp_path / "again"
    rebuilt = [file.relative_to(again) for file in (*again.glob("[!.]*.*"), *again.glob("figures/[!.]*"))]
    assert {"report.html", "probes.csv", "dependence.csv", "summary.pdf"} < {file.name for file in rebuilt}
    for file in rebuilt:
        undated = [re.sub(rb"\d{4}-\d\d-\d\d", b"", (folder / file).read_bytes()) for folder in (again, out)]
        assert undated[0] == undated[1], file
    pd.testing.assert_frame_equal(fairscale_ray.load(bare).gaps, result.gaps)
    shutil.copy(bare / "predictions/baseline/seed-0.parquet", bare / "predictions/reweigh")
    with pytest.raises(InputError, match="Run the study again"):
        fairscale_ray.load(bare)


def test_a_copy_leaves_the_original_alone_and_a_move_leaves_nothing_behind(original, copy, tmp_path):
    file, out = copy
    before, trials = contents(original[1]), set(contents(out / "work" / "trials", "*.safetensors").values())
    fairscale_ray.run(file, out, overrides=PLAIN | {"audit.margin": 0.2})
    assert contents(original[1]) == before
    moved = out.rename(tmp_path / "moved é")
    with fairscale_ray.ui(moved, driving.free_port()) as server:
        client, _ = driving.tracked_runs(server.url)
        assert "report.html" in [each.path for each in client.list_artifacts(runs(moved)["tiny"])]
    fairscale_ray.run(file, moved, overrides=PLAIN | {"audit.margin": 0.3})
    assert not out.exists() and runs(moved) == runs(original[1])
    (report,) = (moved / "mlflow-artifacts").rglob("report.html")
    assert report.read_bytes() == (moved / "report.html").read_bytes()
    assert set(contents(moved / "work" / "trials", "*.safetensors").values()) == trials


def test_on_a_server_a_moved_folder_keeps_its_runs_and_a_copy_gets_its_own(copy, tmp_path):
    file, out = copy
    with start_server(tmp_path / "server.db", driving.free_port()) as server:
        settings = PLAIN | {"tracking.uri": server.url}
        fairscale_ray.run(file, out, overrides=settings)
        moved = out.rename(tmp_path / "moved")
        fairscale_ray.run(file, moved, overrides=settings)
        driving.assert_tracked_once(server.url, trials=2, epochs=2)
    second = shutil.copytree(moved, tmp_path / "second")
    (tmp_path / "link").symlink_to(moved)
    first, copied, linked = (
        FolderState.of(Location.of(each)).identity for each in (moved, second, tmp_path / "link")
    )
    assert first == linked != copied


def test_a_removed_method_leaves_the_ranking_and_comes_back_untrained(copy):
    file, out = copy
    before, trials = runs(out), contents(out / "work" / "trials", "*.safetensors")
    fairscale_ray.run(file, out, overrides=PLAIN | {"methods": ["baseline"]})
    assert set(runs(out)) == {"tiny", "baseline", "baseline seed 0"}
    fairscale_ray.run(file, out, overrides=PLAIN)
    assert runs(out) == before and contents(out / "work" / "trials", "*.safetensors") == trials


def test_deleting_work_duplicates_no_run(original, copy):
    file, out = copy
    shutil.rmtree(out / "work")
    assert set(fairscale_ray.run(file, out, overrides=PLAIN, dry_run=True).trials["status"]) == {
        "to check once decoded"
    }
    fairscale_ray.run(file, out, overrides=PLAIN)
    assert runs(out) == runs(original[1])
    driving.assert_tracked_once(out, trials=2, epochs=2)


def test_a_dry_run_foretells_a_refusal_and_overwriting_equals_a_fresh_run(tmp_path):
    file, out = driving.study_file(tmp_path), tmp_path / "out"
    fairscale_ray.run(file, out)
    count = len(contents(out / "work" / "trials")), len(contents(out / "work" / "shards"))
    for change in ("train.epochs=1", "data.equalize=true"):
        before = contents(out)
        (foretold,) = fairscale_ray.run(file, out, overrides=[change], dry_run=True).refusals
        assert contents(out) == before and change.partition("=")[0] in foretold
        with pytest.raises(InputError, match=re.escape(foretold)):
            fairscale_ray.run(file, out, overrides=[change])
        assert not fairscale_ray.run(file, out, overrides=[change], dry_run=True, overwrite=True).refusals
        old = driving.predictions(out)[BASELINE]
        fairscale_ray.run(file, out, overrides=[change], overwrite=True)
        fairscale_ray.run(file, fresh := tmp_path / change, overrides=[change])
        assert driving.predictions(out)[BASELINE].equals(driving.predictions(fresh)[BASELINE])
        assert not driving.predictions(out)[BASELINE].equals(old)
        assert (out / "gaps.csv").read_text() == (fresh / "gaps.csv").read_text()
        assert (len(contents(out / "work" / "trials")), len(contents(out / "work" / "shards"))) == count
    assert "would be refused" in driving.command("run", file, "--out", out, "--dry-run", code=2)
    driving.assert_tracked_once(out, trials=1, epochs=2)


def test_a_diverging_candidate_is_an_outcome_of_its_search(tmp_path):
    search = {"method": "baseline", "search": {"train.learning_rate": [1e30, 0.01]}}
    file, out = driving.study_file(tmp_path, {"methods": [search], "train.batch_size": 8}), tmp_path / "out"
    result = fairscale_ray.run(file, out)
    assert not result.failures and list(result.tables["searches"]["outcome"]) == ["diverged", "finished"]
    assert list(fairscale_ray.run(file, out, dry_run=True).trials["status"]) == ["done"]
    (record,) = out.glob("work/searches/*")
    for damaged in (record, out / "work" / "index.json"):
        damaged.write_text("")
    assert list(fairscale_ray.run(file, out).tables["searches"]["picked"]) == [False, True]
    assert "diverged" in Path(result.report).read_text()


def test_a_tracking_server_that_is_down_loses_nothing_and_is_filled_in_later(tmp_path):
    port = driving.free_port()
    file = driving.study_file(tmp_path, {"tracking.uri": f"http://127.0.0.1:{port}"})
    with pytest.raises(RunError, match="run the same command again to fill MLflow in"):
        fairscale_ray.run(file, tmp_path / "out")
    assert (tmp_path / "out" / "report.html").exists()
    with start_server(tmp_path / "mlflow.db", port) as server:
        fairscale_ray.run(file, tmp_path / "out")
        driving.assert_tracked_once(server.url, trials=1, epochs=2)
