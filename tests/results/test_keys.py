"""A result is redone exactly when something that decides it changed, and a refusal names that thing."""

import dataclasses
import shutil
from pathlib import Path

import cv2
import local
import numpy as np
import pandas as pd
import pytest
from pydantic import create_model

from fairscale_ray.auditing.thresholds import ThresholdRule
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.common.storage import Location, fingerprint
from fairscale_ray.imaging.settings import Preprocessing
from fairscale_ray.methods import METHODS
from fairscale_ray.methods.recipe import settings_of
from fairscale_ray.models.settings import ModelSettings
from fairscale_ray.results.changes import refusals
from fairscale_ray.results.format_1.trials import Format1
from fairscale_ray.training.settings import TrainSettings

PLUGIN = Path(__file__).parents[2] / "docs" / "examples" / "equal_scores.py"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = Location.of(tmp_path_factory.mktemp("keys"))
    return Path(str(write_phantom(PhantomSettings(train=40, validation=14, test=14), 32, folder)))


class Folder:
    """A study with finished results, on data that a test may edit."""

    def __init__(self, original, folder, settings):
        self.root, self.out = shutil.copytree(original, folder / "data"), folder / "out"
        self.settings = {"data.format": "table", "data.root": str(self.root), "train.epochs": 1} | settings
        local.publish(self.out, self.settings)

    def edit(self, change):
        change(pd.read_csv(self.root / "manifest.csv")).to_csv(self.root / "manifest.csv", index=False)

    def rerun(self, changes=None):
        """The work that there would be, and any refusal."""
        plan, models = local.plan(self.out, self.settings | (changes or {}))
        work = {
            "train" if not each.trial.is_trained() else "score"
            for each in models
            if each.evaluation.missing()
        }
        return work, " ".join(refusals(plan, {}, Location.of(self.out), Format1(plan)))


@pytest.fixture(scope="module")
def finished(original, tmp_path_factory):
    return Folder(original, tmp_path_factory.mktemp("finished"), {"methods": ["baseline"]})


@pytest.mark.parametrize(
    "changes",
    [
        {"audit.primary.attribute": "age"},
        {"audit.primary.label": "Nodule"},
        {"audit.margin": 0.1, "name": "other"},
        {"data.attributes": ["age:50"]},
        {"feed.shard_rows": 7},
        {"model.pretrained": False},
        {"model.pooling": "avg"},
        {"train.optimizer": "adamw", "train.cpus_per_worker": 1},
        {"methods": [{"method": "baseline", "search": {"train.learning_rate": [0.01]}}]},
    ],
    ids=str,
)
def test_what_decides_nothing_redoes_nothing(finished, changes):
    assert finished.rerun(changes) == (set(), "")


@pytest.mark.parametrize(
    ("changes", "work", "named"),
    [
        ({"train.epochs": 2}, "train", "train.epochs (1 → 2)"),
        ({"train.workers": 2}, "train", "train.workers (default → 2)"),
        ({"data.equalize": True}, "train", "data.equalize (False → True)"),
        ({"data.labels": ["Nodule", "Opacity"]}, "train", "data.labels"),
        ({"feed": {"shard_rows": 4, "window_mb": 0.01}}, "train", "feed.window_mb"),
        ({"methods": [{"method": "augment", "name": "baseline"}]}, "train", "methods ([] → ['augment'])"),
        ({"threshold.rule": "f1"}, "score", "threshold.rule (default → f1)"),
        (
            {"methods": [{"method": "baseline", "search": {"train.epochs": [2, 3]}}]},
            "train",
            "train.epochs (1 → 2)",
        ),
    ],
    ids=str,
)
def test_a_setting_that_decides_is_named(finished, changes, work, named):
    found, refusal = finished.rerun(changes)
    assert found == {work} and named in refusal


def test_workers_matter_only_with_batch_norm_dropout_or_several_windows(tmp_path):
    def depends(feed=None, **model):
        settings = {
            "feed": feed or {},
            "model": model | {"pretrained": False},
            "data.phantom": {"train": 9, "validation": 3, "test": 3},
        }
        one, two = (
            local.plan(tmp_path, settings | {"train.workers": count})[1][0].trial.key for count in (1, 2)
        )
        return one != two

    assert depends({"shard_rows": 2, "window_mb": 0.002}, name="shallow")
    assert depends(name="small") and depends(name="shallow", dropout=0.1) and depends(name="test_resnet")
    assert not (depends(name="shallow") or depends(name="small", frozen=True) or depends(name="test_vit"))


def first(table, split):
    return table["split"].eq(split).idxmax()


def flip(split):
    return lambda table: table.assign(Opacity=table["Opacity"] ^ (table.index == first(table, split)))


@pytest.mark.parametrize(
    ("edit", "work", "named"),
    [
        (flip("train"), {"train"}, "the labels of training images"),
        (flip("validation"), {"train"}, "the labels of validation images"),
        (flip("test"), set(), "the labels of test images"),
        (lambda table: table.drop(first(table, "train")), {"train"}, "which images are in training"),
        (lambda table: table.drop(first(table, "test")), {"score"}, "which images are in test"),
        (
            lambda table: table.replace({"sex": {"Male": "Other"}}),
            {"train"},
            "the sex groups of training images",
        ),
    ],
)
def test_data_that_decides_is_named(original, tmp_path, edit, work, named):
    folder = Folder(original, tmp_path, {"methods": ["reweigh"]})
    folder.edit(edit)
    found, refusal = folder.rerun()
    assert found == work and named in refusal


