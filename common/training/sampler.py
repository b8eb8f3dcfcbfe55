"""Training batches. Each is a function of the seed and the step alone, so a resumed run sees the same ones."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.devices import upload
from ..model.spec import ModelSpec
from ..networks.contract import Network, slab_order
from ..transforms.augment import source_box, warp
from .cache import CachedCases
from .cutting import Cut, Fill, copy_boxes, gather_boxes
from .recipe import Recipe
from .team import Team

FEWEST_RUNS = 4  # In a batch. Batch norms that see one case at a time learn statistics that inference lacks.
SPARSE_UNTIL = 0.6  # Of a run; dense-sparse sampling finishes on dense stacks.


class Sampler:
    """Cuts slabs with `context` real neighbours on each side, and augments them together.

    One pass visits every slice once (for a patch method, each case as often as it holds patches), in a seeded order.
    """

    def __init__(
        self,
        cases: CachedCases,
        network: Network,
        model: ModelSpec,
        recipe: Recipe,
        *,
        seed: list[int],
        team: Team,
    ) -> None:
        self.cases, self.network, self.recipe, self.seed, self.team = cases, network, recipe, seed, team
        self.order = slab_order(network.slice_axis)
        self.shapes = np.array([entry.shape for entry in cases.entries])[:, self.order]
        wanted = np.array(network.patch or recipe.slice_patch or (10**6,) * 3)[self.order]
        self.size = np.minimum(wanted, self.shapes.max(axis=0))
        if network.volumetric:
            self.size, self.batch_size = wanted, recipe.batch_size
            units = np.ceil(self.shapes.prod(axis=1) / self.size.prod())
        else:
            # Only a network of several steps shares work between neighbours; otherwise, scattered slices teach more.
            run = min(recipe.run_length, max(1, recipe.slice_batch_size // FEWEST_RUNS))
            self.size[0] = min(run if len(network.chain) > 1 else 1, self.shapes[:, 0].min())
            self.batch_size = max(1, recipe.slice_batch_size // self.size[0])
            units = np.ceil(self.shapes[:, 0] / self.size[0])
        self.firsts = np.concatenate([[0], units.cumsum()]).astype(int)
        spans = [entry.spans[network.slice_axis] for entry in cases.entries]
        self.foreground_units = np.maximum(np.divide(spans, self.size[0]), 1).sum()
        self._shuffled = -1, np.empty(0, int)

        spacing = np.array(model.preprocessing.spacing or (1, 1, 1))[self.order]
        isotropic = model.preprocessing.spacing is not None and spacing.max() < 2 * spacing.min()
        self.spacing = spacing if network.volumetric and isotropic and not recipe.augmentation.in_plane else spacing[1:]
        self.modalities = model.in_channels
        fill = [*model.preprocessing.padding, *[0.0] * (cases.entries[0].channels - self.modalities)]
        on_host = torch.tensor(fill).view(-1, 1, 1, 1)
        self.fill = Fill(on_host, on_host.to(team.device))
        self.has_unknown = any(entry.missing for entry in cases.entries)  # For the whole run, so all steps are alike.
        self.partners = list(model.classes.mirrored)
        self.mirrored = torch.tensor(self.partners, dtype=torch.uint8, device=team.device)
        # The fusion net's extra channels are class probabilities, which a flip would have to swap too.
        self.flips = model.mirror_trained and len(fill) == self.modalities
        self.swaps = bool(model.classes.flip_pairs)

    @property
    def epoch_steps(self) -> int:
        steps = math.ceil(self.firsts[-1] / (self.batch_size * self.team.size))
        return int(np.clip(steps, *self.recipe.epoch_steps)) if self.recipe.epoch_steps else steps

    def batch(self, step: int, progress: float) -> dict[str, Any]:
        """`image` `(B, C, X, Y, Z)`, `label` `(B, 1, ...)` without the context, and the `unknown` classes `(B, K)`."""
        random = np.random.default_rng([*self.seed, self.team.rank, step])
        augmentation, count = self.recipe.augmentation, self.batch_size
        first = (step * self.team.size + self.team.rank) * count
        strength = augmentation.strength(first / self.foreground_units, progress)

        moved = tuple(self.size[-len(self.spacing) :].tolist())
        box, matrices = self.size.copy(), None
        if augmentation.moves_voxels and random.random() < augmentation.spatial_chance * strength:
            matrices = np.stack([augmentation.draw_matrix(random, self.spacing) for _ in range(count)])
            box[-len(moved) :] = source_box(matrices, moved, 3 * augmentation.elastic_pixels)

        sparse = self.recipe.sampling == "dense_sparse" and progress < SPARSE_UNTIL
        cuts = [
            self._draw_cut(first + sample, random, box, stride=2 if sparse and random.random() < 0.5 else 1)
            for sample in range(count)
        ]
        cut_boxes = gather_boxes if self.cases.bank else copy_boxes
        image, label = cut_boxes(self.cases, cuts, self.network.slice_axis, self.fill)
        unknown = np.zeros((count, len(self.partners)), bool)
        for row, cut in zip(unknown, cuts, strict=True):
            row[self.cases.entries[cut.case].missing] = True

        if matrices is not None:
            elastic = (
                augmentation.draw_warp(random, count, moved, image.device) if augmentation.elastic_pixels else None
            )
            image, label = warp(image, label, matrices, moved, elastic)
        if self.flips:
            flipped = random.random(count) < 0.5
            image, label = self._flip(image, label, flipped)
            unknown[flipped] = unknown[flipped][:, self.partners]
        image, label = (slab.permute(self.network.to_volume) for slab in (image, label))
        augmentation.jitter(image[:, : self.modalities], random, strength)
        return {"image": image, "label": label, "unknown": upload(unknown, image.device) if self.has_unknown else None}

    def _flip(self, image: Tensor, label: Tensor, flipped: np.ndarray) -> tuple[Tensor, Tensor]:
        chosen, left_right = upload(flipped, image.device).view(-1, 1, 1, 1, 1), 2 + self.order.index(0)
        swapped = self.mirrored[label.int()] if self.swaps else label
        return image.flip(left_right).where(chosen, image), swapped.flip(left_right).where(chosen, label)

    def _unit(self, number: int) -> tuple[int, int]:
        """The case, and the run of slices in it, of the run's `number`-th sample."""
        lap, position = divmod(number, self.firsts[-1])
        if self._shuffled[0] != lap:
            self._shuffled = lap, np.random.default_rng([lap, *self.seed]).permutation(self.firsts[-1])
        unit = self._shuffled[1][position]
        case = int(self.firsts.searchsorted(unit, "right")) - 1
        return case, unit - self.firsts[case]

    def _draw_cut(self, number: int, random: np.random.Generator, box: np.ndarray, stride: int) -> Cut:
        """Where one sample lies, with the margin that makes it a `box`."""
        case, run = self._unit(number)
        arrays, shape = self.cases[case], self.shapes[case]
        lowest, highest = np.minimum(shape - self.size, 0), np.maximum(shape - self.size, 0)
        corner = random.integers(lowest, highest + 1)
        if not self.network.volumetric:
            corner[0] = run * self.size[0]
        near_class = len(arrays.points) > 1 and random.random() < self.recipe.foreground
        if near_class or random.random() < self.recipe.tissue:
            point = random.choice(arrays.points[random.integers(1, len(arrays.points)) if near_class else 0])
            corner = point[self.order] - (self.size * random.uniform(0.1, 0.9, 3)).astype(int)
        corner = np.clip(corner, lowest, highest) - (box - self.size) // 2
        slices, rows, columns = map(np.arange, corner, corner + box)
        if self.network.volumetric:
            return Cut(case, slices, slices, rows, columns)
        offsets = np.arange(-self.network.context, box[0] + self.network.context)
        return Cut(case, np.clip(corner[0] + stride * offsets, 0, shape[0] - 1), slices, rows, columns)
