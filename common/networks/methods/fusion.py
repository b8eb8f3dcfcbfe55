"""`fusion_encoder` (after D-UNet) and `fusion_output` (after H-DenseUNet): 2D and 3D features in one network."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ..backbones import choosing
from ..blocks import Fuse, Unit, channels_last, head, max_pool, pointwise, units
from ..contract import Network, Step, repeat_ends
from ..registry import WITH_SKIPS, register_method
from ..settings import NetworkSpec
from .slicewise import EachSlice
from .volumetric import patch_network

CUBE = (3, 3, 3)
SLICE_LOSS_WEIGHT = 0.5


class FusedLevel(nn.Module):
    """One level of the 3D path, and the transform that turns its output into 2D features."""

    def __init__(self, before: int, width: int, slices: int, fusion: str | None) -> None:
        super().__init__()
        self.path = nn.Sequential(max_pool((1, 2, 2)), units([before, width, width], CUBE))
        self.squeeze = pointwise(3, width, 1)
        self.expand = nn.Conv2d(slices, width, 3, padding=1)
        self.fuse = Fuse(width, fusion)

    def forward(self, planar: Tensor, volume: Tensor) -> tuple[Tensor, Tensor]:
        volume = self.path(volume)
        transformed = self.expand(channels_last(self.squeeze(volume)[:, 0])).relu()
        return self.fuse(transformed, planar), volume


class EncoderFusion(nn.Module):
    """From stacks `(N, C·d, H, W)` to their central slices' logits, with a 3D path fused in at levels 1 and 2."""

    def __init__(self, settings: NetworkSpec) -> None:
        super().__init__()
        self.slices = settings.slices
        self.unet = choosing.features(settings, settings.in_channels * self.slices, dims=2)
        widths = self.unet.widths[:3]
        self.to_cells = max_pool([1, *self.unet.cell])
        self.stem = units([settings.in_channels, widths[0], widths[0]], CUBE)
        self.first, self.second = (FusedLevel(*pair, self.slices, settings.fusion) for pair in pairwise(widths))
        self.head = head(2, settings.size_2d.width, settings.out_channels)

    def forward(self, stacks: Tensor) -> Tensor:
        x = self.unet.fit(stacks)
        volume = x.reshape(x.size(0), -1, self.slices, x.size(2), x.size(3))
        volume = self.stem(channels_last(self.to_cells(volume)))
        skips: list[Tensor] = []
        for depth, level in enumerate(self.unet.encoder):
            x = level(x)
            if depth == 1:
                x, volume = self.first(x, volume)
            elif depth == 2:
                x, volume = self.second(x, volume)
            skips.append(x)
        return self.head(self.unet.fit.crop(self.unet.decode(skips), stacks))


class OutputFusion(Step):
    """A multi-slice network's prediction guides a 3D network, and the two networks' features are fused."""

    def __init__(self, settings: NetworkSpec) -> None:
        super().__init__()
        width, classes = settings.size_2d.width, settings.out_channels
        planar = choosing.features(settings, settings.in_channels * settings.slices, dims=2)
        self.planar = EachSlice(planar, settings.slices)
        self.planar_head = head(3, width, classes)
        self.volume = choosing.features(settings, settings.in_channels + classes, dims=3)
        self.fuse = Fuse(width, settings.fusion)
        self.head = nn.Sequential(Unit(width, width, CUBE), head(3, width, classes))

    def both(self, slab: Tensor) -> tuple[Tensor, Tensor]:
        planar = self.planar(repeat_ends(slab, self.planar.context))
        planar_logits = self.planar_head(planar)
        volume = self.volume(torch.cat([slab, planar_logits.contiguous().softmax(1).to(slab.dtype)], dim=1))
        return self.head(self.fuse(planar, volume)), planar_logits

    def forward(self, slab: Tensor) -> Tensor:
        return self.both(slab)[0]

    def supervised(self, slab: Tensor) -> list[tuple[float, Tensor]]:
        logits, planar_logits = self.both(slab)
        return [(1.0, logits), (SLICE_LOSS_WEIGHT, planar_logits)]


@register_method(
    "fusion_encoder",
    "2D/3D fusion in the encoder",
    "A 3D path over three slices joins the 2D encoder, after D-UNet.",
    slices=(3,),
    fusion=("add", "se"),
    backbones=WITH_SKIPS,
    papers=("zhang",),
)
def fusion_encoder(settings: NetworkSpec) -> Network:
    return Network([EachSlice(EncoderFusion(settings), settings.slices)], slice_axis=settings.slice_axis)


@register_method(
    "fusion_output",
    "2D/3D fusion at the output",
    "A 2D prediction guides a 3D network, and their features are fused, after H-DenseUNet.",
    slices=(3,),
    fusion=("add", "se"),
    backbones=WITH_SKIPS,
    papers=("zhang",),
)
def fusion_output(settings: NetworkSpec) -> Network:
    return patch_network(OutputFusion(settings), settings)
