"""The parts of training that a machine can get wrong, each tried alone and timed. Needs no Ray.

Each returns what it measured, or raises.
"""

import os
import time
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np
import torch
from torch.nn.functional import conv2d

from fairscale_ray.common.errors import RunError
from fairscale_ray.common.storage import Location
from fairscale_ray.feed.pipeline import DaliPipeline, pipeline
from fairscale_ray.models.devices import tune_device, uses_bf16
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_warp import KINDS, Distortions

SHARD_BYTES = 2**24
SIDE = 224


def storage(marker: Location, own: Location, data: Sequence[Location]) -> str:
    """`marker` is a file that the driver wrote, and `own` a place for one of this node's."""
    for file in (marker, *data):
        if not file.exists():
            raise RunError(f"It cannot see {file.parent}.")
        with file.open() as stream:
            stream.read(1)
    written, began = os.urandom(SHARD_BYTES), time.perf_counter()
    own.write_bytes(written)
    between = time.perf_counter()
    if own.read_bytes() != written:
        raise RunError(f"A file in {own.parent} read back changed.")
    writing, reading = between - began, time.perf_counter() - between
    return (
        f"writes {SHARD_BYTES / writing / 1e6:,.0f} MB/s, reads back {SHARD_BYTES / reading / 1e6:,.0f} MB/s"
    )


def feed(device: torch.device) -> str:
    """Several different batches, since a race between streams would spare the first."""
    tune_device(device)
    random, rows, steps = np.random.default_rng(0), 128 if device.type == "cuda" else 32, 40
    batches = [
        (
            random.integers(0, 256, (rows, SIDE, SIDE), np.uint8),
            Distortions(KINDS).draw(np.arange(rows), (SIDE, SIDE), 0, epoch),
        )
        for epoch in range(6)
    ]
    through = pipeline(device, 0.5, 0.25)
    copies = [inputs.clone() for inputs in through.stream(batches)]
    if not (worst := max(map(through.error, batches, copies))) < 1:
        raise RunError(f"Its pixels differ from the CPU kernel's by {worst:.3g} grey levels.")
    seconds = _seconds(lambda: sum(1 for _ in through.stream(repeat(batches[0], steps))), device)
    way = "through DALI" if isinstance(through, DaliPipeline) else "without DALI, which is not installed"
    return f"{rows * steps / seconds:,.0f} images/s at {SIDE} px, {way}"


def convolution(device: torch.device) -> str:
    """Forwards and backwards, in the precision that training would use."""
    tune_device(device)
    random, bf16 = torch.Generator().manual_seed(0), uses_bf16("auto", device)
    images, weights = (
        torch.randn(2, 128, 28, 28, generator=random),
        torch.randn(128, 128, 3, 3, generator=random),
    )
    expected = conv2d(images.double(), weights.double(), padding=1)
    images = images.repeat(128 if device.type == "cuda" else 4, 1, 1, 1)
    images, weights = (
        each.to(
            device, torch.bfloat16 if bf16 else torch.float32, memory_format=torch.channels_last
        ).requires_grad_()
        for each in (images, weights)
    )

    def step() -> torch.Tensor:
        outputs = conv2d(images, weights, padding=1)
        outputs.backward(outputs.detach())
        return outputs.detach()

    if not (error := float((step()[:2].cpu() - expected).norm() / expected.norm())) < 0.02:
        raise RunError(f"Its result is off by {error:.0%}.")
    steps = 10
    operations = steps * 3 * 2 * images.numel() * weights[:, 0].numel()
    seconds = _seconds(lambda: [step() for _ in range(steps)], device)
    where = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} core(s)"
    )
    return f"{operations / seconds / 1e9:,.0f} GFLOP/s in {'bf16' if bf16 else 'float32'}, on {where}"


def all_reduce(group: ProcessGroup) -> str:
    """Of about as many values as a ResNet-18 has gradients."""
    values = torch.full((2**23,), group.rank + 1.0, device=group.device)
    torch.distributed.all_reduce(values)
    if not bool((values == group.size * (group.size + 1) / 2).all()):
        raise RunError("The sum over the workers is wrong.")
    seconds = _seconds(lambda: [torch.distributed.all_reduce(values) for _ in range(5)], group.device) / 5
    return f"{values.nbytes / 1e6:.0f} MB over {group.size} workers in {seconds * 1000:,.1f} ms"


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    torch.get_device_module(device).synchronize(device)
    began = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter() - began
