"""From a preprocessed image to labels. Everything that makes inference fast lives behind this one class."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.errors import InputError, log
from ..core.hardware import keep_freed_memory, pick_dtype
from ..model.spec import ModelSpec
from ..networks.contract import slab_order
from ..networks.folding import for_inference
from ..networks.registry import build_network
from .components import drop_specks, keep_largest
from .source_grid import labels_on_grid
from .streaming import Streamer

MOST_SHRINKS = 6  # Down to about one slice or window at a time.


def _labels(slabs: Iterable[Tensor], before: Any, after: Any, model: ModelSpec, device: torch.device) -> Tensor:
    order = slab_order(model.slice_axis)
    labels = labels_on_grid(slabs, [before[axis] for axis in order], [after[axis] for axis in order], device)
    remove_strays(labels.numpy(), model)
    return labels.permute(*np.argsort(order).tolist())


def remove_strays(indices: np.ndarray, model: ModelSpec) -> None:
    drop_specks(
        indices, [model.classes.values.index(value) for value in model.drop_specks if value not in model.keep_largest]
    )
    keep_largest(indices, [model.classes.values.index(value) for value in model.keep_largest])


def labels_from_probabilities(probabilities: Tensor, shape: Any, model: ModelSpec, device: torch.device) -> Tensor:
    """Class indices of RAS `shape`, from `(K, X, Y, Z)` on the model's grid."""
    slabs = Streamer(device, torch.float32, ()).in_slabs(probabilities, model.slice_axis)
    return _labels(slabs, probabilities.shape[1:], shape, model, device)


class Labeller:
    """From a preprocessed image to class indices at the source's spacing, in RAS.

    It returns labels because the logits of a large CT with 25 classes would take 26 GB. It runs on the network's
    device, on a folded copy of the network.

    Args:
        mirror: also segment the left-right mirror image, and average. Paired labels are swapped.
    """

    def __init__(self, model: ModelSpec, precision: str = "auto", mirror: bool | None = False) -> None:
        if mirror and not model.mirror_trained:
            raise InputError("mirror: this model was not trained on mirror images, so it would segment them badly")
        self.model, self.precision, self.mirror = model, precision, bool(mirror)
        self._prepared: tuple[list[Tensor], nn.Module, Streamer] | None = None
        self._shrinks = 0

    @torch.no_grad()
    def labels(self, image: Tensor, network: nn.Module, shape: Any, probabilities: Tensor | None = None) -> Tensor:
        """Class indices of RAS `shape` for one image `(C, X, Y, Z)`. Give `probabilities` if they are at hand."""
        device = next(network.parameters()).device
        if probabilities is not None:
            return labels_from_probabilities(probabilities, shape, self.model, device)
        return self._within_memory(
            lambda: _labels(self.stream(image, network), image.shape[1:], shape, self.model, device)
        )

    def stream(self, image: Tensor, network: nn.Module) -> Iterator[Tensor]:
        fast, streamer = self._prepare(network)
        if self.mirror:
            return streamer.in_slabs(self._whole(image, network), self.model.slice_axis)
        return streamer.stream(fast, image)

    @torch.no_grad()
    def probabilities(self, image: Tensor, network: nn.Module) -> Tensor:
        """`(K, X, Y, Z)` on the model's grid, on the host."""
        return self._within_memory(lambda: self._whole(image, network).cpu())

    def _whole(self, image: Tensor, network: nn.Module) -> Tensor:
        fast, streamer = self._prepare(network)
        volume = streamer.whole(fast, image)
        if self.mirror:
            mirrored = streamer.whole(fast, image.flip(1))
            for own, other in zip(volume, self.model.classes.mirrored, strict=True):
                own.add_(mirrored[other].flip(0).to(own.device)).div_(2)
        return volume

    def _within_memory(self, work: Callable[[], Tensor]) -> Tensor:
        """When a GPU runs out of memory, tries again with smaller slabs, and keeps to those afterwards."""
        while self._shrinks <= MOST_SHRINKS:
            with suppress(torch.OutOfMemoryError):
                return work()
            self._shrinks += 2
            log.warning("The GPU ran out of memory, so it gets fewer voxels at a time")
        self._shrinks = 0  # The next scan may be smaller.
        raise InputError("device: the GPU has too little free memory for this scan; free some, or set device to cpu")

    def _prepare(self, network: nn.Module) -> tuple[nn.Module, Streamer]:
        """The folded copy is kept until the network, or any tensor in it, changes."""
        tensors = list(network.state_dict().values())
        if self._prepared is None or not _same_tensors(self._prepared[0], tensors):
            keep_freed_memory()
            device, eager = tensors[0].device, network
            if isinstance(network, torch.jit.ScriptModule):  # An export has the weights, but cannot be streamed.
                eager = build_network(self.model)
                eager.load_state_dict(network.state_dict())
            streamer = Streamer(device, pick_dtype(self.precision, device), self.model.preprocessing.padding)
            copies = [tensor.clone() for tensor in tensors]
            self._prepared = copies, for_inference(eager, device, streamer.dtype), streamer
        _, fast, streamer = self._prepared
        return fast, replace(streamer, shrinks=self._shrinks)


def _same_tensors(first: list[Tensor], second: list[Tensor]) -> bool:
    """With one answer for the host to wait for."""
    if [(one.device, one.shape) for one in first] != [(one.device, one.shape) for one in second]:
        return False
    return bool(torch.stack([(a == b).all() for a, b in zip(first, second, strict=True)]).all())
