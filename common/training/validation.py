"""Judging a network on validation cases, which come from the training patients and never from the test fold."""

import numpy as np
import torch

from ..data.cache import CachedCases, Entry
from ..inference.source_grid import keep_largest, labels_on_grid
from ..inference.streaming import Streamer
from ..metrics.scores import class_boxes, enclosing
from ..networks import AnyNetwork
from ..networks.blocks import for_inference
from ..networks.contract import slab_view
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


def _dice_by_class(predicted: np.ndarray, reference: np.ndarray, count: int) -> np.ndarray:
    either = (predicted > 0) | (reference > 0)
    found, wanted = predicted[either], reference[either]
    both, *sizes = (np.bincount(part, minlength=count) for part in (found[found == wanted], found, wanted))
    return (2 * both + 1e-9) / (sum(sizes) + 1e-9)


@torch.no_grad()
def labels_with_strays(
    network: AnyNetwork, entries: list[Entry], streamer: Streamer, classes: Classes
) -> tuple[int, ...]:
    """The labels to keep only the largest component of, where 0 is all classes together.

    One is chosen if that raises Dice on these cases, lowers it by more than 0.01 in none, and would leave each of
    their references all but whole.
    """
    fast, count = for_inference(network, streamer.device, streamer.dtype), len(classes.values)
    gains, splits_a_reference = np.zeros((len(entries), count)), np.zeros(count, bool)
    for gain, entry in zip(gains, entries, strict=True):
        image, label, _ = entry.map()
        reference = slab_view(label[None], network.slice_axis)[0].contiguous().numpy()
        predicted = labels_on_grid(
            streamer.stream(fast, image), reference.shape, reference.shape, streamer.device
        ).numpy()
        box = enclosing(class_boxes(predicted, count) + class_boxes(reference, count))
        predicted, reference = predicted[box], reference[box]
        known = [index for index in range(1, count) if index not in entry.missing]
        for index in [0, *known] if predicted.size else []:
            cleaned = [mask.copy() for mask in (predicted, reference)]
            for mask in cleaned:
                keep_largest(mask, [index])
            after, kept, before = (_dice_by_class(mask, reference, count) for mask in (*cleaned, predicted))
            gain[index] = (after - before)[known].sum()
            splits_a_reference[index] |= kept[1:].min() < 0.98
    helps = (gains.sum(axis=0) > 0) & (gains.min(axis=0) > -0.01) & ~splits_a_reference
    return tuple(classes.values[index] for index in np.flatnonzero(helps))
