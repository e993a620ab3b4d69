"""A head and worker nodes on loopback, driven by `ray job submit`."""

import io
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import driving
import pandas as pd
import pytest
import yaml

from fairscale_ray.cohort.phantom import PhantomSettings, write_phantom
from fairscale_ray.commands.ui import start_server
from fairscale_ray.common.quiet import local_ray_environment
from fairscale_ray.common.storage import Location

ROOT = Path(__file__).parents[2]


def test_cluster_yaml_meets_rays_schema_and_opens_nothing():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(config | {"cluster_synced_files": []})  # filled in by `ray up`
    assert config["provider"]["use_internal_ips"] and "0.0.0.0" not in str(config)
    assert config["available_node_types"]["a100"]["resources"]["GPU"] == 8
    assert "RAY_AUTH_MODE=token" in str(config["setup_commands"])


@pytest.mark.slow
def test_a_job_with_ddp_across_nodes_on_s3_outlives_a_lost_node(tmp_path):
    with ExitStack() as stack:
        bucket, s3 = stack.enter_context(driving.s3_bucket())
        mlflow = stack.enter_context(start_server(tmp_path / "mlflow.db", driving.free_port()))
        variables = os.environ | s3 | stack.enter_context(local_ray_environment())
        variables["PATH"] = f"{driving.BIN}{os.pathsep}{variables['PATH']}"
        dashboard = f"http://127.0.0.1:{(port := driving.free_port())}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": variables}
        cluster = subprocess.Popen(
            [sys.executable, ROOT / "tests" / "loopback_cluster.py", str(port), str(driving.free_port())],
            **pipes,
        )
        stack.callback(cluster.communicate)
        root = Path(
            str(write_phantom(PhantomSettings(train=100, validation=20, test=30), 32, Location.of(tmp_path)))
        )
        for file in (root / "manifest.csv", *root.glob("images/*")):
            bucket.upload_file(str(file), "study", f"data/{file.relative_to(root)}")
        table = pd.read_csv(root / "manifest.csv").drop(columns="mask")
        bucket.put_object(Bucket="study", Key="data/manifest.csv", Body=table.to_csv(index=False))
        assert "ready\n" in iter(cluster.stdout.readline, "")

        settings = {"data.format": "table", "methods": ["baseline", "reweigh"], "tracking.uri": mlflow.url}
        file = driving.study_file(
            tmp_path, settings | {"train.workers": 2, "train.epochs": 15, "train.patience": None}
        )
        run = ["fairscale-ray", "run", file, "--data", "s3://study/data", "--out", "s3://study/out"]
        # No --working-dir: these nodes share a disk, so each would unpack it anew from under the driver.
        submit = [driving.BIN / "ray", "job", "submit", "--address", dashboard, "--", *run]
        with (log := tmp_path / "job.log").open("w") as output:
            submitted = subprocess.Popen(submit, env=variables, stdout=output, stderr=output)
        stack.callback(submitted.kill)

        def keys(prefix):
            return [
                item["Key"]
                for item in bucket.list_objects_v2(Bucket="study", Prefix=prefix).get("Contents", [])
            ]

        driving.wait_for(
            lambda: (
                submitted.poll() is not None or any(key.endswith(".pt") for key in keys("out/work/trials"))
            )
        )
        assert submitted.poll() is None, log.read_text()
        print("replace a node", file=cluster.stdin, flush=True)

        def read(key):
            return bucket.get_object(Bucket="study", Key=f"out/{key}")["Body"].read()

        assert submitted.wait(600) == 0, log.read_text() + read("ray.log").decode()[-5000:]
        assert read("ray.log").count(b"Started training worker group of size 2") >= 3  # one trial began twice
        for method in ("baseline", "reweigh"):
            scores = pd.read_parquet(io.BytesIO(read(f"predictions/{method}/seed-0.parquet")))
            assert sorted(scores["image"]) == sorted(table["path"][table["split"] != "train"])
        assert b"reweigh" in read("report.html")
        driving.assert_tracked_once(mlflow.url, trials=2, epochs=15)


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
