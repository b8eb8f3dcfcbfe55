"""Layers that PyTorch trains slowly or wrongly on a CPU, computed another way."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

ROW = 256  # Values in a row of the widened view.
NARROW = 16  # From this many channels, PyTorch is as quick.
VOXELS_PER_CHANNEL = 100  # Below this, rearranging a kernel costs more than it saves.


def is_channels_last(x: Tensor) -> bool:
    return x.movedim(1, -1).is_contiguous()


def _rows(x: Tensor) -> Tensor:
    """A channels-last tensor as rows that each hold several whole voxels."""
    return x.movedim(1, -1).reshape(-1, ROW)


def _affine(rows: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """`gain · x + shift` by channel, in one pass and in float32, whatever the type of `rows`."""
    gain, shift = torch.stack([gain, shift]).repeat(1, ROW // len(gain))
    return torch.native_batch_norm(rows, gain, shift, torch.zeros(ROW), torch.ones(ROW), False, 0.0, 0.0)[0]


class _NormAndReLU(torch.autograd.Function):
    """With few channels, PyTorch's batch norm fills no vector, and its threads fight over one cache line."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        rows, channels = _rows(x), x.size(1)
        statistics = torch.batch_norm_update_stats(rows, torch.zeros(ROW), torch.ones(ROW), 0.0)
        means, variances = (part.view(-1, channels) for part in statistics)
        mean = means.mean(0)
        variance, count = (variances + (means - mean) ** 2).mean(0), x.numel() // channels
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked += 1
        inverse = (variance + norm.eps).rsqrt()
        gain = weight * inverse
        y = _affine(rows, gain, bias - mean * gain).relu_().view(x.movedim(1, -1).shape).movedim(-1, 1)
        context.save_for_backward(rows, y, mean, inverse, gain)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        rows, y, mean, inverse, gain = context.saved_tensors
        passed = torch.ops.aten.threshold_backward(_rows(gradient), _rows(y), 0)
        wide_mean, wide_inverse, wide_gain = torch.stack([mean, inverse, gain]).repeat(1, ROW // len(gain))
        # In eval mode, this gives `gain · passed`, and the two sums that the statistics' share of the gradient needs.
        direct, *sums = torch.ops.aten.native_batch_norm_backward(
            passed, rows, wide_gain / wide_inverse, wide_mean, wide_inverse**-2, None, None, False, 0.0, [True] * 3
        )
        of_weight, of_bias = (part.view(-1, len(gain)).sum(0) for part in sums)
        share = gain * (len(gain) / rows.numel())
        slope = -share * of_weight * inverse
        direct += _affine(rows, slope, -share * of_bias - slope * mean)
        return direct.view(y.movedim(1, -1).shape).movedim(-1, 1), of_weight, of_bias, None


def norm_and_relu(x: Tensor, norm: nn.Module) -> Tensor:
    """`relu(norm(x))` in training."""
    suits = x.size(1) < NARROW and ROW % x.size(1) == 0 and x.numel() % ROW == 0 and x.numel() > 64 * ROW
    if suits and is_channels_last(x):
        return _NormAndReLU.apply(x, norm.weight, norm.bias, norm)
    return torch.relu_(norm(x))


def _has_wrong_gradient(x: Tensor) -> bool:
    """On exactly two slices, oneDNN's bfloat16 gradient for a 3D kernel is garbage (seen with torch 2.13)."""
    return x.dim() == 5 and x.size(2) == 2 and torch.is_autocast_enabled("cpu")


def convolution(x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    if not _has_wrong_gradient(x):
        return layer(x)
    with torch.autocast("cpu", enabled=False):
        y = layer(x.float())
    return y.to(torch.get_autocast_dtype("cpu"))


class SafeConvolutions(TorchFunctionMode):
    """Sends the 3D convolutions of a network that is not ours through `convolution`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.conv3d, torch.conv_transpose3d) and args:
            return convolution(args[0], lambda x: function(x, *args[1:], **(kwargs or {})))
        return function(*args, **(kwargs or {}))


def unfold_cells(cells: Tensor, stride: list[int]) -> Tensor:
    """From `(B, *coarse, voxels of a cell · C)` to `(B, C, *fine)`, channels-last."""
    dims, coarse, interleaved = len(stride), list(cells.shape[1:-1]), [0]
    for axis in range(1, dims + 1):
        interleaved += [axis, axis + dims]
    blocks = cells.reshape([cells.size(0)] + coarse + stride + [-1]).permute(interleaved + [2 * dims + 1])
    fine = [size * stride[axis] for axis, size in enumerate(coarse)]
    return blocks.reshape([cells.size(0)] + fine + [-1]).movedim(dims + 1, 1)


def transposed_convolution(x: Tensor, layer: Any) -> Tensor:
    """A kernel as large as its stride is a matrix product and a shuffle, whose gradient is several times quicker."""
    matrix = layer.weight.movedim(1, -1).flatten(1).T
    cells = F.linear(x.movedim(1, -1), matrix, layer.bias.repeat(math.prod(layer.stride)))
    return unfold_cells(cells, list(layer.stride))


def joined_convolution(x: Tensor, skip: Tensor, up: nn.Module, layer: Any) -> Tensor:
    """`layer(cat([up(x), skip]))`, where `up` is a transposed convolution or repeats voxels.

    Taps that read copies of one voxel can be added up beforehand. That makes the part over `x` one transposed
    convolution, with 4 taps for 9 in 2D and 8 for 27 in 3D, and nothing is repeated or joined.
    """
    width = skip.size(1)
    if not isinstance(up, nn.Upsample):
        return convolution(torch.cat([transposed_convolution(x, up), skip], dim=1), layer)
    if skip.numel() < VOXELS_PER_CHANNEL * width**2 or min(x.shape[2:]) <= 2:
        return convolution(torch.cat([up(x), skip], dim=1), layer)
    stride = [wide // narrow for wide, narrow in zip(skip.shape[2:], x.shape[2:], strict=True)]
    kernel = layer.weight[:, :-width].transpose(0, 1).flip(list(range(2, x.dim())))
    for later_axes, step in enumerate(reversed(stride)):
        kernel = sum(F.pad(kernel, [0, 0] * later_axes + [shift, step - 1 - shift]) for shift in range(step))
    plain, transposed = (F.conv2d, F.conv_transpose2d) if x.dim() == 4 else (F.conv3d, F.conv_transpose3d)
    of_skip = plain(skip, layer.weight[:, -width:], layer.bias, padding=layer.padding)
    return of_skip.add_(transposed(x, kernel, None, stride, layer.padding))
