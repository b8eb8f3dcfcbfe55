"""Layers that the methods share, for two and three spatial dimensions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .kernels import convolution, norm_and_relu

BACKGROUND_HEAD_START = 4.0  # In logits.
# By the number of spatial dimensions.
CONV: dict[int, Any] = {2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED: dict[int, Any] = {2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
NORM: dict[int, Any] = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
POOL: dict[int, Any] = {2: nn.MaxPool2d, 3: nn.MaxPool3d}


class Unit(nn.Module):
    """Convolution, batch norm and ReLU. The kernel's length sets the number of dimensions."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Sequence[int],
        padding: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        padding = padding or [size // 2 for size in kernel]
        self.conv = CONV[len(kernel)](in_channels, out_channels, tuple(kernel), padding=tuple(padding), **options)
        self.norm = NORM[len(kernel)](out_channels)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a test that stands alone)
            if self.training and x.is_cpu:
                return norm_and_relu(convolution(x, self.conv), self.norm)
        return torch.relu_(self.norm(self.conv(x)))


class Residual(Unit):
    """A unit that adds its input ahead of the ReLU."""

    def __init__(self, width: int, kernel: Sequence[int]) -> None:
        super().__init__(width, width, kernel, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a test that stands alone)
            if self.training and x.is_cpu:
                return torch.relu_(self.norm(convolution(x, self.conv)).add_(x))
        return torch.relu_(self.norm(self.conv(x)).add_(x))


def units(widths: Sequence[int], kernel: Sequence[int]) -> nn.Sequential:
    """A unit from each width to the next."""
    return nn.Sequential(*(Unit(before, after, kernel) for before, after in pairwise(widths)))


def max_pool(stride: Sequence[int]) -> nn.Module:
    return POOL[len(stride)](tuple(stride)) if max(stride) > 1 else nn.Identity()


def repeat_voxels(stride: Sequence[int]) -> nn.Module:
    return nn.Upsample(scale_factor=tuple(float(step) for step in stride))


def pointwise(spatial_dims: int, in_channels: int, out_channels: int) -> nn.Module:
    return CONV[spatial_dims](in_channels, out_channels, 1)


def head(spatial_dims: int, in_channels: int, classes: int) -> nn.Module:
    """Starts out sure of the background. Otherwise the first steps go on learning that, and small classes die off."""
    layer = pointwise(spatial_dims, in_channels, classes)
    layer.get_parameter("bias").data[0] += BACKGROUND_HEAD_START
    return layer


class SizeFit(nn.Module):
    """Pads a tensor's last axes to the multiples that pooling needs, and crops the result back."""

    def __init__(self, multiples: Sequence[int]) -> None:
        super().__init__()
        self.multiples = list(multiples)

    def forward(self, x: Tensor) -> Tensor:
        padding: list[int] = []
        for back in range(1, len(self.multiples) + 1):
            size, multiple = x.size(-back), self.multiples[-back]
            padding += [0, (size + multiple - 1) // multiple * multiple - size]
        return channels_last(F.pad(x, padding))

    def crop(self, y: Tensor, like: Tensor) -> Tensor:
        for back in range(1, len(self.multiples) + 1):
            # An idle crop still costs a copy of the gradient. Exports need every crop, and run in eval mode.
            if not self.training or y.size(-back) != like.size(-back):
                y = y.narrow(y.dim() - back, 0, like.size(-back))
        return y


def channels_last(x: Tensor) -> Tensor:
    """Spelled as a permutation, which exports, and which also settles the strides of a single channel."""
    last = x.dim() - 1
    return x.movedim(1, last).contiguous().movedim(last, 1)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that is computed from all channels' means (Hu et al., 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(1, channels // 16)
        self.squeeze = nn.Linear(channels, hidden, bias=False)
        self.excite = nn.Linear(hidden, channels, bias=False)
        # The means follow a ReLU. With negative weights, the only hidden unit could be dead from the first step.
        self.squeeze.weight.data.abs_()

    def forward(self, x: Tensor) -> Tensor:
        gate = self.excite(self.squeeze(x.mean(list(range(2, x.dim())))).relu()).sigmoid()
        return x * gate.reshape([x.size(0), -1] + [1] * (x.dim() - 2))


class Fuse(nn.Module):
    """Adds two feature maps, each through its own squeeze-and-excitation block if `fusion` is `se`."""

    def __init__(self, channels: int, fusion: str | None) -> None:
        super().__init__()
        self.first, self.second = (SqueezeExcite(channels) if fusion == "se" else nn.Identity() for _ in range(2))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.first(a) + self.second(b)
