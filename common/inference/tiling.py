"""Dividing a volume for a 3D network: into overlapping windows, or into large tiles that each have a halo."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

WINDOW_SIGMA = 0.25  # Of a window's length.
HALO = 0.25  # Of the training patch: the least that a voxel has around it in its best window.


def window_starts(length: int, window: int) -> list[int]:
    """At 50% overlap."""
    return [*range(0, length - window, max(1, window // 2)), max(0, length - window)]


def window_weights(length: int, window: int) -> list[tuple[int, Tensor]]:
    """Each window's start along an axis, and its share of each voxel. Shares add up to one."""
    starts = window_starts(length, window)
    bell = torch.exp(-0.5 * ((torch.arange(window) - (window - 1) / 2) / (WINDOW_SIGMA * window)) ** 2)
    total = torch.zeros(length)
    for start in starts:
        total[start : start + window] += bell
    return [(start, bell / total[start : start + window]) for start in starts]


class Span(NamedTuple):
    """A tile along one axis."""

    read: slice
    kept: slice

    @property
    def inner(self) -> slice:
        return slice(self.kept.start - self.read.start, self.kept.stop - self.read.start)


def _spans(length: int, pieces: int, patch: int, stride: int) -> list[Span]:
    """Each starts on the network's coarsest grid, so all tiles pool the same voxels together."""
    core, halo = (stride * math.ceil(size / stride) for size in (length / pieces, HALO * patch))
    return [
        Span(slice(max(0, start - halo), min(length, start + core + halo)), slice(start, min(length, start + core)))
        for start in range(0, length, core)
    ]


def plan_tiles(shape: Sequence[int], patch: Sequence[int], strides: Sequence[int], voxels: int) -> list[list[Span]]:
    """The spans along each axis. A tile has at most `voxels`, unless it would then be narrower than half a patch."""
    pieces = [1] * len(shape)
    while True:
        spans = list(map(_spans, shape, pieces, patch, strides))
        largest = math.prod(max(span.read.stop - span.read.start for span in along) for along in spans)
        in_patches = [length / (count + 1) / side for length, count, side in zip(shape, pieces, patch, strict=True)]
        if largest <= voxels or max(in_patches) < 0.5:
            return spans
        pieces[in_patches.index(max(in_patches))] += 1
