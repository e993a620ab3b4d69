"""The installed command on its own private Ray, under kills, failures and awkward sizes."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from ipaddress import ip_address

import driving
import local
import pandas as pd
import psutil
import pytest

from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.common.storage import Location

pytestmark = pytest.mark.slow


def test_kills_and_ctrl_c_change_no_prediction(tmp_path):
    settings = {"methods": ["augment+adversarial"], "train.epochs": 20, "train.patience": None}
    settings |= {"data.phantom.train": 1500, "train.cpus_per_worker": 1}  # too many images to do without Ray
    file, out = driving.study_file(tmp_path, settings), tmp_path / "out"
    local.publish(tmp_path / "whole", driving.QUICK | settings)

    def checkpointed():
        with suppress(FileNotFoundError):
            return max(
                (path.stat().st_mtime_ns for path in out.glob("work/trials/*/checkpoints/*.pt")), default=0
            )

    first = driving.start("run", file, "--out", out)
    seen = driving.wait_for(checkpointed)
    next(process for process in driving.family(first) if process.name().startswith("ray::Implicit")).kill()
    assert "Another run is using" in driving.command("run", file, "--out", out, code=2)
    seen = driving.wait_for(
        lambda: (latest := checkpointed() or 0) > seen + 2e9 and latest
    )  # it recovered by itself
    children = driving.family(first)
    os.killpg(first.pid, signal.SIGINT)
    assert "Traceback" not in first.communicate()[0] and first.returncode == 130
    driving.wait_for(lambda: not driving.alive(children), 30)

    second = driving.start("run", file, "--out", out)
    driving.wait_for(lambda: checkpointed() != seen)
    children = driving.family(second)
    second.kill()
    second.wait()

    driving.command("run", file, "--out", out)
    driving.wait_for(lambda: not driving.alive(children), 120)  # Ray's agents wait a minute for their head
    for name, expected in driving.predictions(tmp_path / "whole").items():
        pd.testing.assert_frame_equal(driving.predictions(out)[name], expected, check_exact=True)
    driving.assert_tracked_once(out, trials=1, epochs=20)
    assert not list(out.rglob("*.pt"))


def test_ddp_on_awkward_sizes_streams_every_row_on_loopback_and_survives_a_failed_trial(tmp_path):
    root = write_phantom(PhantomSettings(train=7, validation=1, test=11), 32, Location.of(tmp_path))
    manifest = pd.read_csv(str(root / "manifest.csv")).drop_duplicates("patient")
    manifest.to_csv(str(root / "manifest.csv"), index=False)
    diverging = {"method": "baseline", "name": "diverging", "settings": {"train.learning_rate": 1e30}}
    settings = {"data.format": "table", "data.root": str(root), "train.workers": 2, "train.batch_size": 16}
    settings |= {"feed": {"mode": "stream", "shard_rows": 5}, "methods": ["augment+reweigh", diverging]}
    process = driving.start("run", driving.study_file(tmp_path, settings), "--out", tmp_path / "out")
    children, addresses = set(), set()
    while process.poll() is None:
        children.update(driving.family(process))
        for child in (*children, psutil.Process(process.pid)):
            with suppress(psutil.Error):
                addresses.update(
                    end.ip for link in child.net_connections() for end in (link.laddr, link.raddr) if end
                )
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
    printed = process.communicate()[0]
    assert process.returncode == 1 and "Failed: diverging seed 0: The loss became NaN" in printed, printed
    assert "diverging seed 0" in (tmp_path / "out" / "report.html").read_text()
    scores = driving.predictions(tmp_path / "out")["augment+reweigh/seed-0.parquet"]
    assert (
        scores["split"].value_counts().to_dict() == {"test": 11, "validation": 1}
        and scores["image"].is_unique
    )
    assert scores["score_Opacity"].notna().all()
    assert addresses and all(
        ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses
    ), addresses
    driving.wait_for(lambda: not driving.alive(children), 10)


def test_a_full_disk_is_named_and_the_rerun_finishes(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]).returncode
    ):
        pytest.skip("needs the right to mount a small disk")
    try:
        file = driving.study_file(tmp_path, {"model.hidden": [4096]})
        assert "disk is full" in driving.command("run", file, "--out", disk, code=1)
        subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        driving.command("run", file, "--out", disk)
        driving.assert_tracked_once(disk, trials=1, epochs=2)
    finally:
        subprocess.run(["umount", "-l", disk])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "train.workers=999", "--set", "train.batch_size=8000"], "999 × 1 = 999 CPU"),
        (["--set", "train.workers=16"], "fewer than 8 images"),
        (["--set", "model.name=resnte18"], "Did you mean 'resnet18'"),
        (["--out", "s3://study/out"], "tracking.uri"),
        (["--out", "/tmp/ray/session/runtime_resources/working_dir_files/job/out"], "temporary folder"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, words, message):
    assert message in driving.command(
        "run", driving.study_file(tmp_path), "--out", tmp_path / "out", *words, code=2
    )
    assert not list(tmp_path.glob("out/work/shards/*"))
