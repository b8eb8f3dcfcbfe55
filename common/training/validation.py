"""Judging a network on validation cases, which come from the training patients and never from the test fold."""

import torch
from torch import Tensor

from ..data.cache import CachedCases
from ..inference.source_grid import keep_largest, labels_on_grid
from ..inference.streaming import Streamer, slab_view
from ..networks import AnyNetwork
from ..networks.blocks import for_inference
from ..settings import Classes
from .loss import loss_from_sums, loss_sums
from .team import Team


@torch.no_grad()
def validation_loss(
    network: AnyNetwork, cases: CachedCases, streamer: Streamer, kind: str, team: Team
) -> dict[str, float]:
    """The mean over whole cases. Each process takes every n-th case, so each case counts once."""
    fast = for_inference(network, streamer.device, streamer.dtype)
    totals = torch.zeros(3, device=streamer.device)
    for index in range(team.rank, len(cases), team.size):
        image, label, _ = cases[index]
        unknown = torch.zeros(1, 256, dtype=torch.bool, device=streamer.device)
        unknown[0, cases.entries[index].missing] = True
        labels, done, parts = slab_view(label[None], network.slice_axis), 0, []
        for slab in streamer.stream(fast, image):
            target = labels[None, :, done : done + slab.size(1)].to(streamer.device)
            parts.append(loss_sums(slab[None].clamp_min(1e-12).log(), target, unknown[:, : len(slab)]))
            done += slab.size(1)
        sums = torch.stack(parts).sum(0)
        totals += torch.stack([loss_from_sums(sums, kind), -loss_from_sums(sums, "dice"), sums.new_ones(())])
    loss, dice, count = team.total(totals).tolist()
    return {"validation_loss": loss / count, "validation_soft_dice": dice / count, "validation_cases": count}


def _dice(predicted: Tensor, reference: Tensor) -> float:
    return float(2 * (predicted & reference).sum() / (predicted.sum() + reference.sum()).clamp_min(1))


@torch.no_grad()
def labels_with_strays(
    network: AnyNetwork, cases: CachedCases, streamer: Streamer, classes: Classes
) -> tuple[int, ...]:
    """The labels whose Dice rises when only their largest component is kept, and falls in no case by more than 0.01."""
    fast = for_inference(network, streamer.device, streamer.dtype)
    indices = range(1, len(classes.values))
    gains: dict[int, list[float]] = {index: [0.0] for index in indices}
    for position, entry in enumerate(cases.entries):
        image, label, _ = cases[position]
        reference = slab_view(label[None], network.slice_axis)[0].cpu()
        predicted = labels_on_grid(streamer.stream(fast, image), reference.shape, reference.shape, streamer.device)
        cleaned = predicted.clone()
        keep_largest(cleaned.numpy(), indices)
        for index in set(indices) - set(entry.missing):
            gains[index].append(
                _dice(cleaned == index, reference == index) - _dice(predicted == index, reference == index)
            )
    return tuple(classes.values[index] for index, gain in gains.items() if sum(gain) > 0 and min(gain) > -0.01)
