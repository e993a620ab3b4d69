"""The files that start a cluster, as far as Ray's own code and stand-ins for the cloud can try them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import driving
import pytest
import ray
import yaml
from typer.main import get_command

from fairscale_ray.cli import app
from fairscale_ray.common.quiet import local_ray_environment

ROOT = Path(__file__).parents[1]
AWS = (ROOT / "cluster.yaml").read_text()


def test_cluster_yaml_meets_rays_schema_and_opens_nothing():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load(AWS)
    validate_config(config | {"cluster_synced_files": []})  # filled in by `ray up`
    assert "0.0.0.0" not in AWS and "RAY_AUTH_MODE=token" in str(config["setup_commands"])
    for key in (
        "setup_commands",
        "worker_setup_commands",
        "head_start_ray_commands",
        "worker_start_ray_commands",
    ):
        subprocess.run(["bash", "-n"], input="\n".join(config[key]), text=True, check=True)


def test_a_worker_starts_without_the_images_cudnn(tmp_path):
    (tmp_path / "ray").write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"\n')
    (tmp_path / "ray").chmod(0o755)
    variables = {"PATH": str(tmp_path), "LD_LIBRARY_PATH": "/usr/local/cuda/lib:/opt/amazon/efa/lib"}
    start = yaml.safe_load(AWS)["worker_start_ray_commands"][-1]
    folders = subprocess.check_output(["/bin/bash", "-c", start], env=variables, text=True)
    assert "cuda" not in folders and "efa" in folders


@pytest.mark.slow
def test_ray_asks_ec2_for_a_private_head_and_workers_with_efa(tmp_path, monkeypatch):
    import boto3
    from ray.autoscaler._private.aws.config import bootstrap_aws
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    monkeypatch.setenv("HOME", str(tmp_path))
    with driving.s3_bucket() as (_, variables):  # that server is EC2 and IAM too
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
        ec2, iam = boto3.client("ec2", "us-east-1"), boto3.client("iam")
        subnet = ec2.describe_subnets()["Subnets"][0]
        assert subnet["MapPublicIpOnLaunch"]
        group = ec2.create_security_group(GroupName="ray", Description="ray", VpcId=subnet["VpcId"])[
            "GroupId"
        ]
        iam.create_policy(PolicyName="head", PolicyDocument=(ROOT / "deploy/head-policy.json").read_text())
        text = AWS.replace("subnet-CHANGE-ME", subnet["SubnetId"]).replace("sg-CHANGE-ME", group)
        config, asked = bootstrap_aws(yaml.safe_load(text)), []
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        provider.ec2_fail_fast.meta.client.meta.events.register(
            "before-parameter-build.ec2.RunInstances", lambda params, **_: asked.append(json.dumps(params))
        )
        for name, node in config["available_node_types"].items():
            iam.create_instance_profile(InstanceProfileName=node["node_config"]["IamInstanceProfile"]["Name"])
            provider.create_node(node["node_config"] | {"ImageId": "ami-12345678"}, {"type": name}, 1)
    head, worker = (json.loads(each)["NetworkInterfaces"] for each in asked)
    assert [each["AssociatePublicIpAddress"] for each in head] == [False]
    assert [each["NetworkCardIndex"] for each in worker if "efa" in each["InterfaceType"]] == [0, 1, 2, 3]


def test_rays_autoscaler_reads_the_kuberay_job():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    job = yaml.safe_load((ROOT / "deploy/kuberay.yaml").read_text())["spec"]
    cluster = {"metadata": {"name": "study", "namespace": "default"}, "spec": job["rayClusterSpec"]}
    kinds = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]
    assert kinds["gpu"]["resources"]["GPU"] == 8 and kinds["headgroup"]["resources"]["CPU"] == 0
    assert job["rayClusterSpec"]["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    _, name, *words = job["entrypoint"].split()
    assert (
        "train.autoscale=true"
        in get_command(app).commands[name].make_context(name, words).params["overrides"]
    )


@pytest.mark.slow
def test_the_slurm_script_starts_a_cluster_that_passes_check_and_ends_it(tmp_path):
    """Of one node: a Ray that is held to loopback lets no `ray start` join it."""
    stand_ins = {
        "scontrol": "echo 127.0.0.1",
        "srun": 'while [ "$1" != ray ]; do shift; done; exec "$@"',
    }
    for name, text in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_JOB_NODELIST": "node1", "SLURM_CPUS_PER_TASK": "2"}
    job["PATH"] = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    with local_ray_environment() as quiet, (log := tmp_path / "log").open("w") as output:
        words = ["bash", ROOT / "deploy/slurm.sh", "check", "--out", tmp_path / "shared"]
        script, family = (
            subprocess.Popen(words, env=os.environ | quiet | job, stdout=output, stderr=output),
            set(),
        )
        driving.wait_for(lambda: family.update(driving.family(script)) or script.poll() is not None)
    printed = log.read_text()
    assert script.returncode == 0 and printed.count("  ok     ") == 4 and "over 2 workers" in printed, printed
    assert not (tmp_path / "shared").exists()
    driving.wait_for(lambda: not driving.alive(family), 90)
