"""Preprocessed cases on disk, memory-mapped, so that a data set larger than memory trains.

An entry is named by the contents of its files and by every setting that shapes it, so it cannot be stale.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.devices import free_on_gpu
from ..core.errors import InputError
from ..core.files import atomic, hash_values, read_json, write_json
from ..core.settings import Shape
from ..data.case import Case, voxel_hash
from ..geometry.resampling import resample_labels
from ..model.identity import identity
from ..model.spec import ModelSpec
from ..model.training_scans import TrainingScans
from ..transforms.preprocess import crop_and_pad, preprocess

KEY_FORMAT = 1  # Runs are named after their entries' keys, so this never changes.
CACHE_SUFFIX = ".2.bin"  # Its number rises whenever the same files would be read or stored another way.
POINTS_PER_CLASS = 1000
KEEP_MAPPED_BYTES = 512 << 20  # Mapped pages count as the process's memory, so larger sets are mapped on each use.
DEVICE_SHARE = 0.4  # Of a GPU's free memory.


class Arrays(NamedTuple):
    image: Tensor  # (C, X, Y, Z), float16
    label: Tensor  # (X, Y, Z), class indices
    points: np.ndarray  # (1 + classes present, POINTS_PER_CLASS, 3): voxels in the body, then in each class


def _in_ras(image: Tensor, label: Tensor, shape: list[int]) -> tuple[Tensor, Tensor]:
    """Views of flat voxels, in which X runs fastest."""
    return image.unflatten(1, shape[::-1]).permute(0, 3, 2, 1), label.view(shape[::-1]).permute(2, 1, 0)


@dataclass(frozen=True)
class Entry:
    path: Path
    channels: int
    shape: list[int]
    present: list[int]  # Class indices with voxels here.
    missing: list[int]  # Class indices that nobody contoured.
    spans: list[int]  # Along each axis, the number of slices with foreground.
    hashes: list[str]  # Of the image's files and of its voxels.
    notes: list[str]
    scan: dict[str, Any] | None = None  # What it looked like.

    @property
    def key(self) -> str:
        return f"{self.path.name.partition('.')[0]}.bin"

    @property
    def sizes(self) -> list[int]:
        voxels = math.prod(self.shape)
        return [(1 + len(self.present)) * POINTS_PER_CLASS * 3 * 4, self.channels * voxels * 2, voxels]

    def map(self) -> Arrays:
        # Unlike NumPy's memmap, this keeps no file open, so thousands of cases stay under the limit on open files.
        points, image, label = torch.from_file(str(self.path), size=sum(self.sizes), dtype=torch.uint8).split(
            self.sizes
        )
        return Arrays(
            *_in_ras(image.view(torch.float16).view(self.channels, -1), label, self.shape),
            points.numpy().view(np.int32).reshape(-1, POINTS_PER_CLASS, 3),
        )


def _find(path: Path) -> Entry | None:
    try:
        entry = Entry(path, **read_json(path.with_suffix(".json")))
        return entry if path.stat().st_size == sum(entry.sizes) else None
    except (InputError, FileNotFoundError):
        return None


def _body_points(voxels: Tensor, random: np.random.Generator) -> np.ndarray:
    """Random voxels that are brighter than air."""
    points = random.integers(voxels.shape, size=(20 * POINTS_PER_CLASS, 3), dtype=np.int32)
    values = voxels.numpy()[*points.T].astype(np.float32)
    low, high = np.percentile(values, (0, 99.5))
    return random.choice(points[values >= low + 0.1 * (high - low)], POINTS_PER_CLASS)


def store(
    path: Path,
    image: Tensor,
    label: np.ndarray,
    missing: list[int],
    hashes: list[str],
    notes: list[str],
    scan: dict[str, Any] | None = None,
) -> Entry:
    """Write an image `(C, X, Y, Z)` and its class indices."""
    planes = np.ascontiguousarray(label.T)
    # A bounded, even sample of each class, taken slice by slice so that no list of all voxels is ever made.
    counts = np.array([np.bincount(plane[plane > 0], minlength=256) for plane in planes])
    present = np.flatnonzero(counts.any(axis=0)).tolist()
    points = np.empty((len(present), POINTS_PER_CLASS, 3), np.int32)
    random = np.random.default_rng(0)
    for sample, index in zip(points, present, strict=True):
        before = counts[:, index].cumsum() - counts[:, index]
        ranks = random.integers(counts[:, index].sum(), size=POINTS_PER_CLASS)
        sample[:, 2] = np.searchsorted(before, ranks, side="right") - 1
        for z in np.unique(sample[:, 2]):
            here = sample[:, 2] == z
            flat = np.flatnonzero(planes[z] == index)[ranks[here] - before[z]]
            sample[here, 1], sample[here, 0] = np.divmod(flat, planes.shape[2])
    footprint = planes.max(axis=0)
    spans = [int(along.sum()) for along in (footprint.any(axis=0), footprint.any(axis=1), counts.any(axis=1))]
    entry = Entry(path, len(image), list(label.shape), present, missing, spans, hashes, notes, scan)
    with atomic(path) as scratch, scratch.open("wb") as stream:
        stream.write(_body_points(image[0], random).tobytes() + points.tobytes())
        for channel in image:
            for planes_of_image in channel.permute(2, 1, 0).split(32):
                stream.write(planes_of_image.half().contiguous().numpy().data)
        stream.write(planes.data)
    write_json(path.with_suffix(".json"), {name: value for name, value in asdict(entry).items() if name != "path"})
    return entry


def prepare(case: Case, folder: Path, model: ModelSpec, crop_to: Shape | None, pad_to: Shape | None) -> Entry:
    """The cached entry for a case, made if need be."""
    if case.fault:
        raise InputError(case.fault)
    file_hash = case.image_hash
    classes = model.classes.model_dump(include={"labels", "aliases", "ignored"})
    key = hash_values(KEY_FORMAT, file_hash, case.label_hash(), identity(model.preprocessing), classes, crop_to, pad_to)
    path = folder / f"{key}{CACHE_SUFFIX}"
    if entry := _find(path):
        return entry
    scan = case.read_scan(model.preprocessing.modalities)
    structures = case.read_structures(scan, model.classes, ras=True)
    indices, overlaps = structures.flatten(model.classes)
    image = preprocess(scan, model.preprocessing)
    label = resample_labels(indices, image.shape[1:])
    image, label = crop_and_pad(image, label, crop_to, pad_to, model.preprocessing.padding)
    hashes, notes = [file_hash, voxel_hash(scan)], [*scan.notes, *structures.notes, *overlaps]
    return store(
        path, image, label, structures.unknown(model.classes), hashes, notes, TrainingScans.of_one(scan).plain()
    )


class Bank(NamedTuple):
    """All cases' voxels end to end, X fastest, so that one gather can read from any of them."""

    images: Tensor  # (C, voxels)
    labels: Tensor
    firsts: list[int]


