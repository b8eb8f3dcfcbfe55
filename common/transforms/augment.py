"""Augmentation of a whole batch at once on the training device: one `grid_sample` does the affine and the warp."""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.spatial.transform import Rotation
from torch import Tensor

from ..core.devices import upload
from ..core.settings import Settings


@lru_cache(maxsize=8)
def _blur(length: int, sigma: float, device: torch.device) -> Tensor:
    """From noise on a coarse lattice to `length` smooth values of variance one."""
    knots = np.arange(-3 * sigma, length + 3 * sigma, max(1.0, sigma / 2))
    weights = np.exp(-0.5 * ((np.arange(length) - knots[:, None]) / sigma) ** 2)
    return upload(weights / np.linalg.norm(weights, axis=0), device, torch.float32)


@lru_cache(maxsize=2)
def _offsets(size: tuple[int, ...], device: torch.device) -> Tensor:
    """Each voxel's place, from the centre of a patch."""
    return torch.cartesian_prod(*(torch.arange(length, device=device) - (length - 1) / 2 for length in size))


class Augmentation(Settings):
    """Each amount is the largest change either way. All are off by default."""

    flip: bool = False  # Left-right, half of the time, with paired labels swapped.
    spatial_chance: float = Field(default=1.0, ge=0, le=1)
    rotation_degrees: NonNegativeFloat = 0
    zoom: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    shear: NonNegativeFloat = 0
    elastic_pixels: NonNegativeFloat = 0  # Root mean square.
    elastic_sigma: PositiveFloat = 10
    in_plane: bool = True  # Otherwise 3D patches of near-isotropic voxels turn about all three axes.
    contrast: NonNegativeFloat = 0
    brightness: NonNegativeFloat = 0
    noise: NonNegativeFloat = 0
    ramp_passes: NonNegativeFloat = 0  # Strength grows over this many passes through the data: short runs need little.
    fade: float = Field(default=0, ge=0, le=1)  # It falls to nothing over this last share of a run.

    @property
    def moves_voxels(self) -> bool:
        return bool(self.rotation_degrees or self.shear or self.elastic_pixels or self.zoom != (1, 1))

    def strength(self, passes: float, progress: float) -> float:
        """From 0 to 1. A run that ends on untouched scans learns where their labels' edges really lie."""
        grown = min(1.0, passes / self.ramp_passes) if self.ramp_passes else 1.0
        return grown * min(1.0, (1 - progress) / self.fade) if self.fade else grown

    def draw_matrix(self, random: np.random.Generator, spacing: np.ndarray) -> np.ndarray:
        """A map from patch offsets to source offsets, in voxels, that is a true rotation in millimetres."""
        dims = len(spacing)
        angles = random.uniform(-self.rotation_degrees, self.rotation_degrees, 3) * [dims == 3, dims == 3, 1]
        matrix = Rotation.from_rotvec(angles, degrees=True).as_matrix()[:dims, :dims]
        shear = np.eye(dims) + np.triu(random.uniform(-self.shear, self.shear, (dims, dims)), 1)
        return matrix @ shear / random.uniform(*self.zoom) * spacing / spacing[:, None]

    def draw_warp(self, random: np.random.Generator, count: int, size: tuple[int, ...], device: torch.device) -> Tensor:
        """Smooth displacements `(count, *size, len(size))`: white noise under a Gaussian, made on a coarse lattice."""
        blurs = [_blur(length, self.elastic_sigma, device) for length in size]
        field = upload(random.standard_normal((count, len(size), *map(len, blurs)), np.float32), device)
        for blur in blurs:
            field = field.movedim(2, -1) @ blur
        return field.movedim(1, -1) * (self.elastic_pixels / math.sqrt(len(size)))

    def jitter(self, image: Tensor, random: np.random.Generator, strength: float) -> None:
        """Change the contrast, brightness and noise of each sample and modality of `(B, C, ...)`, in place."""
        if not (self.contrast or self.brightness or self.noise):
            return
        draws = strength * random.uniform(-1, 1, (3, *image.shape[:2], 1, 1, 1))
        gain, shift, noise = upload(draws, image.device, image.dtype)
        image.mul_(1 + self.contrast * gain).add_(self.brightness * shift)
        if self.noise:
            generator = torch.Generator(image.device).manual_seed(int(random.integers(2**62)))
            grain = torch.randn(image.shape[2:], generator=generator, device=image.device)
            image.addcmul_(grain, self.noise * noise.clamp_min(0))


def source_box(matrices: np.ndarray, size: tuple[int, ...], margin: float) -> tuple[int, ...]:
    """The size of a box, with the same centre as the patch, that holds every point the patch will read."""
    half = (np.array(size) - 1) / 2
    reach = (np.abs(matrices) @ half).max(axis=0) + margin
    return tuple((size + 2 * np.maximum(np.ceil(reach - half), 0).astype(int)).tolist())


def warp(
    image: Tensor, label: Tensor, matrices: np.ndarray, size: tuple[int, ...], displacement: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Resample the last `len(size)` axes of slabs `(B, C, D, H, W)`. With two, all slices move alike."""
    dims, box = len(size), np.array(image.shape[-len(size) :])
    # `grid_sample` runs from -1 to 1 across the box, and takes the last axis first.
    scaled = upload((matrices * 2 / box[:, None])[:, ::-1].copy(), image.device, image.dtype)
    grid = (_offsets(size, image.device) @ scaled.mT).view(-1, *size, dims)
    if displacement is not None:
        grid += displacement * upload(2 / box[::-1], image.device, image.dtype)

    def sample(slab: Tensor, mode: str) -> Tensor:
        moved = F.grid_sample(slab.flatten(1, 4 - dims).float(), grid, mode, "border", align_corners=False)
        return moved.view(*slab.shape[:-dims], *size).to(slab.dtype)

    return sample(image, "bilinear"), sample(label, "nearest")
