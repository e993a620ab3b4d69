"""`pytest -m gpu`: the kernel, the feed (DALI where it is installed), every method and NCCL, on a real GPU."""

import local
import numpy as np
import pytest
import torch
import torch.distributed as dist

import fairscale_ray
from fairscale_ray.auditing.validation import auroc
from fairscale_ray.feed.pipeline import pipeline
from fairscale_ray.methods import METHODS
from fairscale_ray.methods.objective import Objective
from fairscale_ray.training import rehearsal
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.worker import run_trial
from fairscale_warp import KINDS, ColourJitter, Distortions, Jitter, warp

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
GPU = torch.device("cuda:0")


@pytest.mark.parametrize("shape", [(224, 224), (37, 91), (24, 33, 40)])
def test_the_feed_gives_the_cpus_pixels_batch_after_batch(shape):
    random, distortions = np.random.default_rng(0), Distortions(KINDS, jitter=Jitter(0.5, 0.5, 10))
    batches = [
        (random.integers(0, 256, (16, *shape), np.uint8), distortions.draw(np.arange(16), shape, 0, epoch))
        for epoch in range(30)
    ]
    copies = []
    for inputs in pipeline(GPU, 0.5, 0.25).stream(batches):
        torch.cuda._sleep(10**7)  # so that the feed runs far ahead of this stream
        copies.append(inputs.clone())
    for found, source in zip(copies, batches, strict=True):
        np.testing.assert_allclose(found[:, 0].cpu(), warp(*source, 0.5, 0.25), atol=0.01)


def test_the_rehearsals_pass():
    assert "images/s" in rehearsal.feed(GPU) and "bf16" in rehearsal.convolution(GPU)


@pytest.mark.parametrize("colour", [None, ColourJitter(0.4, 0.4, 0.4, 0.1)])
def test_the_feed_gives_the_cpus_colours(colour):
    images, levels = (
        np.random.default_rng(0).integers(0, 256, (16, 3, 37, 91), np.uint8),
        ((0.4, 0.5, 0.6), (0.2, 0.3, 0.4)),
    )
    coefficients = Distortions(KINDS, colour=colour).draw(np.arange(16), (37, 91), 0, 0)
    found = pipeline(GPU, *levels)(images, coefficients)
    np.testing.assert_allclose(found.cpu(), warp(images, coefficients, *levels), atol=0.01)
    (streamed,) = pipeline(GPU, *levels).stream([(images, coefficients)], torch.bfloat16)
    assert torch.equal(streamed, found.bfloat16()) and streamed.is_contiguous(
        memory_format=torch.channels_last
    )


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"colour-jitter"}))
def test_no_method_makes_the_host_wait(name, tmp_path_factory):
    planned = local.plan(tmp_path_factory.getbasetemp(), {"methods": [name]})[1][0]
    rows, part = planned.trial.train.rows, planned.candidate.methods[0].build()
    part.setup(rows)
    objective = Objective([part.to(GPU)], rows).to(GPU)
    logits, index = torch.randn(32, 2, device=GPU, requires_grad=True), torch.arange(32, device=GPU)
    features = torch.randn(32, 8, device=GPU, requires_grad=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        objective(logits, index, lambda: features).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.grad.abs().sum() > 0


@pytest.mark.parametrize("compiled", [False, True])
def test_a_trial_learns_under_nccl(tmp_path, compiled):
    dist.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1, device_id=GPU)
    try:
        overrides = {
            "methods": ["augment+adversarial+dfr+tta"],
            "train.epochs": 20,
            "train.compile": compiled,
        }
        (planned,) = local.train(tmp_path, overrides, group=ProcessGroup(GPU))[1]
    finally:
        dist.destroy_process_group()
    assert (
        auroc(
            planned.evaluation.targets["test"].rows.labels[:, 0], planned.evaluation.read("test").values[:, 0]
        )
        > 0.6
    )


def test_compiled_trials_learn_one_after_another(tmp_path):
    overrides = {"methods": ["baseline", "fairalm"], "train.epochs": 10, "train.compile": True}
    for planned in local.train(tmp_path, overrides, group=ProcessGroup(GPU))[1]:
        assert (
            auroc(
                planned.evaluation.targets["test"].rows.labels[:, 0],
                planned.evaluation.read("test").values[:, 0],
            )
            > 0.6
        )


def test_a_paused_trial_goes_on_and_its_model_scores_files_as_it_did(tmp_path):
    overrides = {"model": {"name": "resnet18", "pretrained": False}, "methods": ["jtt+swad+equalise"]}
    planned = local.plan(tmp_path, overrides)[1][0]
    for epoch in (1, None):
        run_trial([planned.evaluation], ProcessGroup(GPU), until_epoch=epoch)
        assert len(planned.trial.history()) == (epoch or 3)
    plan, _ = local.publish(tmp_path, overrides)
    model, files = tmp_path / "models" / planned.path, plan.table("test")[["path"]]
    found = fairscale_ray.predict(model, files, quiet=True)
    np.testing.assert_allclose(
        found[["Opacity", "Nodule"]], planned.evaluation.read("test").values, atol=0.05
    )
