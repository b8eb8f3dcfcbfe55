"""How fine, wide and deep a model is, from the structures' shapes and the budget.

One number, the *scale*, grows with the budget. Patch, width and batch each grow with it, so that most of a larger
budget goes into larger steps, and the rest into more of them. Arrays have a value for each RAS axis.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from interslice.core.errors import InputError
from interslice.networks.backbones.lean import lean_levels
from interslice.networks.contract import slab_order

from .budget import Budget
from .survey import THICK

SCALE_EXPONENT, LARGEST_SCALE, SMALLEST_SCALE = 0.15, 3.5, 0.35
# In voxels, at a scale of one.
ACROSS_STRUCTURES, ACROSS_SCAN, ACROSS_ONE_STRUCTURE = 140, 260, 20  # More than any of these is too fine to pay.
THINNEST = 6  # Coarsening leaves the structures this thick.
THICK_STRUCTURE, WIDE_STRUCTURES, THIN_STRUCTURE = 12, 100, 5  # These decide the stem's stride.
SLICE_SIDE, NARROWEST_SIDE, SLICES, PATCH_CELLS = 64, 32, 10, 12_000
WIDTHS = (16, 16, 32, 48, 64, 64)  # Counted from the deepest level, which is last.
WIDTH_STEP = 32  # Convolutions are quickest at its multiples.
DEEPEST_SIDE, FEWEST_LEVELS = 4, 4
TALLEST_CELL = 1.3  # Times its width.
MUCH_OF_A_SCAN = 0.1
WORTH_COARSENING = 1.15
MARGIN = 1.15  # A patch need be no wider than this many times the structures.
FLATNESS = 1.5  # A 3D patch is this much wider than deep: a voxel of a further slice repeats more than one beside it.
# The activations of the most demanding method, and the loss's copies of the logits.
BYTES_A_VOXEL, BYTES_A_LOGIT = 3200, 40
SHARE_OF_MEMORY, MOST_CPU_GB = 0.5, 3.0


@dataclass(frozen=True)
class Anatomy:
    """In millimetres."""

    spacing: np.ndarray  # The scans' own.
    scan: np.ndarray
    extent: np.ndarray  # Of all structures together.
    thickness: np.ndarray  # The harmonic mean, since a misplaced edge costs Dice in inverse proportion to it.
    slice_axis: int
    classes: int

    def in_plane(self, lengths: np.ndarray) -> float:
        return math.sqrt(np.delete(lengths, self.slice_axis).prod())


@dataclass(frozen=True)
class Shapes:
    """Of one kind of network, 2D or 3D, and its samples."""

    patch: list[int]
    batch: int
    widths: list[int]


def _widths(side_in_cells: float, scale: float) -> list[int]:
    levels = int(np.clip(math.log2(side_in_cells / DEEPEST_SIDE) + 1, FEWEST_LEVELS, len(WIDTHS)))
    return [max(width, WIDTH_STEP * int(width * scale / WIDTH_STEP + 0.25)) for width in WIDTHS[-levels:]]


def _rounded(sides: np.ndarray, multiples: np.ndarray) -> list[int]:
    return (np.maximum(np.round(sides / multiples), 1) * multiples).astype(int).tolist()


@dataclass(frozen=True)
class Sizing:
    anatomy: Anatomy
    scale: float

    @cached_property
    def spacing(self) -> np.ndarray:
        found = self.anatomy
        pixel = max(
            found.in_plane(found.extent) / ACROSS_STRUCTURES,
            found.in_plane(found.scan) / ACROSS_SCAN,
            found.in_plane(found.thickness) / ACROSS_ONE_STRUCTURE,
        )
        thinnest_in_plane = np.delete(found.thickness, found.slice_axis).min()
        coarse = np.full(3, min(pixel, thinnest_in_plane / THINNEST)) / math.sqrt(self.scale)
        coarse[found.slice_axis] = min(coarse[found.slice_axis], found.thickness[found.slice_axis] / THINNEST)
        spacing = np.where(coarse > WORTH_COARSENING * found.spacing, coarse.round(2), found.spacing)
        return np.array([float(f"{length:.4g}") for length in spacing])

    @cached_property
    def cell(self) -> np.ndarray:
        """Two voxels along an axis if the structures are thick, or so far apart that the field of view matters more."""
        found = self.anatomy
        thickness, extent = (
            np.where(np.arange(3) == found.slice_axis, lengths, found.in_plane(lengths)) / self.spacing
            for lengths in (found.thickness, found.extent)
        )
        is_wide = (extent >= WIDE_STRUCTURES * self.scale) & (thickness >= THIN_STRUCTURE)
        cell = np.where(is_wide | (thickness >= THICK_STRUCTURE * self.scale), 2, 1)
        if (cell * self.spacing)[found.slice_axis] > TALLEST_CELL * found.in_plane(cell * self.spacing):
            cell[found.slice_axis] = 1
        return cell

    @cached_property
    def _field(self) -> np.ndarray:
        """The most voxels along each axis that a sample can use."""
        found = self.anatomy
        needed = np.maximum(MARGIN * found.extent, NARROWEST_SIDE * self.spacing.min())
        return np.minimum(np.minimum(found.scan, needed) / self.spacing, SLICE_SIDE * self.scale)

    @cached_property
    def slices(self) -> Shapes:
        widths = _widths(np.delete(self._field / self.cell, self.anatomy.slice_axis).max(), self.scale)
        patch = _rounded(self._field, self.cell * 2 ** (len(widths) - 1))
        return Shapes(patch, max(4, round(SLICES * self.scale)), widths)

    @cached_property
    def volumes(self) -> Shapes:
        cells, order = self._field / self.cell, slab_order(self.anatomy.slice_axis)
        lengths = self.spacing * self.cell
        lengths[self.anatomy.slice_axis] *= FLATNESS
        while cells.prod() > PATCH_CELLS * self.scale**3:
            cells[(cells * lengths * (cells > DEEPEST_SIDE)).argmax()] *= 0.97
        widths = _widths(cells.max(), math.sqrt(self.scale))
        levels = lean_levels(len(widths), self.cell[order].tolist(), self.spacing[order].tolist())
        multiples = np.prod([level.stride for level in levels], axis=0)[np.argsort(order)]
        return Shapes(_rounded(cells * self.cell, multiples), max(2, round(1.4 * self.scale)), widths)

    @property
    def sees_much_in_3d(self) -> bool:
        """Then 3D learns as quickly as slices do, and ends higher. On larger scans, slices are ahead for minutes."""
        share = (self.volumes.patch * self.spacing / self.anatomy.scan).clip(max=1).prod()
        return bool(share >= MUCH_OF_A_SCAN and self.spacing.max() < THICK * self.spacing.min())

    @property
    def memory_gb(self) -> float:
        *_, rows, columns = sorted(self.slices.patch)
        voxels = max(rows * columns * self.slices.batch, math.prod(self.volumes.patch) * self.volumes.batch)
        return voxels * (BYTES_A_VOXEL * max(1, self.scale / 2) + BYTES_A_LOGIT * self.anatomy.classes) / 1e9


def size_for(anatomy: Anatomy, budget: Budget) -> Sizing:
    """The scale that the budget pays for, or the largest below it that fits in memory."""
    room = min(SHARE_OF_MEMORY * budget.memory_gb, math.inf if budget.on_gpu else MOST_CPU_GB)
    scale = float(np.clip(budget.work**SCALE_EXPONENT, 1, LARGEST_SCALE))
    while (sizing := Sizing(anatomy, scale)).memory_gb > room:
        scale *= 0.95
        if scale < SMALLEST_SCALE:
            needed = sizing.memory_gb / SHARE_OF_MEMORY
            raise InputError(f"memory_gb: {budget.memory_gb:g} GB is too little to train in; it takes {needed:.2g}")
    return sizing
