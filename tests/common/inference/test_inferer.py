"""Each fast path against its plain definition."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import sliding_window_inference

from interslice.bundle.parts import LabelInferer
from interslice.core.errors import InputError
from interslice.inference import streaming, tiling
from interslice.inference.components import keep_largest
from interslice.inference.source_grid import labels_on_grid
from interslice.networks.contract import Network, Step
from interslice.training.cache import store
from interslice.training.strays import labels_with_strays
from tests.helpers import lively_network, tiny_model

CPU = torch.device("cpu")
SHAPES = st.tuples(*[st.integers(1, 15)] * 3)


@given(SHAPES, SHAPES, st.integers(2, 6), st.integers(1, 5), st.sampled_from([0, 4]))
def test_labels_by_boxes_and_slabs_equal_the_argmax_of_interpolated_probabilities(
    before, after, classes, slab, sparsity
):
    logits = 2 * torch.randn(classes, *before, generator=torch.Generator().manual_seed(classes))
    logits[0] += sparsity
    probabilities = logits.softmax(0)
    full = F.interpolate(probabilities[None], after, mode="trilinear")[0]
    found = labels_on_grid(probabilities.split(slab, dim=1), before, after, CPU)
    assert (full.gather(0, found[None].long())[0] >= full.amax(0) - 1e-5).all()


@pytest.mark.parametrize("shape", [(30, 21, 19), (9, 40, 3), (16, 16, 8)])
@pytest.mark.parametrize("view", ["axial", "sagittal"])
@torch.no_grad()
def test_streamed_windows_equal_monais(shape, view):
    model = tiny_model("3d", patch=(16, 16, 8), view=view)
    network, image = lively_network(model), torch.randn(1, 1, *shape)
    expected = sliding_window_inference(image, model.patch, 1, lambda x: network(x).softmax(1), 0.5, "gaussian", 0.25)
    found = LabelInferer(model, "float32").probabilities(image[0], network)
    torch.testing.assert_close(found, expected[0], atol=2e-4, rtol=0)


@pytest.mark.parametrize("backbone", ["unet", "lean"])
@pytest.mark.parametrize("shape", [(150, 9, 7), (7, 141, 9), (9, 6, 155)])
@torch.no_grad()
def test_tiles_with_a_halo_as_wide_as_the_networks_view_equal_one_pass(monkeypatch, backbone, shape):
    monkeypatch.setattr(tiling, "HALO", 6)
    monkeypatch.setattr(streaming, "MOST_WINDOWS", 8)
    monkeypatch.setitem(streaming.TILE_VOXELS, "cpu", 8500)
    model = tiny_model("3d", backbone=backbone, patch=(8, 8, 8))
    network, image, calls = lively_network(model), torch.randn(1, 1, *shape), []
    expected = network(image)[0].softmax(0)
    network.steps.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(
        LabelInferer(model, "float32").probabilities(image[0], network), expected, atol=2e-4, rtol=0
    )
    assert len(calls) > 1


@given(st.tuples(*[st.integers(1, 600)] * 3), st.tuples(*[st.integers(1, 128)] * 3), st.sampled_from([1, 4, 16]))
def test_tiles_keep_each_voxel_once_with_its_halo(shape, patch, stride):
    for spans, length, side in zip(tiling.plan_tiles(shape, patch, [stride] * 3, 1 << 20), shape, patch, strict=True):
        assert np.concatenate([np.arange(length)[span.read][span.inner] for span in spans]).tolist() == [*range(length)]
        for read, kept in spans:
            assert read.start % stride == 0
            assert read.start <= max(0, kept.start - side / 4) and read.stop >= min(length, kept.stop + side / 4)


@torch.no_grad()
def test_an_ensemble_of_unlike_members_is_the_mean_of_each_alone(monkeypatch):
    monkeypatch.setitem(streaming.SLAB_VOXELS, "cpu", 4 * 13 * 12)
    members = [tiny_model("transition", slices=5), tiny_model("3d", patch=(8, 8, 6)), tiny_model("2d", view="coronal")]
    members.append(tiny_model("multiview"))
    model = tiny_model("2d").replace(method="ensemble", members=members)
    network, image = lively_network(model), torch.randn(1, 13, 12, 11)
    alone = [
        LabelInferer(one, "float32").probabilities(image, own)
        for one, own in zip(members, network.members, strict=True)
    ]
    torch.testing.assert_close(LabelInferer(model, "float32").probabilities(image, network), torch.stack(alone).mean(0))


@torch.no_grad()
def test_mirroring_swaps_paired_labels():
    classes = {"labels": {1: "left", 2: "middle", 5: "right"}, "flip_pairs": [(1, 5)]}
    model = tiny_model(classes=classes, mirror_trained=True)
    network, image = lively_network(model), torch.randn(1, 1, 12, 10, 4)
    expected = (network(image).softmax(1) + network(image.flip(2)).softmax(1).flip(2)[:, [0, 3, 2, 1]]) / 2
    found = LabelInferer(model, "float32", mirror=True).probabilities(image[0], network)
    torch.testing.assert_close(found, expected[0], atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="mirror"):
        LabelInferer(tiny_model(), mirror=True)


def test_probabilities_that_spill_to_disk_are_the_same(monkeypatch):
    model = tiny_model("vfn", patch=(8, 8, 8))
    network, image = lively_network(model), torch.randn(1, 12, 10, 9)
    expected = LabelInferer(model, "float32").probabilities(image, network)
    monkeypatch.setattr(streaming, "IN_MEMORY_BYTES", 0)
    assert torch.equal(LabelInferer(model, "float32").probabilities(image, network), expected)


@torch.no_grad()
def test_the_folded_copy_follows_new_weights_and_an_export():
    model, image = tiny_model(), torch.randn(1, 1, 12, 10, 4)
    network, other, inferer = lively_network(model), lively_network(model, seed=1), LabelInferer(model, "float32")
    first, second = inferer(image, network), inferer(image, other)
    assert not torch.equal(first, second)
    assert torch.equal(inferer(inputs=image, network=torch.jit.script(network)), first)
    inferer(image, network)
    network.load_state_dict(other.state_dict())
    assert torch.equal(inferer(image, network), second)


def test_keep_largest_by_class_and_together():
    line = np.array([1, 0, 1, 1, 2, 2, 1, 0, 2], np.uint8).reshape(1, 1, -1)
    for indices, expected in [([1], [0, 0, 1, 1, 2, 2, 0, 0, 2]), ([0], [0, 0, 1, 1, 2, 2, 1, 0, 0])]:
        keep_largest(labels := line.copy(), indices)
        assert labels.ravel().tolist() == expected


class Echo(Step):
    """Predicts the class that the image's value names."""

    def forward(self, slab):
        return 20.0 * F.one_hot(slab[:, 0].long(), 3).movedim(-1, 1)


def test_strays_are_removed_only_for_classes_that_are_one_piece(tmp_path):
    label = np.zeros((12, 12, 3), np.uint8)
    label[:4, :4], label[8:, :4], label[8:, 9:] = 1, 2, 2
    guess = label.copy()
    guess[0, 11, 0], guess[5, 7, 0] = 1, 2
    entry = store(tmp_path / "case.bin", torch.from_numpy(guess)[None].float(), label, [], [], [])
    streamer = streaming.Streamer(CPU, torch.float32, [0])
    network, classes = Network([Echo()], slice_axis=2), tiny_model().classes
    assert labels_with_strays(network, [entry], [entry] * 4, streamer, classes) == (1,)

    label[5:7, 9:] = 1
    two_pieces = store(tmp_path / "other.bin", torch.from_numpy(label)[None].float(), label, [], [], [])
    assert labels_with_strays(network, [two_pieces], [entry] * 4, streamer, classes) == ()
