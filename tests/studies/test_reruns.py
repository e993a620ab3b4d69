"""A rerun does only what is left, and never takes a change for none."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import driving
import numpy as np
import pandas as pd
import psutil
import pytest
import safetensors.torch
from typer.testing import CliRunner

import fairscale_ray
from fairscale_ray import InputError
from fairscale_ray.cli import app
from fairscale_ray.cluster import driver
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.commands import demo, dry_run
from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.methods import METHODS, Method, method
from fairscale_ray.models.backbones.registry import build_backbone
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.tracking import tracker

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_ray")]
NOTHING = "Nothing has changed"
PLUGIN = Path(__file__).parents[2] / "docs" / "examples" / "equal_scores.py"


def write_weights(file):
    safetensors.torch.save_file(
        build_backbone(ModelSettings(name="small"), (32, 32)).module.state_dict(), file
    )


@pytest.fixture(scope="module")
def kept(tmp_path_factory, no_ray):
    """A finished study, its result, and a copy to restore it from. A rerun knows its folder by place."""
    folder = tmp_path_factory.mktemp("reruns") / "study"
    root = write_phantom(PhantomSettings(train=60, validation=40, test=80), 32, Location.of(folder))
    Path(str(root)).rename(folder / "data")
    shutil.copy(PLUGIN, folder / "plugin.py")
    write_weights(folder / "start.safetensors")
    settings = {
        "data.format": "table",
        "data.root": "data",
        "data.attributes": ["sex"],
        "plugins": ["plugin.py"],
    }
    settings |= {"methods": ["equal-scores", "baseline"], "model.weights": "start.safetensors"}
    file = driving.study_file(folder, settings | {"audit.reference": "baseline", "audit.margin": 0.01})
    result = fairscale_ray.run(file, folder / "out")
    return folder, result, shutil.copytree(folder, folder.with_name("kept"))


@pytest.fixture
def folder(kept):
    shutil.rmtree(kept[0])
    return shutil.copytree(kept[2], kept[0])


def rerun(folder, *overrides):
    return fairscale_ray.run(folder / "study.yaml", folder / "out", overrides=overrides)


def test_a_dry_run_allows_for_ray_only_where_it_would_start(folder, monkeypatch):
    def seconds():
        return fairscale_ray.run(folder / "study.yaml", folder / "new", dry_run=True).seconds

    alone = seconds()
    monkeypatch.setattr(driver, "MOST_TRIALS", 0)
    assert seconds() - alone == pytest.approx(dry_run.SECONDS_FOR_RAY, abs=5)


def test_with_nothing_to_do_it_writes_nothing_and_returns_the_same(folder, kept, capfd):
    def stamps():
        return {
            file: file.stat().st_mtime_ns for file in folder.glob("out/[!.]*.*") if file.name != "ray.log"
        }

    before, (expected,), (found,) = stamps(), kept[1].audits, rerun(folder).audits
    assert NOTHING in capfd.readouterr().err and stamps() == before
    for field in dataclasses.fields(expected):
        if isinstance(table := getattr(expected, field.name), pd.DataFrame) and len(table):
            assert getattr(found, field.name).to_csv() == table.to_csv()
    assert (found.methods, found.verdicts, found.settings) == (
        expected.methods,
        expected.verdicts,
        expected.settings,
    )
    np.testing.assert_array_equal(found.models[1].scores, expected.models[1].scores)
    assert fairscale_ray.figures(rerun(folder)).keys() == fairscale_ray.figures(kept[1]).keys()


def test_a_new_margin_needs_no_torch_and_equals_the_long_way(folder):
    program = """
import sys, fairscale_ray
for margin in (0.01, 0.9):
    fairscale_ray.run(*sys.argv[1:], overrides={"audit.margin": margin})
