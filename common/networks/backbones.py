"""The U-Net family and Vu's SegNet. Each maps an image of any size to features of the same size, ahead of a head."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from monai.networks.layers import Conv
from torch import Tensor, nn

from ..settings import UNetSize
from .blocks import SizeFit, Unit, max_pool, repeat_voxels, units
from .cpu_training import is_channels_last, joined_convolution, norm_and_relu


class Level(NamedTuple):
    stride: list[int]  # The pooling on the way into this level.
    kernel: list[int]


def plan_levels(count: int, spacing: Sequence[float]) -> list[Level]:
    """Pool and convolve along an axis only once its voxels are less than twice as long as the finest."""
    levels: list[Level] = []
    stride = [1] * len(spacing)
    for _ in range(count):
        spacing = [length * step for length, step in zip(spacing, stride, strict=True)]
        fine = [length < 2 * min(spacing) for length in spacing]
        # The bottom level always looks along every axis: a 3D network must see its neighbouring slices somewhere.
        levels.append(Level(stride, [3 if ok or len(levels) == count - 1 else 1 for ok in fine]))
        stride = [2 if ok else 1 for ok in fine]
    return levels


def size_fit(levels: Sequence[Level]) -> SizeFit:
    return SizeFit([math.prod(steps) for steps in zip(*(level.stride for level in levels), strict=True)])


class Up(nn.Module):
    """One decoder level: up-sample, join the skip, convolve twice."""

    def __init__(self, width: int, up: str, stride: list[int], kernel: list[int]) -> None:
        super().__init__()
        if up == "nearest":
            self.up, joined = repeat_voxels(stride), 3 * width
        else:
            self.up, joined = Conv[Conv.CONVTRANS, len(stride)](2 * width, width, stride, stride), 2 * width
        self.block = units([joined, width, width], kernel)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a test that stands alone)
            if self.training and x.is_cpu and is_channels_last(skip):
                first, second = cast(Sequence[Unit], self.block)
                return second(norm_and_relu(joined_convolution(x, skip, self.up, first.conv), first.norm))
        return self.block(torch.cat([self.up(x), skip], dim=1))


class UNet(nn.Module):
    """U-Net (Ronneberger et al., 2015) in as many dimensions as `spacing` has entries."""

    def __init__(self, in_channels: int, size: UNetSize, spacing: Sequence[float] = (1, 1)) -> None:
        super().__init__()
        levels = plan_levels(size.levels, spacing)
        widths = [size.width * 2**depth for depth in range(size.levels)]
        self.fit = size_fit(levels)
        self.encoder = nn.ModuleList(
            nn.Sequential(max_pool(level.stride), units([before, width, width], level.kernel))
            for level, before, width in zip(levels, [in_channels, *widths], widths, strict=False)
        )
        self.decoder = nn.ModuleList(
            Up(widths[depth], size.up, levels[depth + 1].stride, levels[depth].kernel)
            for depth in reversed(range(size.levels - 1))
        )

    def forward(self, image: Tensor) -> Tensor:
        x = self.fit(image)
        skips: list[Tensor] = []
        for level in self.encoder:
            x = level(x)
            skips.append(x)
        return self.fit.crop(self.decode(skips), image)

    def decode(self, skips: list[Tensor]) -> Tensor:
        x = skips.pop()
        for level in self.decoder:
            x = level(x, skips.pop())
        return x


class SegNet(nn.Module):
    """The SegNet of Vu et al.: no skip connections and, unlike the original, no pooling indices."""

    def __init__(self, in_channels: int, size: UNetSize, spacing: Sequence[float] = (1, 1)) -> None:
        super().__init__()
        levels = plan_levels(5, spacing)
        stages = [(size.width * 2**depth, count) for depth, count in enumerate((2, 2, 3, 3))]
        layers: list[nn.Module] = []
        before = in_channels
        for depth, (width, count) in enumerate(stages):
            layers += [units([before] + [width] * count, levels[depth].kernel), max_pool(levels[depth + 1].stride)]
            before = width
        for depth, (width, count) in reversed(list(enumerate(stages))):
            layers += [repeat_voxels(levels[depth + 1].stride), units([before] + [width] * count, levels[depth].kernel)]
            before = width
        self.fit = size_fit(levels)
        self.layers = nn.Sequential(*layers)

    def forward(self, image: Tensor) -> Tensor:
        return self.fit.crop(self.layers(self.fit(image)), image)


BACKBONES = {"unet": UNet, "segnet": SegNet}
