"""The GPU rows. Needs only torch, timm, Triton, Numba and NumPy: `python -m benchmarks.gpu`."""

import copy
import itertools

import numpy as np
import timm
import torch
from torch.nn import functional
from triton.testing import do_bench

from benchmarks.timing import row, seconds, show
from fairscale_ray.models.devices import on_device, tune_device
from fairscale_ray.models.network import Network
from fairscale_ray.training.process_group import ProcessGroup
from fairscale_ray.training.step import Step, make_optimizer
from fairscale_warp import KINDS, Distortions, geometry, warp

GPU = torch.device("cuda")
LABELS, BATCH, STEPS = 14, 128, 20


def with_grid_sample(images, coefficients):
    """The same warp in PyTorch's own operators, with the grid built on the GPU."""
    count, *shape = images.shape
    z, y, x = torch.meshgrid(*(torch.arange(n, device=GPU).float() for n in [1, *shape][-3:]), indexing="ij")
    z, y, x = z[:, :1, :1], y[:1, :, :1], x[:1, :1]
    c = coefficients.T[..., None, None, None]
    zoom = geometry.magnification(z - c[15], y - c[16], x - c[17], *c[18:], 1)
    axes = [
        (2 * geometry.source(z, y, x, *c[at : at + 5], zoom) + 1) / n - 1
        for at, n in zip((10, 5, 0), shape[::-1], strict=False)
    ]
    grid = torch.stack(axes, -1).reshape(count, *shape, len(shape))
    return functional.grid_sample(images[:, None].float(), grid, align_corners=False)[:, 0] * (4 / 255) - 2


def kernel_rows(count, shape):
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    coefficients = Distortions(KINDS).draw(np.arange(count), shape, 0, 0)
    on_gpu = torch.from_numpy(images).to(GPU), torch.from_numpy(coefficients).to(GPU)
    expected, found = warp(images, coefficients, 0.5, 0.25), warp(*on_gpu, 0.5, 0.25)
    assert np.abs(found.cpu().numpy() - expected).max() < 0.01, "the GPU kernel differs from the CPU's"
    agree = bool((with_grid_sample(*on_gpu) - found).abs().max() < 0.01)
    ours = do_bench(lambda: warp(*on_gpu, 0.5, 0.25), return_mode="median") / 1000
    stage = f"GPU warp, {count} × {' × '.join(map(str, shape))}"
    yield row(
        stage,
        "`grid_sample`",
        ours,
        do_bench(lambda: with_grid_sample(*on_gpu), return_mode="median") / 1000,
        agree,
        count,
    )
    # The warp reads 1 byte and writes 4 per pixel, so this copy moves as many.
    source = torch.empty(images.size * 5 // 2, dtype=torch.uint8, device=GPU)
    target = torch.empty_like(source)
    yield row(
        stage,
        "a device copy of as many bytes",
        ours,
        do_bench(lambda: target.copy_(source), return_mode="median") / 1000,
        None,
        count,
    )


def step_rows(name):
    torch.manual_seed(0)
    backbone = timm.create_model(name, in_chans=1, num_classes=0)
    start = Network(backbone, backbone.num_features, LABELS)
    images, labels = torch.randn(BATCH, 1, 224, 224), torch.randint(0, 2, (BATCH, LABELS)).float()
    on_cpu = functional.binary_cross_entropy_with_logits(copy.deepcopy(start)(images)[0], labels).item()
    images, labels, index = images.to(GPU), labels.to(GPU), torch.arange(BATCH, device=GPU)

    def objective(logits, index, features=None):
        return functional.binary_cross_entropy_with_logits(logits, labels[index])

    def by_hand(careful):
        layout = torch.channels_last if careful else torch.contiguous_format
        network = copy.deepcopy(start).to(GPU, memory_format=layout)
        optimizer = torch.optim.AdamW(network.parameters(), fused=careful)

        def step():
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=careful):
                logits = network(images).logits
            objective(logits, index).backward()
            optimizer.step()

        return step

    def timed(step):
        return seconds(lambda: ([step() for _ in range(STEPS)], torch.cuda.synchronize()), pick=min) / STEPS

    peers = {
        "float32 eager (TF32 convolutions)": timed(by_hand(careful=False)),
        "bf16, channels-last and fused AdamW, eager": timed(by_hand(careful=True)),
    }
    for compiled in (False, True):
        network = on_device(copy.deepcopy(start), GPU)
        optimizer = make_optimizer("adamw", [{"params": network.parameters()}], 1e-3, 0.01)
        step = Step(network, objective, optimizer, ProcessGroup(GPU), bf16=True, compiled=compiled)
        assert abs(step(images, index).item() - on_cpu) < 0.01, "the first loss differs from the CPU's"
        ours = timed(lambda step=step: step(images, index))
        torch.cuda.set_sync_debug_mode("error")  # raises if a step makes the host wait
        step(images, index)
        torch.cuda.set_sync_debug_mode("default")
        stage = f"GPU step, {name}, 224 px, batch {BATCH}, {'compiled' if compiled else 'not compiled'}"
        yield from (row(stage, peer, ours, theirs, True, BATCH) for peer, theirs in peers.items())


def measure():
    tune_device(GPU)  # the peer gets cuDNN's autotuning too
    sizes = [(128, (224, 224)), (2048, (224, 224)), (256, (512, 512)), (64, (96, 96, 96))]
    return itertools.chain(
        *itertools.starmap(kernel_rows, sizes), *map(step_rows, ("resnet18", "densenet121"))
    )


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    show(measure())
