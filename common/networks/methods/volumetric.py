"""`3d`: a 3D backbone on patches."""

from torch import Tensor

from ..backbones.choosing import backbone_and_head
from ..backbones.encoder_decoder import EncoderDecoder
from ..contract import Network, Step
from ..registry import register_method
from ..settings import NetworkSpec, UNetSize


class WholePatch(Step):
    def __init__(self, settings: NetworkSpec, in_channels: int, size: UNetSize | None = None) -> None:
        super().__init__()
        self.backbone, self.head = backbone_and_head(settings, in_channels, dims=3, size=size)

    def forward(self, slab: Tensor) -> Tensor:
        return self.head(self.backbone(slab))


def patch_network(step: Step, settings: NetworkSpec) -> Network:
    network = Network([step], slice_axis=settings.slice_axis, volumetric=True, patch=settings.patch)
    if isinstance(step, WholePatch) and isinstance(step.backbone, EncoderDecoder):
        network.tiling = step.backbone.fit.multiples, settings.out_channels
    return network


@register_method("3d", "3D", "A 3D network segments overlapping patches.", any_backbone=True, papers=("vu", "zhang"))
def volumetric(settings: NetworkSpec) -> Network:
    return patch_network(WholePatch(settings, settings.in_channels), settings)
