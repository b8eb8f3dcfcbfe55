"""`att_shape`, `att_border` and `convlstm`: modules that mix each slice's 2D features with its two neighbours'.

Zhang et al. give these methods' ideas and sizes, not their equations. The two attention modules are our own, after
SAU-Net and Ψ-Net.
"""

import torch
from torch import Tensor, nn

from ..backbones import choosing
from ..blocks import head, pointwise
from ..contract import Network, Step, as_images, as_slab
from ..registry import WITH_SKIPS, register_method
from ..settings import NetworkSpec
from .slicewise import EachSlice

LSTM_WIDTH = 12


class Attention(Step):
    """`Head(F · gain)`, for a gain with one value for each pixel."""

    def __init__(self, width: int, out_channels: int) -> None:
        super().__init__(context=1)
        self.head = head(2, width, out_channels)

    def attend(self, features: Tensor, gain: Tensor) -> Tensor:
        return as_slab(self.head(as_images(features[:, :, 1:-1]) * gain), features.size(0))


class ShapeAttention(Attention):
    """Each neighbour votes on where the structure is: `gain = 1 + σ(a(F₋)) + σ(b(F₊))`."""

    def __init__(self, width: int, out_channels: int) -> None:
        super().__init__(width, out_channels)
        self.before, self.after = pointwise(2, width, 1), pointwise(2, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        before, after = self.before(as_images(features[:, :, :-2])), self.after(as_images(features[:, :, 2:]))
        return self.attend(features, 1 + before.sigmoid() + after.sigmoid())


class BorderAttention(Attention):
    """Changes between slices mark borders: `gain = 1 + σ(conv(|F − F₋|, |F − F₊|))`."""

    def __init__(self, width: int, out_channels: int) -> None:
        super().__init__(width, out_channels)
        # One convolution over both differences, split in two so that each difference is computed once and not joined.
        self.before, self.after = pointwise(2, width, 1), nn.Conv2d(width, 1, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        change = (features[:, :, 1:] - features[:, :, :-1]).abs()
        border = self.before(as_images(change[:, :, :-1])) + self.after(as_images(change[:, :, 1:]))
        return self.attend(features, 1 + border.sigmoid())


class TwoStepLSTM(nn.Module):
    """A convolutional LSTM cell that reads a neighbour, then the slice itself, from a zero state."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # The cell's one convolution over (x, h) is split: the part over x serves two slices, and the first h is zero.
        self.from_input = nn.Conv2d(width, 4 * LSTM_WIDTH, 5, padding=2)
        self.from_state = nn.Conv2d(LSTM_WIDTH, 4 * LSTM_WIDTH, 5, padding=2, bias=False)

    def forward(self, features: Tensor, reverse: bool) -> Tensor:
        read = features[:, :, 1:] if reverse else features[:, :, :-1]
        gates = as_slab(self.from_input(as_images(read)), features.size(0))
        earlier, later = as_images(gates[:, :, :-1]), as_images(gates[:, :, 1:])
        neighbour, own = (later, earlier) if reverse else (earlier, later)
        # Gates are cut from planar tensors: on interleaved channels, sigmoid and tanh would not be vectorised.
        enter, _, leave, candidate = neighbour.contiguous().chunk(4, dim=1)
        cell = enter.sigmoid() * candidate.tanh()
        hidden = leave.sigmoid() * cell.tanh()
        enter, forget, leave, candidate = (own + self.from_state(hidden)).contiguous().chunk(4, dim=1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
        return leave.sigmoid() * cell.tanh()


class BidirectionalLSTM(Step):
    def __init__(self, width: int, out_channels: int) -> None:
        super().__init__(context=1)
        self.ascending, self.descending = TwoStepLSTM(width), TwoStepLSTM(width)
        self.head = head(2, 2 * LSTM_WIDTH, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        states = torch.cat([self.ascending(features, False), self.descending(features, True)], dim=1)
        return as_slab(self.head(states), features.size(0))


MIXERS = {"att_shape": ShapeAttention, "att_border": BorderAttention, "convlstm": BidirectionalLSTM}


@register_method(
    "att_shape",
    "Shape attention",
    "Each neighbour's features gate the slice's own. The equations are ours, after SAU-Net.",
    slices=(3,),
    backbones=WITH_SKIPS,
    papers=("zhang",),
)
@register_method(
    "att_border",
    "Border attention",
    "Differences between slices gate the features. The equations are ours, after Ψ-Net.",
    slices=(3,),
    backbones=WITH_SKIPS,
    papers=("zhang",),
)
@register_method(
    "convlstm",
    "Bidirectional ConvLSTM",
    "A convolutional LSTM, after Chen et al., reads 2D features from both neighbours.",
    slices=(3,),
    backbones=WITH_SKIPS,
    papers=("zhang",),
)
def with_neighbours(settings: NetworkSpec) -> Network:
    features = EachSlice(choosing.features(settings, settings.in_channels, dims=2))
    mixer = MIXERS[settings.method](settings.size_2d.width, settings.out_channels)
    return Network([features, mixer], slice_axis=settings.slice_axis)
