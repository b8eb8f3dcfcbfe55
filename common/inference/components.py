"""Removing stray connected components from a volume of class indices, in place."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from ..geometry.boxes import class_boxes, enclosing

SPECK = 0.1  # Of the class's largest component.


def _remove(labels: np.ndarray, indices: Sequence[int], is_stray: Callable[[np.ndarray], np.ndarray]) -> None:
    """`is_stray` gets the sizes of a class's components."""
    boxes = class_boxes(labels, 255) if indices else []
    for index in sorted(indices):
        box = boxes[index - 1] if index else enclosing(boxes)
        if box and (mask := labels[box] == index if index else labels[box] > 0).any():
            components, count = ndimage.label(mask, np.ones((3, 3, 3)))
            if count > 1:
                of_voxels = components[mask]
                labels[box][mask] *= ~is_stray(np.bincount(of_voxels))[of_voxels]


def keep_largest(labels: np.ndarray, indices: Sequence[int]) -> None:
    """All but the largest component of each of these classes go. 0 is all classes together."""
    _remove(labels, indices, lambda sizes: np.arange(len(sizes)) != sizes.argmax())


def drop_specks(labels: np.ndarray, indices: Sequence[int]) -> None:
    _remove(labels, indices, lambda sizes: sizes < SPECK * sizes.max())
