"""A run's memory: refusing a batch that cannot fit before the system kills the run for it, and measuring the peak."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch
from torch import Tensor

from ..core.devices import free_on_gpu
from ..core.errors import InputError
from .sampler import Sampler

MOST_BYTES_A_VOXEL = 50_000  # Far above any network's need. Batches that fit even then are not measured.
PROBE = (16, 64, 64)
WITH_GRADIENTS = 1.5
BYTES_A_LOGIT = 16
WHAT_TO_CHANGE = "Lower batch_size or patch, or plan again with a smaller memory_gb"


def free_bytes(device: torch.device) -> int:
    return free_on_gpu(device) if device.type == "cuda" else psutil.virtual_memory().available


def _bytes_a_voxel(sampler: Sampler, dtype: torch.dtype) -> float:
    """What a copy of the network keeps for its backward pass, on two small samples."""
    network, device = copy.deepcopy(sampler.network).train(), sampler.team.device
    depth, *plane = size = np.minimum(sampler.size, PROBE).tolist()
    slab = torch.zeros(2, len(sampler.fill.on_host), depth + 2 * network.context, *plane, device=device)
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        if len(tensor.shape) and tensor.shape not in weights:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    weights = {parameter.shape for parameter in network.parameters()}
    with (
        torch.random.fork_rng(devices=[]),
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        torch.autocast(device.type, dtype, enabled=dtype != torch.float32),
    ):
        outputs = network.supervised(slab.permute(network.to_volume))
    logits = sum(output.size(1) for _, output in outputs)
    return WITH_GRADIENTS * sum(kept.values()) / (2 * np.prod(size)) + BYTES_A_LOGIT * logits


def check_memory(sampler: Sampler, dtype: torch.dtype) -> None:
    voxels, free = sampler.batch_size * int(sampler.size.prod()), free_bytes(sampler.team.device)
    if voxels * MOST_BYTES_A_VOXEL > free and (needed := voxels * _bytes_a_voxel(sampler, dtype)) > free:
        size = sampler.size[np.argsort(sampler.order)].tolist()
        raise InputError(
            f"a batch of {sampler.batch_size} samples of {size} voxels takes about {needed / 1e9:.1f} GB, and "
            f"{sampler.team.device} has {free / 1e9:.1f} GB free. {WHAT_TO_CHANGE}"
        )


class GpuMemory:
    """`peak_mb` leaves out the cases that the GPU holds, which says nothing of a method."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.peak_mb: float | None = None

    @contextmanager
    def watching(self, held_bytes: int) -> Iterator[None]:
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        try:
            yield
        except torch.OutOfMemoryError:
            raise InputError(f"{self.device} ran out of memory in training. {WHAT_TO_CHANGE}") from None
        if self.device.type == "cuda":
            self.peak_mb = max(self.peak_mb or 0, (torch.cuda.max_memory_allocated(self.device) - held_bytes) / 1e6)
