"""Deciding for which classes a model removes stray connected components."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..geometry.boxes import class_boxes, enclosing
from ..inference.components import drop_specks, keep_largest
from ..inference.source_grid import labels_on_grid
from ..inference.streaming import Streamer
from ..networks.contract import AnyNetwork, slab_view
from ..networks.folding import for_inference
from ..structures.classes import Classes
from .cache import Entry

FEWEST_VALIDATION_CASES = 4
FEWEST_STAND_INS, MOST_STAND_INS, STAND_IN_VOXELS = 10, 16, 40e6
WORST_LOSS = 0.01  # Of Dice, in any one case.
FEWEST_REFERENCES = 10  # To believe that a class never has small pieces.
WHOLE = 0.98  # The Dice of a reference with its own largest component.
UNTOUCHED = 0.99  # The same, with its specks dropped.


def _judging_cases(train: list[Entry], validation: list[Entry]) -> list[Entry]:
    """The validation cases, or else as many training cases as are quick to segment, or none if that is few."""
    if len(validation) >= FEWEST_VALIDATION_CASES:
        return validation
    count = min(len(train), MOST_STAND_INS, int(STAND_IN_VOXELS / np.mean([np.prod(entry.shape) for entry in train])))
    return [train[i * len(train) // count] for i in range(count)] if count >= FEWEST_STAND_INS else []


def _dice(
    predicted: np.ndarray,
    reference: np.ndarray,
    count: int,
    cleaned: Sequence[int] = (),
    clean: Callable = keep_largest,
) -> np.ndarray:
    """For each class index, after cleaning the prediction of those in `cleaned`."""
    box = enclosing(class_boxes(predicted, count) + class_boxes(reference, count))
    predicted, reference = predicted[box].copy(), reference[box]
    clean(predicted, cleaned if predicted.size else ())
    either = (predicted > 0) | (reference > 0)
    found, wanted = predicted[either], reference[either]
    both, *sizes = (np.bincount(part, minlength=count) for part in (found[found == wanted], found, wanted))
    return (2 * both + 1e-9) / (sum(sizes) + 1e-9)


def _reference(entry: Entry, slice_axis: int) -> np.ndarray:
    return slab_view(entry.map().label[None], slice_axis)[0].numpy()


@torch.no_grad()
def labels_with_strays(
    network: AnyNetwork, train: list[Entry], validation: list[Entry], streamer: Streamer, classes: Classes
) -> tuple[int, ...]:
    """The labels to clean, where 0 is all classes together.

    One is chosen if that raises Dice on the judging cases and lowers it in none, and if it is one piece in every
    reference: a single case with two lesions is enough to rule it out.
    """
    fast, count = for_inference(network, streamer.device, streamer.dtype), len(classes.values)
    gains = [np.zeros(count)]
    for entry in _judging_cases(train, validation):
        reference, slabs = _reference(entry, network.slice_axis), streamer.stream(fast, entry.map().image)
        predicted = labels_on_grid(slabs, reference.shape, reference.shape, streamer.device).numpy()
        known = [index for index in range(1, count) if index not in entry.missing]
        before = _dice(predicted, reference, count)
        gains.append(np.array([(_dice(predicted, reference, count, (i,)) - before)[known].sum() for i in range(count)]))
    helpful = np.flatnonzero((np.sum(gains, axis=0) > 0) & (np.min(gains, axis=0) > -WORST_LOSS)).tolist()
    for entry in (*train, *validation) if helpful else ():
        reference = _reference(entry, 2)
        helpful = [index for index in helpful if _dice(reference, reference, count, (index,))[1:].min() >= WHOLE]
    return tuple(classes.values[index] for index in helpful)


def labels_without_specks(entries: list[Entry], classes: Classes) -> tuple[int, ...]:
    """Those that many references hold, and in none of them with small separate pieces, as lesions would have."""
    count = len(classes.values)
    holders = Counter(index for entry in entries for index in entry.present)
    chosen = sorted(index for index in holders if holders[index] >= FEWEST_REFERENCES)
    for entry in entries:
        if chosen:
            reference = _reference(entry, 2)
            kept = _dice(reference, reference, count, chosen, drop_specks)
            chosen = [index for index in chosen if kept[index] >= UNTOUCHED]
    return tuple(classes.values[index] for index in chosen)
