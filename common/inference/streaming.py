"""Class probabilities for a whole volume, as a stream of slabs, so that they never exist all at once."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..core.devices import free_on_gpu, upload
from ..networks.blocks import channels_last
from ..networks.contract import Composite, Network, slab_order, slab_view
from ..networks.methods.multiview import VolumetricFusion

# On a CPU, about what keeps a layer's activations in the cache; on a GPU, enough to hide the kernel launches.
SLAB_VOXELS = {"cpu": 1 << 19, "cuda": 1 << 22}
IN_MEMORY_BYTES = 512 << 20
DEVICE_SHARE = 0.25  # Of a GPU's free memory, for one volume of probabilities.
WINDOW_SIGMA = 0.25  # Of a window's length.


def scratch(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Room for a whole volume of probabilities: in memory, or in an unnamed temporary file if it is large."""
    size = math.prod(shape) * dtype.itemsize
    if size <= IN_MEMORY_BYTES:
        return torch.empty(*shape, dtype=dtype)
    with tempfile.TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=size)).view(dtype).view(*shape)


def softmax(logits: Tensor) -> Tensor:
    """Over the first axis, in float32. Planar, because softmax across a few interleaved channels is slow."""
    return logits.to(torch.float32, memory_format=torch.contiguous_format).contiguous().softmax(0)


