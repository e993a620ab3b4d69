"""Putting a network on a device, and setting that device up for speed. Needs only torch."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def tune_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands large freed blocks back to the kernel, so every step would fault its activations in anew.
        libc, trim_threshold, top_pad, mmap_max = ctypes.CDLL(None), -1, -2, -4
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(top_pad, 2**26)  # a thread's whole heap, which is otherwise unmapped once it is empty
        libc.mallopt(mmap_max, 0)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def on_device[M: nn.Module](network: M, device: torch.device) -> M:
    """Move to the device in channels-last layout, which convolutions prefer on both CPU and GPU."""
    volumetric = any(parameter.ndim == 5 for parameter in network.parameters())
    layout = torch.channels_last_3d if volumetric else torch.channels_last
    return network.to(device, memory_format=layout)  # type: ignore[call-overload]
