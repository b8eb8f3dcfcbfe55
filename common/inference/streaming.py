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
from ..networks.methods.multiview import VolumetricFusion, WeightedVote
from .tiling import plan_tiles, window_starts, window_weights

# On a CPU, about what keeps a layer's activations in the cache; on a GPU, enough to hide the kernel launches.
SLAB_VOXELS = {"cpu": 1 << 19, "cuda": 1 << 22}
IN_MEMORY_BYTES = 512 << 20
DEVICE_SHARE = 0.25  # Of a GPU's free memory, for one volume of probabilities.
TILE_VOXELS = {"cpu": 1 << 21, "cuda": 1 << 24}
LOGITS_LIKE_A_NETWORK = 50  # So many classes take as much memory as the network's features.
MOST_WINDOWS = 64  # Up to here, windows cost little, and their average is a little more accurate than one pass.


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
        if isinstance(network, WeightedVote):
            return self._mean(network, image)
        if isinstance(network, Composite):
            return self._vote(network, image)
        assert isinstance(network, Network)
        volume = slab_view(image, network.slice_axis)
        if not network.volumetric:
            return self._slices(network, volume)
        shape = volume.shape[1:]
        window = [network.patch[axis] for axis in slab_order(network.slice_axis)] if network.patch else list(shape)
        if network.tiling and math.prod(map(len, map(window_starts, shape, window))) > MOST_WINDOWS:
            return self._tiles(network, volume, window)
        return self._windows(network, volume, window)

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

    def _tiles(self, network: Network, volume: Tensor, patch: list[int]) -> Iterator[Tensor]:
        """Computes most voxels once, where windows compute each eight times."""
        assert network.tiling
        (strides, classes), plane = network.tiling, volume.shape[2:]
        voxels = TILE_VOXELS.get(self.device.type, TILE_VOXELS["cuda"]) / (1 + classes / LOGITS_LIKE_A_NETWORK)
        depths, rows, columns = plan_tiles(volume.shape[1:], patch, strides, int(voxels) >> self.shrinks)
        for depth in depths:
            layer = upload(volume[None, :, depth.read], self.device, self.dtype)
            logits = layer.new_empty(classes, depth.kept.stop - depth.kept.start, *plane)
            for row, column in itertools.product(rows, columns):
                tile = network.steps(layer[..., row.read, column.read])[0]
                logits[..., row.kept, column.kept] = tile[:, depth.inner, row.inner, column.inner]
            yield from map(softmax, logits.split(self._at_a_time(plane), dim=1))

    def _windows(self, network: Network, volume: Tensor, window: list[int]) -> Iterator[Tensor]:
        """Slides the training patch, and gives up each run of slices as soon as no later window touches it."""
        shape = volume.shape[1:]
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

    def _mean(self, network: WeightedVote, image: Tensor) -> Iterator[Tensor]:
        """Members that slice as the whole does stream side by side. Only the others need a volume, which they share."""
        streams, across = [], None
        for weight, member in zip(network.weights, network.members, strict=True):
            assert isinstance(member, Network | Composite)
            if member.slice_axis == network.slice_axis:
                streams.append((weight, self.stream(member, image)))
                continue
            done = 0
            for slab in self.stream(member, image):
                across = self._empty_volume(len(slab), image).zero_() if across is None else across
                target = slab_view(across, member.slice_axis)[:, done : done + slab.size(1)]
                target.add_(slab.to(target), alpha=weight)
                done += slab.size(1)
        if across is not None:
            streams.append((1.0, self.in_slabs(across, network.slice_axis)))
        weights, slabs = zip(*streams, strict=True)
        for first, *others in side_by_side(slabs):
            total = first * weights[0]
            for weight, slab in zip(weights[1:], others, strict=True):
                total.add_(slab, alpha=weight)
            yield total

    def _vote(self, network: Composite, image: Tensor) -> Iterator[Tensor]:
        members = [self.in_slabs(self.whole(member, image), network.slice_axis) for member in network.members]
        for pixels, *views in zip(self.in_slabs(image, network.slice_axis), *members, strict=True):
            yield softmax(network.fuse(pixels[None], [view[None] for view in views])[0])


def side_by_side(streams: Sequence[Iterator[Tensor]]) -> Iterator[list[Tensor]]:
    """The same slices of each stream, whatever the depth of their own slabs."""
    slabs = list(map(next, streams))
    while len(slabs) == len(streams):
        depth = min(slab.size(1) for slab in slabs)
        yield [slab[:, :depth] for slab in slabs]
        rest = [
            slab[:, depth:] if slab.size(1) > depth else next(one, None)
            for slab, one in zip(slabs, streams, strict=True)
        ]
        slabs = [slab for slab in rest if slab is not None]


def join_slabs(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate along D. Viewed channels-last, this is two plain block copies."""
    return torch.cat([first.movedim(1, -1), second.movedim(1, -1)], dim=1).movedim(-1, 1)
