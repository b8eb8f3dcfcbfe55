"""Our own backbone, made for accuracy per second.

No convolution runs at full resolution unless the structures are thin: a strided stem reads *cells* of voxels, and the
head writes every voxel of a cell at once. Widths grow slowly, each level is one residual unit, and skips are added.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..blocks import BACKGROUND_HEAD_START, Residual, Unit
from ..kernels import unfold_cells
from .encoder_decoder import EncoderDecoder
from .levels import Level, plan_levels

FACTORED_LEVELS = 2  # In 3D, the finest levels convolve within the slices and across them in turn: 12 taps for 27.


def lean_levels(count: int, cell: Sequence[int], spacing: Sequence[float]) -> list[Level]:
    first, *rest = plan_levels(count, [length * step for length, step in zip(spacing, cell, strict=True)])
    return [Level(list(cell), first.kernel), *rest]


def _residuals(width: int, kernel: list[int], depth: int) -> list[nn.Module]:
    if kernel == [3, 3, 3] and depth < FACTORED_LEVELS:
        return [Residual(width, [1, 3, 3]), Residual(width, [3, 1, 1])]
    return [Residual(width, kernel)]


def _stem(in_channels: int, width: int, level: Level) -> Unit:
    """Reads a cell and a voxel on each side of it, so that it is centred on what the head writes."""
    padding = [int(step > 1 or size > 1) for step, size in zip(level.stride, level.kernel, strict=True)]
    kernel = [step + 2 * margin for step, margin in zip(level.stride, padding, strict=True)]
    return Unit(in_channels, width, kernel, padding, stride=level.stride, bias=False)


def _down(before: int, width: int, stride: list[int]) -> Unit:
    """3×3 within the slices. Across them, it only joins the slices that it pools."""
    across = stride[:-2]
    return Unit(before, width, [*across, 3, 3], [0] * len(across) + [1, 1], stride=stride, bias=False)


class Spread(nn.Module):
    """A transposed convolution whose kernel is its stride, as one matrix product on channels-last features."""

    def __init__(self, in_channels: int, out_channels: int, stride: Sequence[int]) -> None:
        super().__init__()
        self.stride = list(stride)
        self.linear = nn.Linear(in_channels, out_channels * math.prod(stride), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return unfold_cells(self.linear(x.movedim(1, x.dim() - 1)), self.stride)


class CellLogits(nn.Module):
    """Each voxel's logits from its cell's features, with a plane for each class, which is how a softmax is quick."""

    def __init__(self, in_channels: int, classes: int, cell: Sequence[int]) -> None:
        super().__init__()
        self.cell, voxels, dims = list(cell), math.prod(cell), len(cell)
        self.linear = nn.Linear(in_channels, classes * voxels)
        weight, bias = (tensor.data.unflatten(0, (classes, voxels)) for tensor in self.linear.parameters())
        # A cell's voxels start out alike, and sure of the background.
        weight.copy_(weight[:, :1].clone())
        bias.zero_()[0] += BACKGROUND_HEAD_START
        # From (K, *cell[:-1], B, *cells, cell[-1]) to (B, K, cells[0], cell[0], ...).
        pairs = [axis for own in range(1, dims) for axis in (dims + own, own)]
        self.interleaved = [dims, 0, *pairs, 2 * dims, 2 * dims + 1]

    def forward(self, x: Tensor) -> Tensor:
        coarse, rows = list(x.shape[2:]), x.movedim(1, x.dim() - 1).reshape(-1, x.size(1))
        planes = torch.addmm(self.linear.bias[:, None], self.linear.weight, rows.t())
        planes = planes.reshape([-1] + self.cell + [x.size(0)] + coarse)
        # Stacking copies long runs, where a permutation of the last axis would copy two values at a time.
        planes = torch.stack([planes.select(len(self.cell), column) for column in range(self.cell[-1])], -1)
        fine = [size * self.cell[axis] for axis, size in enumerate(coarse)]
        return planes.permute(self.interleaved).reshape([x.size(0), -1] + fine)


class Up(nn.Module):
    def __init__(self, before: int, width: int, stride: list[int], units: list[nn.Module]) -> None:
        super().__init__()
        self.spread, self.units = Spread(before, width, stride), nn.Sequential(*units)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.units(self.spread(x) + skip)


class Lean(EncoderDecoder):
    """From an image of any size to what `head` makes of the cells' features, at the same size."""

    def __init__(
        self, in_channels: int, widths: Sequence[int], cell: Sequence[int], spacing: Sequence[float], head: nn.Module
    ) -> None:
        levels = lean_levels(len(widths), cell, spacing)
        encoder = (
            nn.Sequential(
                _down(widths[depth - 1], width, level.stride) if depth else _stem(in_channels, width, level),
                *_residuals(width, level.kernel, depth),
            )
            for depth, (width, level) in enumerate(zip(widths, levels, strict=True))
        )
        decoder = (
            Up(widths[depth + 1], width, levels[depth + 1].stride, _residuals(width, levels[depth].kernel, depth))
            for depth, width in reversed(list(enumerate(widths[:-1])))
        )
        super().__init__(widths, levels, encoder, decoder, head)
