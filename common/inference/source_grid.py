"""From a stream of probabilities on the model's grid to labels on the source grid.

The result is the arg-max of the linearly interpolated probabilities. A class can win only where its probability is at
least 1/K, so each is interpolated only in the box around those voxels, and never all at once.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.devices import upload
from ..geometry.boxes import enclosing
from ..geometry.resampling import source_positions


class Stretch:
    """Linear interpolation along one axis, as a matrix of which any block can be applied."""

    def __init__(self, before: int, after: int, device: torch.device) -> None:
        self.idle = before == after
        self.positions = source_positions(before, after)
        if not self.idle:
            weights = np.maximum(0, 1 - np.abs(self.positions[:, None] - np.arange(before)))
            self.matrix = upload(weights, device, torch.float32)

    def reach(self, first: int, last: int) -> slice:
        """The outputs that read any input from `first` to `last`."""
        return slice(int(self.positions.searchsorted(first - 1, "right")), int(self.positions.searchsorted(last + 1)))

    def needs(self, outputs: slice) -> slice:
        return slice(int(self.positions[outputs.start]), int(np.ceil(self.positions[outputs.stop - 1])) + 1)


def interpolate(volume: Tensor, offset: int, stretches: Sequence[Stretch], box: Sequence[slice]) -> Tensor:
    """The outputs in `box`, from one class's slices `(D, H, W)`, the first of which is slice `offset`."""
    depth, rows, columns = inputs = [stretch.needs(side) for stretch, side in zip(stretches, box, strict=True)]
    part = volume[depth.start - offset : depth.stop - offset, rows, columns]
    for axis in (0, 2, 1):
        if not stretches[axis].idle:
            block = stretches[axis].matrix[box[axis], inputs[axis]]
            part = torch.tensordot(block, part, 1) if axis == 0 else block @ part if axis == 1 else part @ block.T
    return part


def labels_on_grid(
    slabs: Iterable[Tensor], before: Sequence[int], after: Sequence[int], device: torch.device
) -> Tensor:
    """Class indices of shape `after`, from slabs `(K, D, H, W)` that add up to the shape `before`."""
    stretches = [Stretch(*sizes, device) for sizes in zip(before, after, strict=True)]
    labels = torch.zeros(*after, dtype=torch.uint8, device=device)
    previous, received, written = None, 0, 0
    for slab in slabs:
        received += slab.size(1)
        if previous is not None and not stretches[0].idle:
            slab = torch.cat([previous, slab], dim=1)
        previous = slab[:, -1:]
        ready = int(stretches[0].positions.searchsorted(received - 1, "right"))
        if ready > written:
            _decide(slab, received - slab.size(1), stretches, slice(written, ready), labels)
        written = ready
    return labels.cpu()


def _decide(slab: Tensor, offset: int, stretches: list[Stretch], depth: slice, labels: Tensor) -> None:
    floor = 0.999 / len(slab)
    peaks = slab[1:].amax(1)
    possible = (torch.cat([peaks.amax(2), peaks.amax(1)], dim=1) >= floor).cpu().numpy()
    rows, columns = np.split(possible, [peaks.size(1)], axis=1)
    boxes = {}
    for index in np.flatnonzero(rows.any(axis=1)).tolist():
        spans = [np.flatnonzero(along[index])[[0, -1]] for along in (rows, columns)]
        box = (depth, *(stretch.reach(*span) for stretch, span in zip(stretches[1:], spans, strict=True)))
        if all(side.start < side.stop for side in box):
            boxes[index + 1] = box
    if not boxes:
        return
    outer = enclosing(list(boxes.values()))
    best = interpolate(slab[0], offset, stretches, outer).clone()
    winner = torch.zeros(best.shape, dtype=torch.uint8, device=best.device)
    for index, box in boxes.items():
        inner = tuple(slice(b.start - o.start, b.stop - o.start) for b, o in zip(box, outer, strict=True))
        probability = interpolate(slab[index], offset, stretches, box)
        # Indices rise, so a maximum does what a masked write would, and is vectorised.
        winner[inner].clamp_min_((probability > best[inner]).view(torch.uint8) * index)
        best[inner].clamp_min_(probability)
    labels[outer] = winner
