"""`multiview` and `vfn`: 2D networks for the three anatomical planes, fused by a vote or by a small 3D network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...geometry.views import SLICE_AXIS
from ..contract import Composite
from ..registry import WITH_SKIPS, register_method
from ..settings import NetworkSpec, UNetSize
from .slicewise import multislice
from .volumetric import WholePatch, patch_network

FUSION_NET_SIZE = UNetSize(width=4, levels=4, up="transposed")


class WeightedVote(Composite):
    """The weighted mean of the members' probabilities. Ensembles use it too."""

    def __init__(self, members: Sequence[nn.Module], weights: Sequence[float], *, slice_axis: int) -> None:
        super().__init__(members, slice_axis=slice_axis)
        self.weights = [weight / sum(weights) for weight in weights]

    def fuse(self, x: Tensor, probabilities: list[Tensor]) -> Tensor:
        mean = self.weights[0] * probabilities[0]
        for member in range(1, len(self.weights)):
            mean = mean + self.weights[member] * probabilities[member]
        return mean.clamp_min(1e-12).log()


class MajorityVote(Composite):
    """Each view votes for its most probable class. A tie goes to the largest sum of probabilities."""

    def fuse(self, x: Tensor, probabilities: list[Tensor]) -> Tensor:
        classes = torch.arange(probabilities[0].size(1), device=x.device).reshape(1, -1, 1, 1, 1)
        score = torch.zeros_like(probabilities[0])
        for view in probabilities:
            # The three quarters add up to less than one vote, so they only break ties.
            score = score + (view.max(1, keepdim=True)[1] == classes) + view / 4
        return score.clamp_min(1e-12).log()


class VolumetricFusion(Composite):
    """After the Volumetric Fusion Net of Xia et al. (2018): a shallow 3D U-Net on the image and the three views."""

    def __init__(self, views: Sequence[nn.Module], settings: NetworkSpec) -> None:
        super().__init__(views, slice_axis=settings.slice_axis)
        self.fusion_channels = settings.in_channels + len(views) * (settings.out_channels - 1)
        self.fusion = patch_network(WholePatch(settings, self.fusion_channels, FUSION_NET_SIZE), settings)

    def fuse(self, x: Tensor, probabilities: list[Tensor]) -> Tensor:
        return self.fusion(torch.cat([x] + [view[:, 1:] for view in probabilities], dim=1))


def _views(settings: NetworkSpec) -> list[nn.Module]:
    """In the order of `SLICE_AXIS`, so member `i` slices across axis `i`."""
    return [multislice(settings.for_method("2d", view=view, backbone=settings.backbone)) for view in SLICE_AXIS]


@register_method(
    "multiview",
    "Multi-view vote",
    "Axial, coronal and sagittal 2D networks vote, by weight or by majority.",
    fusion=("weighted", "majority"),
    backbones=WITH_SKIPS,
    papers=("zhang",),
)
def multiview(settings: NetworkSpec) -> Composite:
    if settings.fusion == "majority":
        return MajorityVote(_views(settings), slice_axis=settings.slice_axis)
    weights = [2.0 if view == settings.view else 1.0 for view in SLICE_AXIS]
    return WeightedVote(_views(settings), weights, slice_axis=settings.slice_axis)


@register_method(
    "vfn",
    "Volumetric Fusion Net",
    "A shallow 3D network, after Xia et al., fuses the three views' predictions.",
    backbones=WITH_SKIPS,
    papers=("zhang",),
)
def vfn(settings: NetworkSpec) -> Composite:
    return VolumetricFusion(_views(settings), settings)
