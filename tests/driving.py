"""Driving the installed command, and servers on loopback, as a user would."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import local
import numpy as np
import pandas as pd
import psutil
import yaml

from fairscale_ray.common.quiet import environment
from fairscale_ray.common.storage import Location
from fairscale_ray.models.model import read_card
from fairscale_ray.study.loading import with_value
from fairscale_ray.tracking.tracker import UNPOOLED

BIN = Path(sys.executable).parent
QUICK = {
    "data.phantom": {"train": 100, "validation": 40, "test": 60},
    "train.epochs": 2,
    "tracking.models": False,
}


def study_file(folder, overrides=None):
    study = local.TINY
    for key, value in (QUICK | (overrides or {})).items():
        study = with_value(study, key.split("."), value)
    (file := Path(folder, "study.yaml")).write_text(yaml.safe_dump(study))
    return file


def start(*words, **options):
    """In its own process group, as in a terminal."""
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    } | options
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits deafness
    return subprocess.Popen([BIN / "fairscale-ray", *map(str, words)], preexec_fn=hear_ctrl_c, **options)


def command(*words, code=0, **options):
    process = start(*words, **options)
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == code and "Traceback" not in printed, printed
    return printed


def wait_for(condition, seconds=900):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def family(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def predictions(out):
    folder = Path(out, "predictions")
    return {
        str(file.relative_to(folder)): pd.read_parquet(file) for file in sorted(folder.rglob("*.parquet"))
    }


def clear_of_thresholds(scores, model):
    """Of `predict`'s rows. A threshold is some validation image's own score, which may be rounded to either side."""
    card = read_card(Location.of(model))
    thresholds = np.array(list(card.thresholds.values()), float).reshape(-1, len(card.labels))
    clear = ~(abs(scores[list(card.labels)].to_numpy()[:, None] - thresholds) < 1e-6).any((1, 2))
    assert clear.mean() > 0.8
    return clear


def tracked_runs(uri):
    from mlflow import MlflowClient

    with environment(UNPOOLED):
        client = MlflowClient(uri if "://" in str(uri) else f"sqlite:///{uri}/mlflow.db")
    return client, client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )


def assert_tracked_once(uri, trials, epochs):
    client, runs = tracked_runs(uri)
    names = [run.info.run_name for run in runs if run.data.tags["level"] == "trial"]
    assert len(names) == len(set(names)) == trials and {run.info.status for run in runs} == {"FINISHED"}
    for run in (run for run in runs if run.data.tags["level"] == "trial"):
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "validation-loss")]
        networks = 2 if "stratified" in run.info.run_name else 1  # their curves follow one another
        assert sorted(steps) == list(range(1, networks * epochs + 1))
        assert len(client.get_metric_history(run.info.run_id, "auroc")) == 1


@contextmanager
def s3_bucket():
    """A real S3-compatible server, and the variables that point a client at it and nowhere else."""
    import boto3

    endpoint = f"http://127.0.0.1:{(port := free_port())}"
    keys = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "testing")
    variables = keys | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": os.environ | variables}
    with subprocess.Popen(
        [sys.executable, Path(__file__).parent / "s3_server.py", str(port)], **quiet
    ) as server:
        try:
            wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            credentials = {name.lower(): value for name, value in keys.items()}
            client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **credentials)
            client.create_bucket(Bucket="study")
            yield client, variables
        finally:
            server.terminate()


def fail_requests(variables, share):
    """Returns how many requests that server has had so far, and how many it has failed."""
    request = urllib.request.Request(f"{variables['AWS_ENDPOINT_URL']}/failing/{share}", method="PUT")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)
