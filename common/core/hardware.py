"""Choosing the precision, tuning the process, and describing the hardware."""

import ctypes
import functools
import platform
import sys
from pathlib import Path

import torch

from .devices import warn_of_idle_gpu
from .errors import InputError, log

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is the fastest precision that the hardware really has: emulated bfloat16 is slower than float32."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise InputError(f"precision: {precision!r} is not one of auto, {', '.join(PRECISIONS)}")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" and _cpu_has_bfloat16() else torch.float32


@functools.cache
def _cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return sys.platform == "linux" and "avx512_bf16" in Path("/proc/cpuinfo").read_text()  # Older PyTorch does not say.


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each large activation back to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_threshold, 128 << 20)
        libc.mallopt(trim_threshold, 512 << 20)


def describe_device(device: torch.device, dtype: torch.dtype) -> str:
    precision = str(dtype).removeprefix("torch.")
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {precision}"
    if device.type == "mps":
        return f"Apple GPU (mps), {precision}"
    features = torch.backends.cpu.get_cpu_capability()
    return f"{device.type} ({platform.machine()}, {features}, {torch.get_num_threads()} threads), {precision}"


def announce(work: str, device: torch.device, dtype: torch.dtype) -> None:
    warn_of_idle_gpu(device)
    log.info("%s on %s", work, describe_device(device, dtype))


def peak_memory_mb() -> float | None:
    """This process's peak resident size."""
    if sys.platform == "linux":  # `getrusage` would give the parent's peak, if that was higher.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None
