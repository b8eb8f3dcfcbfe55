"""The one contract for every method: a volume `(B, C, X, Y, Z)` in RAS to logits `(B, K, X, Y, Z)`.

Inside a network, tensors are *slabs* `(B, C, D, H, W)` with the slice axis first. The other two axes are reversed, so
an axial slab is `(Z, Y, X)`, which is how scans lie in their files: nothing is transposed on the way in or out.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def slab_order(slice_axis: int) -> list[int]:
    """The RAS axes that are a slab's D, H and W."""
    return [slice_axis, *(axis for axis in (2, 1, 0) if axis != slice_axis)]


def slab_view(volume: Tensor, slice_axis: int) -> Tensor:
    """`(C, X, Y, Z)` as `(C, D, H, W)`."""
    return volume.permute(0, *(1 + axis for axis in slab_order(slice_axis)))


def as_images(slab: Tensor) -> Tensor:
    """`(B, C, D, H, W)` to `(B·D, C, H, W)`, channels-last. Free for a channels-last slab."""
    return slab.permute(0, 2, 3, 4, 1).flatten(0, 1).contiguous().permute(0, 3, 1, 2)


def as_slab(images: Tensor, batch: int) -> Tensor:
    """The inverse of `as_images`."""
    pixels = images.permute(0, 2, 3, 1)
    return pixels.reshape(batch, -1, pixels.size(1), pixels.size(2), pixels.size(3)).permute(0, 4, 1, 2, 3)


def repeat_ends(slab: Tensor, context: int) -> Tensor:
    """Extend a slab by `context` copies of its first and last slice."""
    return torch.cat([slab[:, :, :1]] * context + [slab] + [slab[:, :, -1:]] * context, dim=2)


def stack_neighbours(slab: Tensor, slices: int) -> Tensor:
    """`(B, C, D, H, W)` to `(B, C·d, D-d+1, H, W)`. Channel `c·d + j` holds modality `c` at stack position `j`."""
    inner = slab.size(2) - slices + 1
    stacks = torch.stack([slab[:, :, j : j + inner] for j in range(slices)], dim=2)
    return stacks.flatten(1, 2)


class Step(nn.Module):
    """A part of a network, from slab to slab `(B, C, D, H, W)`.

    Args:
        context: how many slices it uses up at each end.

    Example:
        >>> class Difference(interslice.Step):
        ...     def forward(self, slab):
        ...         return slab[:, :, 2:] - slab[:, :, :-2]
        >>> interslice.Network([Difference(context=1)], slice_axis=2)(torch.ones(1, 1, 8, 8, 5)).shape
        torch.Size([1, 1, 8, 8, 5])
    """

    def __init__(self, context: int = 0) -> None:
        super().__init__()
        self.context = context

    def supervised(self, slab: Tensor) -> list[tuple[float, Tensor]]:
        """As a network's last step: the logits that training scores, each with its weight, the output first."""
        return [(1.0, self(slab))]


class Network(nn.Module):
    """A chain of steps along a slice axis.

    Because each step states the neighbours that it needs, inference can stream a volume through the chain and compute
    every step once for each slice.

    Args:
        steps: the chain; the last one returns logits.
        slice_axis: the RAS axis across the slices.
        volumetric: the result depends on the whole patch, so inference slides windows instead of streaming slices.
        patch: that window's size in RAS; None takes the volume whole.

    Example:
        >>> network = interslice.Network([interslice.EachSlice(torch.nn.Conv2d(1, 3, 1))], slice_axis=2)
        >>> network(torch.zeros(1, 1, 8, 8, 5)).shape
        torch.Size([1, 3, 8, 8, 5])
    """

    def __init__(
        self, steps: Sequence[Step], *, slice_axis: int, volumetric: bool = False, patch: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.steps = nn.Sequential(*steps)
        self.slice_axis = slice_axis
        self.context = sum(step.context for step in steps)
        self.volumetric = volumetric
        self.patch = patch
        # For a patch network that only convolves, and so can take larger tiles: its coarsest strides, and its classes.
        self.tiling: tuple[list[int], int] | None = None
        self.to_slab = [0, 1, *(2 + axis for axis in slab_order(slice_axis))]
        self.to_volume = [self.to_slab.index(dim) for dim in range(5)]

    def forward(self, x: Tensor, padded: bool = False) -> Tensor:
        """With `padded`, `x` has `context` real neighbours on each side, and only the inner slices come back."""
        slab = x.permute(self.to_slab)
        if not padded and self.context > 0:
            slab = repeat_ends(slab, self.context)
        return self.steps(slab).permute(self.to_volume)

    @property
    def chain(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Step)]

    __jit_unused_properties__ = ("chain",)

    def supervised(self, x: Tensor) -> list[tuple[float, Tensor]]:
        """Like `forward(x, padded=True)`, but with every output that the loss covers, and its weight."""
        slab = x.permute(self.to_slab)
        *body, last = self.chain
        for step in body:
            slab = step(slab)
        return [(weight, logits.permute(self.to_volume)) for weight, logits in last.supervised(slab)]


class Composite(nn.Module):
    """Whole networks whose probabilities are fused. It meets the same contract, and needs the whole volume."""

    def __init__(self, members: Sequence[nn.Module], *, slice_axis: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.slice_axis = slice_axis
        self.context = 0

    def forward(self, x: Tensor, padded: bool = False) -> Tensor:
        probabilities: list[Tensor] = []
        for member in self.members:
            probabilities.append(member(x).softmax(1))
        return self.fuse(x, probabilities)

    def fuse(self, x: Tensor, probabilities: list[Tensor]) -> Tensor:
        """Logits from the image and each member's probabilities."""
        raise NotImplementedError


AnyNetwork = Network | Composite
