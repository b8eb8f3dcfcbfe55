"""Choosing the device, and moving values to it."""

import functools
import os
import shutil
import warnings

import numpy as np
import torch
from torch import Tensor

from .errors import InputError, log, shortened

MPS_FALLBACK = "PYTORCH_ENABLE_MPS_FALLBACK"
USE_THE_CPU = "Install a build of PyTorch for it (see pytorch.org), or set device to cpu"


@functools.cache
def _why_no_cuda() -> str:
    """Empty unless the machine has an NVIDIA driver that PyTorch does not use."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not shutil.which("nvidia-smi"):
        return ""
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return shortened(str(error), 300)
    return ""


@functools.cache
def _check_kernels(device: torch.device) -> None:
    """PyTorch lists a card that it has no code for, such as a V100, and fails only at its first operation."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        name = torch.cuda.get_device_name(device)
        raise InputError(
            f"device: PyTorch {torch.__version__} cannot use the {name} ({cause}). {USE_THE_CPU}"
        ) from None


def _check_mps() -> None:
    if not torch.backends.mps.is_available():
        raise InputError("device: mps was asked for, but PyTorch sees no Apple GPU")
    if os.environ.get(MPS_FALLBACK) != "1":
        raise InputError(
            f"device: mps lacks some operations. Start Python with {MPS_FALLBACK}=1 to run those on the CPU"
        )


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """`None` and `auto` mean CUDA where there is one. Under `torchrun`, each process takes its own GPU."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda", "mps"):
        raise InputError(f"device: {device!r} is not a device; use cpu, cuda, cuda:N or mps")
    if chosen.type == "mps":
        _check_mps()
    if chosen.type != "cuda":
        return chosen
    index = int(os.environ.get("LOCAL_RANK", 0)) if chosen.index is None else chosen.index
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if index >= count:
        cause = f": {why}" if not count and (why := _why_no_cuda()) else ""
        raise InputError(f"device: {device} was asked for, but PyTorch sees {count} CUDA devices{cause}")
    _check_kernels(chosen := torch.device("cuda", index))
    return chosen


def warn_of_idle_gpu(device: torch.device) -> None:
    if device.type == "cpu" and not torch.cuda.is_available() and (why := _why_no_cuda()):
        log.warning("This machine has an NVIDIA driver, but only the CPU can be used: %s", why)


def free_on_gpu(device: torch.device) -> int:
    """Bytes that PyTorch can still take there, or has taken and is not using. 0 for any other device."""
    if device.type != "cuda":
        return 0
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def upload(values: np.ndarray | Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A plain copy to a GPU waits for all the work that is queued there. One from pinned memory joins the queue."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    tensor = tensor.to(dtype or tensor.dtype)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
