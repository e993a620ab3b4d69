"""The Triton kernel without a GPU: interpreted, and compiled for real targets."""

import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")

INTERPRETED = """
import numpy as np, torch
from fairscale_warp import KINDS, ColourJitter, Distortions, Jitter, warp
for shape in [(37, 50), (5, 20, 33)]:
    images = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    coefficients = Distortions(KINDS, jitter=Jitter(0.5, 0.5, 10, 0.1, 0.1, 0.1)).views(1, shape)
    found = warp(torch.from_numpy(images), torch.from_numpy(coefficients), 0.5, 0.25)
    print(np.abs(found.numpy() - warp(images, coefficients, 0.5, 0.25)).max())
for colour in (None, ColourJitter(0.4, 0.4, 0.4, 0.1)):
    images = np.random.default_rng(0).integers(0, 256, (4, 3, 37, 50), np.uint8)
    coefficients, levels = Distortions(KINDS, colour=colour).views(1, (37, 50)), ((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
    found = warp(torch.from_numpy(images), torch.from_numpy(coefficients), *levels)
    print(np.abs(found.numpy() - warp(images, coefficients, *levels)).max())
"""


@pytest.mark.slow
def test_the_interpreted_kernel_matches_the_cpu():
    variables = os.environ | {"TRITON_INTERPRET": "1"}  # read when the kernel is defined
    printed = subprocess.check_output([sys.executable, "-c", INTERPRETED], env=variables, text=True)
    errors = list(map(float, printed.split()))
    assert len(errors) == 4 and max(errors) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("own", [{"depth": 1}, {"depth": 96}, {"per_image": 21}, {"per_image": 33}])
def test_it_compiles(capability, own):
    from triton.backends.compiler import GPUTarget

    from fairscale_warp import gpu

    sizes = {
        **own,
        "height": 96,
        "width": 128,
        "tile_height": gpu.TILE_HEIGHT,
        "tile_width": gpu.TILE_WIDTH,
    }
    kernel = gpu.warp_kernel if "depth" in own else gpu.colour_kernel
    types = dict.fromkeys(kernel.arg_names, "fp32") | {
        kernel.arg_names[0]: "*u8",
        "coefficients": "*fp32",
        "out": "*fp32",
    }
    source = triton.compiler.ASTSource(kernel, types | dict.fromkeys(sizes, "constexpr"), sizes)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
    assert f".target sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]