class CachedCases:
    """Entries ready to sample from: in a bank on a GPU when they fit there, and otherwise mapped."""

    def __init__(self, entries: Sequence[Entry], device: torch.device) -> None:
        self.entries, self.device = list(entries), device
        size = sum(sum(entry.sizes) for entry in entries)
        self.held: list[Arrays] = []
        self.bank: Bank | None = None
        if 0 < size < DEVICE_SHARE * free_on_gpu(device):
            self.bank = self._fill_bank()
        elif size < KEEP_MAPPED_BYTES:
            self.held = [entry.map() for entry in entries]

    def _fill_bank(self) -> Bank:
        *firsts, total = itertools.accumulate((math.prod(entry.shape) for entry in self.entries), initial=0)
        images = torch.empty(self.entries[0].channels, total, dtype=torch.float16, device=self.device)
        labels = torch.empty(total, dtype=torch.uint8, device=self.device)
        for entry, first in zip(self.entries, firsts, strict=True):
            mapped, own = entry.map(), slice(first, first + math.prod(entry.shape))
            image, label = _in_ras(images[:, own], labels[own], entry.shape)
            self.held.append(Arrays(image.copy_(mapped.image), label.copy_(mapped.label), mapped.points.copy()))
        return Bank(images, labels, firsts)

    @property
    def bytes_on_device(self) -> int:
        return self.bank.images.nbytes + self.bank.labels.nbytes if self.bank else 0

    def release(self) -> None:
        """Frees the GPU's memory, and the files, which Windows will not delete while they are mapped."""
        self.held, self.bank = [], None

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Arrays:
        return self.held[index] if self.held else self.entries[index].map()
