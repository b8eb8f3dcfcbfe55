"""Judging a network on validation cases, which come from the training patients and never from the test fold."""

import torch

from ..inference.streaming import Streamer
from ..networks.contract import AnyNetwork, slab_view
from ..networks.folding import for_inference
from .cache import CachedCases
from .loss import Sums, loss_from_sums, loss_sums
from .team import Team


@torch.no_grad()
def validation_loss(
    network: AnyNetwork, cases: CachedCases, streamer: Streamer, cross_entropy: float, team: Team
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
        sums = Sums(*(torch.stack(same).sum(0) for same in zip(*parts, strict=True)))
        totals += torch.stack([loss_from_sums(sums, cross_entropy), -loss_from_sums(sums, 0), totals.new_ones(())])
    loss, dice, count = team.total(totals).tolist()
    return {"validation_loss": loss / count, "validation_soft_dice": dice / count, "validation_cases": count}
