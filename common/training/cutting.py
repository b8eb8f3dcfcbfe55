"""Cutting a batch's boxes out of its cases: box by box on the host, or all at once where a GPU holds the cases."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.devices import upload
from ..networks.contract import slab_order, slab_view
from .cache import CachedCases

OUTSIDE = -(2**50)  # Makes any sum of offsets negative.


class Cut(NamedTuple):
    """Positions along a slab's axes. Those outside the case give the padding, or background."""

    case: int
    image_slices: np.ndarray
    label_slices: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


class Fill(NamedTuple):
    """Each channel's value outside the scan, `(C, 1, 1, 1)`."""

    on_host: Tensor
    on_device: Tensor


def _inside(positions: np.ndarray, length: int) -> tuple[slice, Any]:
    """For rising positions: which of them lie in the case, and those as an index."""
    target = slice(*positions.searchsorted([0, length]).tolist())
    found = positions[target].tolist()
    # A plain run is a view, where a list would be gathered voxel by voxel.
    is_run = found == list(range(found[0], found[-1] + 1))
    return target, slice(found[0], found[-1] + 1) if is_run else found


def copy_boxes(cases: CachedCases, cuts: Sequence[Cut], slice_axis: int, fill: Fill) -> tuple[Tensor, Tensor]:
    """Slabs `(B, C, D, H, W)` of the images and of the labels, on the cases' device."""
    _, image_depth, label_depth, *plane = (np.size(part) for part in cuts[0])
    image = fill.on_host.repeat(len(cuts), 1, image_depth, *plane)
    label = torch.zeros(len(cuts), 1, label_depth, *plane, dtype=torch.uint8)
    for sample, cut in enumerate(cuts):
        arrays = cases[cut.case]
        for out, volume, slices in (
            (image, arrays.image, cut.image_slices),
            (label, arrays.label[None], cut.label_slices),
        ):
            slab = slab_view(volume, slice_axis)
            target, source = zip(*map(_inside, (slices, cut.rows, cut.columns), slab.shape[1:]), strict=True)
            out[sample][:, target[0], target[1], target[2]] = slab[:, :, source[1], source[2]][:, source[0]]
    return upload(image, cases.device), upload(label, cases.device)


def gather_boxes(cases: CachedCases, cuts: Sequence[Cut], slice_axis: int, fill: Fill) -> tuple[Tensor, Tensor]:
    """The same from the cases' bank, in a number of operations that does not grow with the batch."""
    assert cases.bank
    offsets = []
    for case, *positions in cuts:
        shape = cases.entries[case].shape
        strides = (1, shape[0], shape[0] * shape[1])
        across, down, along = slab_order(slice_axis)
        first = cases.bank.firsts[case]
        parts = [
            np.where((where >= 0) & (where < shape[axis]), start + where * strides[axis], OUTSIDE)
            for where, axis, start in zip(positions, (across, across, down, along), (first, first, 0, 0), strict=True)
        ]
        offsets.append(np.concatenate(parts))
    *depths, rows, columns = upload(np.stack(offsets), cases.device).split(list(map(len, cuts[0][1:])), dim=1)
    plane = rows[:, None, :, None] + columns[:, None, None, :]
    of_image, of_label = (depth[:, :, None, None] + plane for depth in depths)
    image = cases.bank.images[:, of_image.clamp_min(0)].transpose(0, 1).float()
    label = cases.bank.labels[of_label.clamp_min(0)] * (of_label >= 0)
    return image.where(of_image[:, None] >= 0, fill.on_device), label[:, None]
