"""Soft Dice plus cross-entropy, always reduced in float32."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

EPSILON = 1e-5
IMPOSSIBLE = -1e4  # A logit whose probability is exactly zero, but whose products stay finite.


def merge_unknown(logits: Tensor, unknown: Tensor) -> Tensor:
    """Where a case lacks a structure, its "background" may be that structure, so the two count as one class.

    Args:
        logits: `(B, K, N)`.
        unknown: `(B, K)`, true for the classes that nobody contoured.
    """
    unknown = unknown[:, 1:, None]
    background, classes = logits[:, :1], logits[:, 1:]
    merged = torch.cat([background, classes.masked_fill(~unknown, IMPOSSIBLE)], dim=1).logsumexp(1, keepdim=True)
    return torch.cat([merged, classes.masked_fill(unknown, IMPOSSIBLE)], dim=1)


class Sums(NamedTuple):
    """Over probabilities `u` and one-hot references `v`. The sums of a volume's parts add up."""

    overlap: Tensor  # Σ u·v, for each class, like the next two
    predicted: Tensor  # Σ u
    reference: Tensor  # Σ v
    log_likelihood: Tensor  # Σ v·log u, over all classes


def plain_sums(logits: Tensor, label: Tensor) -> Sums:
    """For logits `(B, K, N)` and class indices `(B, 1, N)`."""
    log_u = logits.log_softmax(1)
    u = log_u.exp()
    v = (label == torch.arange(u.size(1), dtype=label.dtype, device=label.device)[:, None]).float()
    return Sums((u * v).sum((0, 2)), u.sum((0, 2)), v.sum((0, 2)), (log_u * v).sum())


class _GatheredSums(torch.autograd.Function):
    """`plain_sums` in four passes over the logits instead of twenty, which on a CPU cost as much as a lean network."""

    @staticmethod
    def forward(context: Any, logits: Tensor, label: Tensor) -> tuple[Tensor, ...]:
        u, label, classes = logits.softmax(1), label.long(), logits.size(1)
        of_reference = u.gather(1, label)
        overlap = torch.bincount(label.flatten(), of_reference.flatten().double(), classes).float()
        reference = torch.bincount(label.flatten(), minlength=classes).float()
        context.save_for_backward(u, label, of_reference)
        context.mark_non_differentiable(reference)
        return overlap, u.sum((0, 2)), reference, of_reference.clamp_min(torch.finfo().tiny).log().sum()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (u, label, of_reference), by = context.saved_tensors, Sums(*gradients)
        at_reference = by.overlap[label] * of_reference + by.log_likelihood
        shared = by.predicted[None, None] @ u + at_reference
        gradient = torch.sub(by.predicted[:, None], shared, out=torch.empty_like(u)).mul_(u)
        return gradient.scatter_add_(1, label, at_reference), None


def loss_sums(logits: Tensor, label: Tensor, unknown: Tensor | None = None) -> Sums:
    logits, label = logits.to(torch.float32, memory_format=torch.contiguous_format).flatten(2), label.flatten(2)
    if unknown is not None:
        logits = merge_unknown(logits, unknown)
    return Sums(*_GatheredSums.apply(logits.contiguous(), label)) if logits.is_cpu else plain_sums(logits, label)


def loss_from_sums(sums: Sums, cross_entropy: float) -> Tensor:
    """Minus the foreground classes' mean Dice, so it can be negative, plus that weight of the mean cross-entropy."""
    dice = (2 * sums.overlap / (sums.predicted + sums.reference + EPSILON))[1:].mean()
    return -dice - cross_entropy * sums.log_likelihood / sums.reference.sum()


def segmentation_loss(
    logits: Tensor, label: Tensor, unknown: Tensor | None = None, cross_entropy: float = 1.0
) -> Tensor:
    """For logits `(B, K, ...)` and class indices `(B, 1, ...)`. The Dice sums run over the whole batch."""
    return loss_from_sums(loss_sums(logits, label, unknown), cross_entropy)
