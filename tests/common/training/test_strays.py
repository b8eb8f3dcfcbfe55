import numpy as np
import torch

from interslice.inference.components import drop_specks
from interslice.structures.classes import Classes
from interslice.training.cache import store
from interslice.training.strays import labels_without_specks


def line(*runs):
    """Runs of `(class, length)`, with a gap after each."""
    return np.array([value for index, length in runs for value in [index] * length + [0]], np.uint8)[None, None]


def test_only_pieces_under_a_tenth_of_the_largest_are_specks():
    drop_specks(labels := line((1, 40), (1, 4), (1, 3), (2, 40), (2, 1)), [1])
    assert np.bincount(labels.ravel()).tolist()[1:] == [44, 41]


def test_one_reference_with_a_small_second_lesion_or_too_few_references_keep_the_specks(tmp_path):
    usual = [(1, 50), (1, 30), (2, 50)]
    references = [line(*usual, (3, 50))] * 9 + [line(*usual, (2, 2))]
    entries = [
        store(tmp_path / f"{number}.bin", torch.rand(1, *label.shape), label, [], [], [])
        for number, label in enumerate(references)
    ]
    assert labels_without_specks(entries, Classes(labels={5: "pair", 6: "lesions", 7: "rare"})) == (5,)
