"""From a spec's `backbone` to layers."""

from collections.abc import Callable

from torch import nn

from ..blocks import head
from ..contract import slab_order
from ..settings import NetworkSpec, UNetSize
from .encoder_decoder import EncoderDecoder
from .foreign import foreign_backbone
from .lean import CellLogits, Lean, Spread
from .segnet import SegNet
from .unet import UNet


def _axes(spec: NetworkSpec, dims: int) -> list[int]:
    return slab_order(spec.slice_axis)[-dims:]


def _spacing(spec: NetworkSpec, dims: int) -> list[float]:
    """The voxel size that a backbone plans its pooling for. In 2D, it always pools both axes."""
    spacing = spec.preprocessing.spacing if spec.anisotropic and dims == 3 else None
    return [spacing[axis] if spacing else 1.0 for axis in _axes(spec, dims)]


def _lean(spec: NetworkSpec, in_channels: int, dims: int, ending: Callable[[int, list[int]], nn.Module]) -> Lean:
    size = spec.lean_2d if dims == 2 else spec.lean_3d
    cell: list[int] = [size.cell[axis] for axis in _axes(spec, dims)]
    spacing = _spacing(spec, dims) if dims == 3 else [1 / step for step in cell]
    return Lean(in_channels, size.widths, cell, spacing, ending(size.widths[0], cell))


def features(spec: NetworkSpec, in_channels: int, dims: int) -> EncoderDecoder:
    """From an image to `size_2d.width` features for each voxel, for the methods that add layers of their own."""
    width = spec.size_2d.width
    if spec.backbone == "lean":
        return _lean(spec, in_channels, dims, lambda top, cell: nn.Sequential(Spread(top, width, cell), nn.ReLU()))
    size = spec.size_2d if dims == 2 else spec.size_3d.replace(width=width)
    return UNet(in_channels, size, _spacing(spec, dims))


def backbone_and_head(
    spec: NetworkSpec, in_channels: int, dims: int, size: UNetSize | None = None
) -> tuple[nn.Module, nn.Module]:
    """Together, from an image of any size to its logits. With `size`, it is a U-Net whatever the spec names."""
    classes = spec.out_channels
    if size is None and spec.backbone == "lean":
        return _lean(spec, in_channels, dims, lambda top, cell: CellLogits(top, classes, cell)), nn.Identity()
    if "." in spec.backbone:
        return foreign_backbone(spec.backbone, spec.backbone_args, dims, in_channels, classes), nn.Identity()
    size = size or (spec.size_2d if dims == 2 else spec.size_3d)
    kind = SegNet if spec.backbone == "segnet" else UNet
    return kind(in_channels, size, _spacing(spec, dims)), head(dims, size.width, classes)
