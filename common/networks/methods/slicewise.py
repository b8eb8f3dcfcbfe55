"""`2d`, `multislice` and `transition`: a 2D backbone on a slice, on a stack, or behind a transition block."""

from torch import Tensor, nn

from ..backbones.choosing import backbone_and_head
from ..blocks import Unit, channels_last
from ..contract import Network, Step, as_images, as_slab, stack_neighbours
from ..registry import ODD_STACKS, register_method
from ..settings import NetworkSpec

TRANSITION_WIDTH = 16


class EachSlice(Step):
    """A step that applies 2D layers to every slice.

    Args:
        layers: from images `(N, C, H, W)` to images of the same size.
        slices: how many neighbouring slices the layers get, as channels.

    Example:
        >>> interslice.EachSlice(torch.nn.Conv2d(3, 2, 1), slices=3)(torch.zeros(1, 1, 7, 8, 8)).shape
        torch.Size([1, 2, 5, 8, 8])
    """

    def __init__(self, layers: nn.Module, slices: int = 1) -> None:
        super().__init__(context=slices // 2)
        self.layers = layers

    def forward(self, slab: Tensor) -> Tensor:
        if self.context > 0:
            slab = stack_neighbours(slab, 2 * self.context + 1)
        return as_slab(self.layers(as_images(slab)), slab.size(0))


class TransitionLayer(Step):
    """A 3×3×3 unit that is not padded in depth, so it removes one slice from each end (Vu et al.)."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(context=1)
        self.unit = Unit(in_channels, TRANSITION_WIDTH, (3, 3, 3), padding=(0, 1, 1))

    def forward(self, slab: Tensor) -> Tensor:
        return self.unit(channels_last(slab))


def _segmenter(settings: NetworkSpec, in_channels: int) -> nn.Module:
    return nn.Sequential(*backbone_and_head(settings, in_channels, dims=2))


@register_method("2d", "2D", "A 2D network segments each slice alone.", any_backbone=True, papers=("vu", "zhang"))
@register_method(
    "multislice",
    "Multi-slice input",
    "A 2D network takes each slice with its neighbours as channels.",
    slices=(*ODD_STACKS, 1),
    any_backbone=True,
    papers=("vu", "zhang"),
)
def multislice(settings: NetworkSpec) -> Network:
    """Vu's channel-based input, which Zhang calls multi-slice input. With one slice it is the 2D baseline."""
    layers = _segmenter(settings, settings.in_channels * settings.slices)
    return Network([EachSlice(layers, settings.slices)], slice_axis=settings.slice_axis)


@register_method(
    "transition",
    "Transition block",
    "Unpadded 3D convolutions reduce a stack of slices to one, ahead of a 2D network.",
    slices=ODD_STACKS,
    any_backbone=True,
    papers=("vu",),
)
def transition(settings: NetworkSpec) -> Network:
    widths = [settings.in_channels] + [TRANSITION_WIDTH] * (settings.slices // 2 - 1)
    steps = [*map(TransitionLayer, widths), EachSlice(_segmenter(settings, TRANSITION_WIDTH))]
    return Network(steps, slice_axis=settings.slice_axis)
