"""The lean backbone's layers, against their plain definitions."""

import pytest
import torch
import torch.nn.functional as F

from interslice.networks.backbones.lean import CellLogits, Spread
from interslice.networks.blocks import channels_last
from tests.helpers import lively_network, tiny_model

CELLS = [(1, 1), (2, 2), (1, 2), (2, 1), (1, 2, 2), (2, 2, 2), (2, 1, 1)]


def transposed(x, kernel, cell):
    return (F.conv_transpose2d if len(cell) == 2 else F.conv_transpose3d)(x, kernel, stride=cell)


@pytest.mark.parametrize("cell", CELLS)
def test_spreading_and_the_head_are_transposed_convolutions(cell):
    x = channels_last(torch.randn(2, 6, *(3, 4, 5)[: len(cell)]))
    spread, head = Spread(6, 7, cell), CellLogits(6, 7, cell)
    head.linear.reset_parameters()
    kernel = spread.linear.weight.T.unflatten(1, (*cell, 7)).movedim(-1, 1)
    torch.testing.assert_close(spread(x), transposed(x, kernel, cell))
    kernel = torch.cat([head.linear.weight.T, head.linear.bias[None]]).unflatten(1, (7, *cell))
    torch.testing.assert_close(head(x), transposed(torch.cat([x, torch.ones_like(x[:, :1])], dim=1), kernel, cell))


@pytest.mark.parametrize("method", ["2d", "3d"])
def test_an_image_moved_by_the_deepest_stride_gives_the_same_logits_moved(method):
    network = lively_network(tiny_model(method, backbone="lean"))
    image = torch.randn(1, 1, 136, 9, 8)
    with torch.no_grad():
        whole, moved = network(image), network(image[:, :, 8:])
    torch.testing.assert_close(moved[:, :, 56:72], whole[:, :, 64:80], atol=1e-4, rtol=0)
