"""Refusing a batch that cannot fit, before the system kills the run for it."""

import copy

import numpy as np
import psutil
import torch
from torch import Tensor

from ..core.errors import InputError
from .sampler import Sampler

MOST_BYTES_A_VOXEL = 50_000  # Far above any network's need. Batches that fit even then are not measured.
PROBE = (16, 64, 64)
WITH_GRADIENTS = 1.5
BYTES_A_LOGIT = 16


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return psutil.virtual_memory().available


def _bytes_a_voxel(sampler: Sampler, dtype: torch.dtype) -> float:
    """What a copy of the network keeps for its backward pass, on two small samples."""
    network, device = copy.deepcopy(sampler.network).train(), sampler.team.device
    depth, *plane = size = np.minimum(sampler.size, PROBE).tolist()
    slab = torch.zeros(2, len(sampler.fill), depth + 2 * network.context, *plane, device=device)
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
            f"{sampler.team.device} has {free / 1e9:.1f} GB free. Lower batch_size or patch, or plan again with memory_gb"
        )
