"""A structure's thickness, and Vu et al.'s description of it: depth, size and displacement from slice to slice."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Features(NamedTuple):
    """The last three have a value for each axis."""

    voxels: int
    size: float  # The share of the volume.
    depth: list[float]  # The mean number of slices that a connected component spans.
    displacement: list[float | None]  # The mean move of the centroid between consecutive slices, in pixels.
    thickness: np.ndarray  # The mean length of a straight run of its voxels.


def measure(mask: np.ndarray, volume_voxels: int) -> Features:
    """`mask` may be cut to the structure's bounding box."""
    components, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    spans = [[side.stop - side.start for side in box] for box in ndimage.find_objects(components)]
    moves = [_displacement(np.moveaxis(mask, axis, 0)) for axis in range(3)]
    runs = [np.count_nonzero(np.diff(mask, axis=axis, prepend=False, append=False)) / 2 for axis in range(3)]
    voxels = int(np.count_nonzero(mask))
    return Features(voxels, voxels / volume_voxels, np.mean(spans, axis=0).tolist(), moves, voxels / np.array(runs))


def _displacement(slices: np.ndarray) -> float | None:
    """Only pairs of slices that both hold the structure count."""
    profiles = slices.sum(axis=2), slices.sum(axis=1)
    areas = profiles[0].sum(axis=1)
    centroids = np.column_stack([profile @ np.arange(profile.shape[1]) / np.maximum(areas, 1) for profile in profiles])
    moves = np.linalg.norm(np.diff(centroids, axis=0), axis=1)[(areas[1:] > 0) & (areas[:-1] > 0)]
    return float(moves.mean()) if len(moves) else None