assert not {"torch", "ray", "mlflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, folder / "study.yaml", out := folder / "out"], check=True)
    files = [out / name for name in ("report.html", "gaps.csv", "selection.csv", "study.resolved.yaml")]
    quickly, verdicts = [file.read_bytes() for file in files], fairscale_ray.load(out).audits[0].verdicts
    tags = {run.info.run_name: run.data.tags for run in driving.tracked_runs(out)[1]}
    assert {name: tags[name]["verdict"] for name in verdicts} == verdicts and b"margin: 0.9" in quickly[-1]
    (out / "work" / "last-run.json").unlink()
    rerun(folder, "audit.margin=0.9")
    assert [file.read_bytes() for file in files] == quickly


def flip_a_label(folder):
    manifest = pd.read_csv(folder / "data/manifest.csv")
    manifest.loc[manifest.index[-1], "Opacity"] ^= 1
    manifest.to_csv(folder / "data/manifest.csv", index=False)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (flip_a_label, "labels of test"),
        (
            lambda folder: shutil.copy(folder / "data/images/P1_0.png", folder / "data/images/P0_0.png"),
            "pixels",
        ),
        (lambda folder: write_weights(folder / "start.safetensors"), "model.weights"),
        (lambda folder: (folder / "plugin.py").write_text(PLUGIN.read_text() + "\nMORE = 1"), "equal-scores"),
        (lambda folder: (folder / "out/gaps.csv").write_text("mine"), "gaps.csv"),
    ],
)
def test_a_changed_file_is_noticed(folder, change, named):
    change(folder)
    with pytest.raises(InputError, match=named):
        rerun(folder)


@pytest.mark.parametrize(
    "name", ["report.html", "figures/summary.pdf", "mlflow.db", "models/baseline/seed-0/weights.safetensors"]
)
def test_a_lost_file_comes_back(folder, name, capfd):
    (folder / "out" / name).unlink()
    rerun(folder)
    assert (folder / "out" / name).stat().st_size and NOTHING not in capfd.readouterr().err


def test_a_method_that_a_notebook_defines_again_is_noticed(folder, monkeypatch):
    def define(factor):
        cell = f"class Mine(Method):\n def penalty(self, logits, batch): return {factor} * logits.square().mean()"
        exec(cell, names := {"__name__": "__main__", "Method": Method})
        monkeypatch.setitem(METHODS, "mine", None)  # so that it is removed afterwards
        method("mine")(names["Mine"])

    define(0.1)
    rerun(folder, "methods=[baseline, mine]")
    define(0.2)
    with pytest.raises(InputError, match=r"mine\.code"):
        rerun(folder, "methods=[baseline, mine]")


def test_a_margin_that_shapes_the_record_is_not_taken_from_the_last(folder):
    inspected = ["shortcuts.inspect=true", "inspect.shuffles=99"]
    strict, lax = (
        rerun(folder, *inspected, f"audit.margin={margin}").findings.record.inspection.small_groups
        for margin in (0.01, 0.9)
    )
    assert not strict.equals(lax)


def test_an_mlflow_process_that_dies_loses_nothing(folder, monkeypatch):
    finish = tracker.Tracker.finish

    def killed_first(self, failed):
        for child in psutil.Process(os.getpid()).children():
            if "fairscale_ray.common.helper" in child.cmdline():
                child.kill()
        finish(self, failed)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="to fill MLflow in"):
        patch.setattr(tracker.Tracker, "finish", killed_first)
        rerun(folder, "seeds=[0, 1]")
    rerun(folder, "seeds=[0, 1]")
    driving.assert_tracked_once(folder / "out", trials=4, epochs=2)


def test_the_demo_finds_its_planted_gap_and_closes_it(tmp_path, monkeypatch):
    """With one of its seeds, and without the arm that closes nothing."""
    fewer = {"seeds": [0], "methods": ["baseline", "recommended"]}
    monkeypatch.setattr(
        demo, "run", lambda *given, **named: fairscale_ray.run(*given, overrides=fewer, **named)
    )
    printed = CliRunner().invoke(app, ["demo", "--out", str(tmp_path)], catch_exceptions=False).stdout
    lines = {words[0]: words for words in map(str.split, printed.splitlines()) if words}
    assert lines["baseline"][-1] == "fail" and "fell" in lines["recommended"]
    assert lines["Report:"][1] == str(tmp_path / "report.html")
    before, after = fairscale_ray.load(tmp_path).audits[0].primary_gaps().query("seed == 'mean'")["gap"]
    assert before > 0.3 and after < 0.1
