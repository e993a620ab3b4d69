"""The Triton kernel without a GPU: interpreted, and compiled for real targets."""

import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")

INTERPRETED = """
import numpy as np, torch
from fairscale_warp import KINDS, Distortions, Jitter, warp
for shape in [(37, 50), (5, 20, 33)]:
    images = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    coefficients = Distortions(KINDS, jitter=Jitter(0.5, 0.5, 10, 0.1, 0.1, 0.1)).views(1, shape)
    found = warp(torch.from_numpy(images), torch.from_numpy(coefficients), 0.5, 0.25)
    print(np.abs(found.numpy() - warp(images, coefficients, 0.5, 0.25)).max())
"""


@pytest.mark.slow
def test_the_interpreted_kernel_matches_the_cpu():
    variables = os.environ | {"TRITON_INTERPRET": "1"}  # read when the kernel is defined
    printed = subprocess.check_output([sys.executable, "-c", INTERPRETED], env=variables, text=True)
    errors = list(map(float, printed.split()))
    assert len(errors) == 2 and max(errors) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("depth", [1, 96])
def test_it_compiles(capability, depth):
    from triton.backends.compiler import GPUTarget

    from fairscale_warp import gpu

    sizes = {
        "depth": depth,
        "height": 96,
        "width": 128,
        "tile_height": gpu.TILE_HEIGHT,
        "tile_width": gpu.TILE_WIDTH,
    }
    types = {"volumes": "*u8", "coefficients": "*fp32", "out": "*fp32", "gain": "fp32", "bias": "fp32"}
    source = triton.compiler.ASTSource(gpu.warp_kernel, types | dict.fromkeys(sizes, "constexpr"), sizes)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
    assert f".target sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]