def window_weights(length: int, window: int) -> list[tuple[int, Tensor]]:
    """Each window's start along an axis, at 50% overlap, and its share of each voxel. Shares add up to one."""
    starts = [*range(0, length - window, max(1, window // 2)), length - window]
    bell = torch.exp(-0.5 * ((torch.arange(window) - (window - 1) / 2) / (WINDOW_SIGMA * window)) ** 2)
    total = torch.zeros(length)
    for start in starts:
        total[start : start + window] += bell
    return [(start, bell / total[start : start + window]) for start in starts]


@dataclass(frozen=True)
class Streamer:
    """Runs networks that `for_inference` has put on `device` in `dtype`. `padding` is each modality's outside value."""

    device: torch.device
    dtype: torch.dtype
    padding: Sequence[float]
    shrinks: int = 0  # Each halves what is computed at a time. With any, whole volumes stay on the host.

    def stream(self, network: nn.Module, image: Tensor) -> Iterator[Tensor]:
        """From `(C, X, Y, Z)` to consecutive slabs `(K, D, H, W)` along the network's slice axis."""
        if isinstance(network, VolumetricFusion):
            return self.stream(network.fusion, self.fusion_input(network, image))
        if isinstance(network, Composite):
            return self._vote(network, image)
        assert isinstance(network, Network)
        volume = slab_view(image, network.slice_axis)
        return self._windows(network, volume) if network.volumetric else self._slices(network, volume)

    def whole(self, network: nn.Module, image: Tensor) -> Tensor:
        """All the probabilities `(K, X, Y, Z)`: on a GPU if they fit there, and otherwise on the host."""
        assert isinstance(network, Network | Composite)
        slabs = self.stream(network, image)
        first = next(slabs)
        volume = self._empty_volume(len(first), image)
        self._fill(slab_view(volume, network.slice_axis), itertools.chain([first], slabs))
        return volume

    def in_slabs(self, volume: Tensor, slice_axis: int) -> Iterator[Tensor]:
        view = slab_view(volume, slice_axis)
        for slab in view.split(self._at_a_time(view.shape[2:]), dim=1):
            yield upload(slab, self.device, torch.float32).contiguous()

    def fusion_input(self, network: VolumetricFusion, image: Tensor) -> Tensor:
        """The image, followed by each view's foreground probabilities."""
        stacked = self._empty_volume(network.fusion_channels, image)
        stacked[: len(image)] = upload(image, stacked.device)
        for channels, view in zip(stacked[len(image) :].chunk(len(network.members)), network.members, strict=True):
            assert isinstance(view, Network)
            self._fill(slab_view(channels, view.slice_axis), (slab[1:] for slab in self.stream(view, image)))
        return stacked

    def _empty_volume(self, channels: int, image: Tensor) -> Tensor:
        dtype = torch.float32 if self.dtype == torch.float32 else torch.float16
        shape = (channels, *image.shape[:0:-1])
        fits = not self.shrinks and math.prod(shape) * dtype.itemsize < DEVICE_SHARE * free_on_gpu(self.device)
        volume = torch.empty(shape, dtype=dtype, device=self.device) if fits else scratch(shape, dtype)
        return volume.permute(0, 3, 2, 1)

    @staticmethod
    def _fill(target: Tensor, slabs: Iterable[Tensor]) -> None:
        done = 0
        for slab in slabs:
            target[:, done : done + slab.size(1)] = slab
            done += slab.size(1)

    def _at_a_time(self, shape: Sequence[int]) -> int:
        return max(1, SLAB_VOXELS.get(self.device.type, SLAB_VOXELS["cuda"]) // (math.prod(shape) << self.shrinks))

    def _slices(self, network: Network, volume: Tensor) -> Iterator[Tensor]:
        """Each step keeps the last slices that it saw, so no slice passes through a step twice."""
        depth, chain = volume.size(1), network.chain
        order = torch.arange(-network.context, depth + network.context, device=volume.device).clamp(0, depth - 1)
        tails: dict[int, Tensor] = {}
        for indices in order.split(self._at_a_time(volume.shape[2:])):
            slab = channels_last(upload(volume.index_select(1, indices)[None], self.device, self.dtype))
            for position, step in enumerate(chain):
                if step.context:
                    if position in tails:
                        slab = join_slabs(tails[position], slab)
                    tails[position] = slab[:, :, -2 * step.context :]
                    if slab.size(2) <= 2 * step.context:
                        break
                slab = step(slab)
            else:
                yield softmax(slab[0])

    def _windows(self, network: Network, volume: Tensor) -> Iterator[Tensor]:
        """Slides the training patch, and gives up each run of slices as soon as no later window touches it."""
        shape = volume.shape[1:]
        window = [network.patch[axis] for axis in slab_order(network.slice_axis)] if network.patch else list(shape)
        padded = [max(pair) for pair in zip(shape, window, strict=True)]
        inner = [slice((big - size) // 2, (big - size) // 2 + size) for big, size in zip(padded, shape, strict=True)]
        depths, rows, columns = (window_weights(*pair) for pair in zip(padded, window, strict=True))
        tiles = [(y, x, upload(down[:, None] * across, self.device)) for y, down in rows for x, across in columns]
        fill = torch.tensor([*self.padding, *[0.0] * (len(volume) - len(self.padding))]).view(-1, 1, 1, 1)
        layer = upload(fill, self.device, self.dtype).repeat(1, window[0], *padded[1:])
        batch, total = self._at_a_time(window), None
        for (start, along), (following, _) in zip(depths, [*depths[1:], (padded[0], None)], strict=True):
            layer[:, inner[0], inner[1], inner[2]] = upload(volume[:, start : start + window[0]], self.device)
            along = upload(along, self.device)[:, None, None]
            for first in range(0, len(tiles), batch):
                group = [
                    (np.s_[..., y : y + window[1], x : x + window[2]], w) for y, x, w in tiles[first : first + batch]
                ]
                logits = network.steps(torch.stack([layer[box] for box, _ in group]))
                if total is None:
                    total = torch.zeros(logits.size(1), *layer.shape[1:], device=self.device)
                for (box, share), one in zip(group, logits, strict=True):
                    total[box].addcmul_(softmax(one), along * share)
            assert total is not None
            done = following - start
            for slab in total[:, :done][:, inner[0], inner[1], inner[2]].split(self._at_a_time(shape[1:]), dim=1):
                yield slab.clone(memory_format=torch.contiguous_format)
            for channel in total:  # One class at a time, so that the shift needs no second buffer.
                channel[: window[0] - done] = channel[done:].clone()
                channel[window[0] - done :] = 0

    def _vote(self, network: Composite, image: Tensor) -> Iterator[Tensor]:
        members = [self.in_slabs(self.whole(member, image), network.slice_axis) for member in network.members]
        for pixels, *views in zip(self.in_slabs(image, network.slice_axis), *members, strict=True):
            yield softmax(network.fuse(pixels[None], [view[None] for view in views])[0])


def join_slabs(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate along D. Viewed channels-last, this is two plain block copies."""
    return torch.cat([first.movedim(1, -1), second.movedim(1, -1)], dim=1).movedim(-1, 1)
