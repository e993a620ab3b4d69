"""A head and worker nodes on loopback, driven by `ray job submit`."""

import io
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import driving
import local
import numpy as np
import pandas as pd
import pytest

import fairscale_ray
from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.commands.ui import start_server
from fairscale_ray.common.quiet import local_ray_environment
from fairscale_ray.common.storage import Location

ROOT = Path(__file__).parents[2]


@contextmanager
def idle_cluster(more_variables=None):
    """Yields a function that sends it a line, the variables that reach it, and its jobs API."""
    with local_ray_environment() as quiet:
        variables = os.environ | (more_variables or {}) | quiet
        variables["PATH"] = f"{driving.BIN}{os.pathsep}{variables['PATH']}"
        port, pipes = driving.free_port(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        script = [sys.executable, ROOT / "tests" / "loopback_cluster.py", str(port), str(driving.free_port())]
        cluster = subprocess.Popen(script, env=variables, **pipes)
        try:
            address = next(line for line in cluster.stdout if line.startswith("ready")).split()[1]
            tell = partial(print, file=cluster.stdin, flush=True)
            yield tell, variables | {"RAY_ADDRESS": address}, f"http://127.0.0.1:{port}"
        finally:
            cluster.communicate()


@pytest.mark.slow
def test_an_idle_cluster_is_waited_for_aloud_and_not_for_ever(tmp_path):
    _, (planned,) = local.publish(tmp_path / "local", driving.QUICK)
    images = next((tmp_path / "local").rglob("images"))
    model, scores = tmp_path / "local/models/baseline/seed-0", tmp_path / "scores.csv"
    with idle_cluster() as (tell, variables, _):
        file = driving.study_file(tmp_path, {"train.autoscale": True, "train.wait_minutes": 0.05})
        printed = driving.command("run", file, "--out", tmp_path / "out", code=1, env=variables)
        assert "Waiting for nodes" in printed and "raise train.wait_minutes" in printed
        process = driving.start("predict", model, images, "--out", scores, "--cluster", env=variables)
        assert any("Waiting for nodes" in line for line in process.stdout)
        tell("add")
        assert "Wrote" in process.communicate(timeout=300)[0]
    labels = list(planned.trial.train.rows.label_names)
    expected = fairscale_ray.predict(model, images, quiet=True)[labels]
    np.testing.assert_allclose(pd.read_csv(scores)[labels], expected, atol=0.01)


@pytest.mark.slow
def test_a_job_with_ddp_across_nodes_outlives_a_lost_node_and_a_failing_bucket(tmp_path, monkeypatch):
    """It gives the predictions of two bare processes on a sound disk."""
    root = write_phantom(PhantomSettings(train=100, validation=20, test=30), 32, Location.of(tmp_path))
    table = pd.read_csv(f"{root}/manifest.csv").drop(columns="mask")
    table.to_csv(f"{root}/manifest.csv", index=False)
    settings = driving.QUICK | {
        "data.format": "table",
        "data.root": str(root),
        "methods": ["augment+reweigh"],
    }
    settings |= {"train.workers": 2, "train.epochs": 8, "train.patience": None, "train.precision": "float32"}
    settings["feed"] = {"mode": "stream", "shard_rows": 16, "window_mb": 0.04}
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    expected = local.train_on_two(tmp_path / "local", settings)

    with ExitStack() as stack:
        bucket, s3 = stack.enter_context(driving.s3_bucket())
        mlflow = stack.enter_context(start_server(tmp_path / "mlflow.db", driving.free_port()))
        tell, variables, jobs = stack.enter_context(idle_cluster(s3))
        tell("add\nadd")
        for file in (Path(f"{root}/manifest.csv"), *Path(str(root)).glob("images/*")):
            bucket.upload_file(str(file), "study", f"data/{file.relative_to(str(root))}")
        more = {"tracking.uri": mlflow.url, "train.autoscale": True}
        more["shortcuts"] = {"saliency": ["augment+reweigh"], "saliency_images": 11}
        file = driving.study_file(tmp_path, settings | more)
        run = ["fairscale-ray", "run", file, "--data", "s3://study/data", "--out", "s3://study/out"]
        # No --working-dir: these nodes share a disk, so each would unpack it anew from under the driver.
        submit = [driving.BIN / "ray", "job", "submit", "--", *run]
        driving.fail_requests(s3, 0.05)
        with (log := tmp_path / "job.log").open("w") as output:
            options = {
                "env": variables | {"RAY_API_SERVER_ADDRESS": jobs},
                "stdout": output,
                "stderr": output,
            }
            submitted = subprocess.Popen(submit, **options)
        stack.callback(submitted.kill)

        def has_checkpoint():
            time.sleep(0.5)
            found = bucket.list_objects_v2(Bucket="study", Prefix="out/work/trials").get("Contents", [])
            return any(item["Key"].endswith(".pt") for item in found)

        def read(key):
            return bucket.get_object(Bucket="study", Key=f"out/{key}")["Body"].read()

        driving.wait_for(lambda: submitted.poll() is not None or has_checkpoint())
        assert submitted.poll() is None, log.read_text()
        tell("replace")
        code = submitted.wait(1500)
        assert driving.fail_requests(s3, 0)["failed"] > 50
        assert code == 0, log.read_text() + read("ray.log").decode()[-5000:]
        assert read("ray.log").count(b"Started training worker group of size 2") >= 2
        scores = pd.read_parquet(io.BytesIO(read("predictions/augment+reweigh/seed-0.parquet")))
        assert sorted(scores["image"]) == sorted(table["path"][table["split"] != "train"])
        found = scores.loc[scores["split"] == "test", ["score_Opacity", "score_Nodule"]]
        np.testing.assert_allclose(found, expected.evaluation.read("test").values, atol=1e-6)
        assert b"Grad-CAM" in read("saliency.csv")
        driving.assert_tracked_once(mlflow.url, trials=1, epochs=8)


STREAM = """
import resource, sys, numpy as np, ray
from fairscale_ray.feed.order import gather, shuffle
from fairscale_ray.feed.ray_data import StreamedShards
from fairscale_ray.feed.shards import write_shard
from fairscale_ray.common.storage import Location

files = tuple(f"{sys.argv[1]}/{number}.parquet" for number in range(200))
for number, file in enumerate(files):
    write_shard(Location(file), np.full((16, 512, 512), number, np.uint8))
ray.init("local", object_store_memory=160 * 2**20, include_dashboard=False)
shards, slots = StreamedShards(files, (512, 512), 16, 8), np.arange(3200)
slots = slots[shuffle(slots, shards, np.random.default_rng(0))]
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
seen = np.concatenate([batch[:, 0, 0].copy() for batch in gather(shards, slots, 16)])
assert (seen == slots // 16).all()
summary = ray._private.internal_api.memory_summary(ray.get_runtime_context().gcs_address, stats_only=True)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024, "Spilled" in summary)
"""


@pytest.mark.slow
def test_800_mb_of_shards_stream_through_a_160_mb_object_store(tmp_path):
    with local_ray_environment() as quiet:
        printed = subprocess.check_output(
            [sys.executable, "-c", STREAM, tmp_path], env=os.environ | quiet, text=True
        )
    growth_mb, spilled = printed.split()[-2:]
    assert int(growth_mb) < 400 and spilled == "False"
    for shard in tmp_path.glob("*.parquet"):
        shard.unlink()