def test_one_more_test_patient_is_only_scored_and_changes_one_shard(original, tmp_path):
    folder = Folder(original, tmp_path, {"methods": ["adversarial+group-threshold"], "feed.shard_rows": 8})
    shards = set(folder.out.rglob("shards/**/*.parquet"))
    cv2.imwrite(str(folder.root / "images/A.png"), np.eye(32, dtype=np.uint8))
    folder.edit(
        lambda table: pd.concat([table, table[-1:].assign(path="images/A.png", patient="A", sex="Other")])
    )
    assert folder.rerun() == ({"score"}, "")
    assert len(set(folder.out.rglob("shards/**/*.parquet")) - shards) <= 2  # a full one is halved


def test_a_monitor_by_group_follows_the_primary_attribute(original, tmp_path):
    folder = Folder(original, tmp_path, {"train.monitor": "worst-group-auroc"})
    work, refusal = folder.rerun({"audit.primary.attribute": "age"})
    assert work == {"train"} and "audit.primary.attribute (sex → age)" in refusal


def test_an_empty_mask_is_left_out_alike_every_time(original, tmp_path):
    spoilt = shutil.copytree(original, tmp_path / "spoilt")
    cv2.imwrite(str(spoilt / "masks/P3_0.png"), np.zeros((32, 32), np.uint8))
    folder = Folder(spoilt, tmp_path, {"methods": ["baseline", "mask"], "data.skip_unreadable": True})
    assert folder.rerun() == (set(), "")
    shutil.rmtree(folder.out / "work" / "shards")
    assert folder.rerun() == (set(), "")
    plan, models = local.plan(folder.out, folder.settings)
    assert "images/P3_0.png" not in set(plan.table("train")["image"])
    assert len({len(model.trial.train.rows) for model in models}) == 1


def test_moved_data_is_not_decoded_again_and_a_copy_trains_nothing(original, tmp_path):
    folder = Folder(original, tmp_path, {"methods": ["crop"]})
    shards = {file: file.stat().st_mtime_ns for file in folder.out.rglob("shards/**/*.parquet")}
    moved = folder.root.rename(tmp_path / "moved")
    assert folder.rerun({"data.root": str(moved)}) == (set(), "")
    assert shards == {file: file.stat().st_mtime_ns for file in folder.out.rglob("shards/**/*.parquet")}
    copy = shutil.copytree(moved, tmp_path / "copy", copy_function=shutil.copyfile)
    assert folder.rerun({"data.root": str(copy)}) == (set(), "")


def test_a_mended_method_is_redone_and_no_other(original, tmp_path, monkeypatch):
    folder = Folder(original, tmp_path, {"methods": ["reweigh", "dfr", "baseline"]})
    monkeypatch.setattr(METHODS["dfr"], "revision", 1)
    work, refusal = folder.rerun()
    assert work == {"score"} and "dfr.revision" in refusal and "reweigh" not in refusal
    monkeypatch.setattr(METHODS["reweigh"], "revision", 1)
    assert folder.rerun({"methods": ["reweigh"]})[0] == {"train"}
    assert folder.rerun({"methods": ["baseline"]}) == (set(), "")


def test_a_plugins_code_counts_and_its_comments_do_not(original, tmp_path):
    plugin = Path(shutil.copy(PLUGIN, tmp_path))
    folder = Folder(original, tmp_path, {"methods": ["equal-scores"], "plugins": [str(plugin)]})
    plugin.write_text("# mine\n\n" + PLUGIN.read_text())
    assert folder.rerun() == (set(), "")
    plugin.write_text(PLUGIN.read_text().replace("square()", "abs()"))
    work, refusal = folder.rerun()
    assert work == {"train"} and "equal-scores.code" in refusal


def test_a_new_setting_at_its_default_renames_nothing(finished):
    trial = local.plan(finished.out, finished.settings)[1][0].trial
    newer = create_model("Newer", __base__=TrainSettings, warm_up=(float, 0.3))
    keys = [
        dataclasses.replace(trial, settings=newer(**trial.settings.stated(), **new)).key
        for new in ({}, {"warm_up": 0})
    ]
    assert keys[0] == trial.key != keys[1]


# fmt: off
DEFAULTS = {
    ModelSettings: {
        "name": "densenet121", "frozen": False, "pooling": "native", "input_size": None, "keep_classifier": False,
        "hidden": (), "dropout": 0, "l1": 0, "l2": 0, "activity_l2": 0,
    },
    TrainSettings: {
        "epochs": 10, "batch_size": 32, "learning_rate": 1e-3, "optimizer": "adamw", "weight_decay": 0.01,
        "schedule": "one-cycle", "final_learning_rate": 0, "step_epochs": 2, "step_factor": 0.1, "label_smoothing": 0,
        "balance_positives": False, "monitor": "loss", "patience": 4, "precision": "auto", "ridge": None,
    },
    Preprocessing: {
        "channels": 1, "clahe": None, "clahe_grid": 8, "lungs": "whole", "mask_margin": 60, "crop_margin": 50,
    },
    ThresholdRule: {"rule": "youden", "value": None},
}
# fmt: on


def test_no_default_changes_unnoticed():
    """Keys leave defaults out, so a changed one would silently reuse old results.

    State that setting in the key, or raise the method's `revision`; then update this test.
    """
    for kind, defaults in DEFAULTS.items():
        assert kind().model_dump(include=set(defaults)) == defaults
    shipped = {
        name: settings_of(name)().model_dump()
        for name, kind in METHODS.items()
        if "plugin" not in kind.__module__
    }
    assert fingerprint(shipped) == "4f34a41e2788f786"
