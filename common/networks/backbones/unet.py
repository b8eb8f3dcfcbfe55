"""The U-Net family. Each maps an image of any size to features of the same size, ahead of a head."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from ..blocks import TRANSPOSED, Unit, max_pool, repeat_voxels, units
from ..kernels import is_channels_last, joined_convolution, norm_and_relu
from ..settings import UNetSize
from .encoder_decoder import EncoderDecoder
from .levels import plan_levels


class Up(nn.Module):
    """One decoder level: up-sample, join the skip, convolve twice."""

    def __init__(self, width: int, up: str, stride: list[int], kernel: list[int]) -> None:
        super().__init__()
        if up == "nearest":
            self.up, joined = repeat_voxels(stride), 3 * width
        else:
            self.up, joined = TRANSPOSED[len(stride)](2 * width, width, stride, stride), 2 * width
        self.block = units([joined, width, width], kernel)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a test that stands alone)
            if self.training and x.is_cpu and is_channels_last(skip):
                first, second = cast(Sequence[Unit], self.block)
                return second(norm_and_relu(joined_convolution(x, skip, self.up, first.conv), first.norm))
        return self.block(torch.cat([self.up(x), skip], dim=1))


class UNet(EncoderDecoder):
    """U-Net (Ronneberger et al., 2015) in as many dimensions as `spacing` has entries."""

    def __init__(self, in_channels: int, size: UNetSize, spacing: Sequence[float] = (1, 1)) -> None:
        levels = plan_levels(size.levels, spacing)
        widths = [size.width * 2**depth for depth in range(size.levels)]
        encoder = (
            nn.Sequential(max_pool(level.stride), units([before, width, width], level.kernel))
            for level, before, width in zip(levels, [in_channels, *widths], widths, strict=False)
        )
        decoder = (
            Up(widths[depth], size.up, levels[depth + 1].stride, levels[depth].kernel)
            for depth in reversed(range(size.levels - 1))
        )
        super().__init__(widths, levels, encoder, decoder, nn.Identity())
