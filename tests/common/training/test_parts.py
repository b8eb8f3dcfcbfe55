"""The loss, the sampler and the schedules."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.losses import DiceLoss

from interslice.networks.registry import build_network
from interslice.training.cache import CachedCases, store
from interslice.training.cases import one_sided
from interslice.training.loss import loss_from_sums, loss_sums, plain_sums, segmentation_loss
from interslice.training.optimizers import build_optimizer
from interslice.training.progress import Progress
from interslice.training.recipe import Recipe
from interslice.training.recipes import RECIPES
from interslice.training.sampler import Sampler
from interslice.training.team import Team
from tests.helpers import tiny_model

CPU = torch.device("cpu")
PAIRED = {"labels": {1: "left", 2: "right"}, "flip_pairs": [(1, 2)]}


def recipe(name, **changes):
    return Recipe(name=name, **(RECIPES[name] | changes))


def test_the_loss_equals_its_definition():
    logits, label = torch.randn(2, 4, 5, 6, 7), torch.randint(4, (2, 1, 5, 6, 7))
    dice = DiceLoss(False, to_onehot_y=True, softmax=True, batch=True, smooth_nr=0)(logits, label) - 1
    torch.testing.assert_close(segmentation_loss(logits, label, cross_entropy=0), dice)
    torch.testing.assert_close(segmentation_loss(logits, label), dice + F.cross_entropy(logits, label[:, 0]))


def test_an_all_foreground_slice_in_half_precision_stays_finite():
    logits = torch.tensor([-9.0, 9.0], dtype=torch.float16).view(1, 2, 1, 1, 1).expand(1, 2, 512, 512, 1)
    assert segmentation_loss(logits, torch.ones(1, 1, 512, 512, 1, dtype=torch.uint8)) == pytest.approx(-1, abs=1e-3)


def test_a_structure_that_nobody_contoured_is_not_trained_as_background():
    label = torch.tensor([0, 0, 1]).view(1, 1, 3)
    without, finding = (20.0 * F.one_hot(torch.tensor([guess]), 3).mT for guess in ([0, 0, 1], [0, 2, 1]))
    unknown = torch.tensor([[False, False, True]])
    assert segmentation_loss(finding, label, unknown) == pytest.approx(segmentation_loss(without, label, unknown))
    assert segmentation_loss(finding, label) > segmentation_loss(without, label) + 1


def sampler_for(tmp_path, image, label, model, training, missing=()):
    entry = store(tmp_path / "case.bin", image[None], label, list(missing), [], [])
    return Sampler(CachedCases([entry], CPU), build_network(model), model, training, seed=[0], team=Team(CPU))


def numbered_slices():
    return torch.arange(12.0).expand(8, 8, 12), np.zeros((8, 8, 12), np.uint8)


def stacks(batch):
    return batch["image"][:, 0, 0, 0].long().tolist()


def test_a_papers_epoch_visits_every_slice_once_with_clamped_neighbours(tmp_path):
    sampler = sampler_for(tmp_path, *numbered_slices(), tiny_model(slices=5), recipe("zhang", slice_batch_size=4))
    seen = sorted(stack for step in range(sampler.epoch_steps) for stack in stacks(sampler.batch(step, 0)))
    assert seen == [np.clip(np.arange(t - 2, t + 3), 0, 11).tolist() for t in range(12)]


def test_dense_sparse_sampling_mixes_strides_and_ends_dense(tmp_path):
    sampler = sampler_for(
        tmp_path, *numbered_slices(), tiny_model(), recipe("zhang", sampling="dense_sparse", slice_batch_size=240)
    )
    early, late = ([after - t for _, t, after in stacks(sampler.batch(0, done)) if t < 10] for done in (0.59, 0.6))
    assert np.mean(early) == pytest.approx(1.5, abs=0.12) and set(early) == {1, 2}
    assert set(late) == {1}


@pytest.mark.parametrize(("slices", "samples", "run"), [(6, 6, 1), (8, 4, 2), (24, 6, 4)])
def test_a_batch_holds_several_separate_runs_of_slices(tmp_path, slices, samples, run):
    training = recipe("tuned", slice_batch_size=slices)
    label = sampler_for(tmp_path, *numbered_slices(), tiny_model("att_shape"), training).batch(0, 0)["label"]
    assert (len(label), label.size(-1)) == (samples, run)


def sided_case():
    label = np.zeros((32, 32, 6), np.uint8)
    label[3:12, 8:24], label[20:29, 12:20] = 1, 2
    return torch.from_numpy(label > 0).float(), label


@pytest.mark.parametrize("method", ["2d", "transition", "3d"])
def test_flips_swap_paired_labels_and_the_image_moves_with_them(tmp_path, method):
    model = tiny_model(method, classes=PAIRED, mirror_trained=True, patch=(32, 32, 6))
    sampler = sampler_for(tmp_path, *sided_case(), model, recipe("vu", batch_size=16), missing=[1])
    batch = sampler.batch(0, 0)
    label, image = batch["label"], batch["image"][..., sampler.network.context :][..., : batch["label"].size(-1)]
    assert not (label[:, :, :16] == 2).any() and not (label[:, :, 16:] == 1).any()
    flipped = (label == 2).sum((1, 2, 3, 4)) > (label == 1).sum((1, 2, 3, 4))
    assert 0 < flipped.sum() < len(flipped)
    assert torch.equal(batch["unknown"][:, 2], flipped)
    assert ((image > 0.5) != (label > 0)).float().mean() < 0.01


def test_a_class_on_one_side_without_a_partner_stops_the_flips(tmp_path):
    image, label = sided_case()
    cases = [store(tmp_path / "case.bin", image[None], label, [], [], [])]
    assert one_sided(cases, tiny_model(classes=PAIRED).classes) == []
    assert one_sided(cases, tiny_model().classes) == ["organ 1", "organ 2"]


def test_the_linear_schedule_ends_with_whichever_budget_ends_first():
    tuned = recipe("tuned")
    assert Progress(100, None, step=50).learning_rate(tuned) == pytest.approx(tuned.learning_rate / 2)
    assert Progress(100, 10, step=5, seconds=10).learning_rate(tuned) == 0
    assert Progress(100, None).learning_rate(tuned) < tuned.learning_rate / 10


def test_vu_drops_the_rate_after_5_flat_epochs_and_stops_after_12():
    vu, progress, rates = recipe("vu"), Progress(10**6, None), []
    while not progress.finished:
        progress.observe(-0.5, vu)
        rates.append(progress.learning_rate(vu))
    assert rates == pytest.approx([1e-4] * 5 + [2e-5] * 5 + [4e-6] * 3)


def test_zhang_halves_the_rate_after_20_flat_epochs():
    zhang, progress = recipe("zhang"), Progress(10**6, None)
    for _ in range(21):
        progress.observe(0.1, zhang)
    assert (progress.learning_rate(zhang), progress.finished) == (5e-4, False)


def test_vus_penalty_is_coupled_and_on_kernels_only():
    optimizer = build_optimizer(build_network(tiny_model()), recipe("vu"))
    assert type(optimizer) is torch.optim.Adam
    assert [({p.dim() for p in group["params"]}, group["weight_decay"]) for group in optimizer.param_groups] == [
        ({4}, 2e-5),
        ({1}, 0),
    ]


@pytest.mark.parametrize(
    "passes, progress, expected", [(0, 0, 0), (5, 0.1, 0.25), (40, 0.5, 1), (40, 0.75, 0.5), (10, 0.9, 0.1), (99, 1, 0)]
)
def test_tuned_augmentation_grows_and_fades_and_vus_stays(passes, progress, expected):
    assert recipe("tuned").augmentation.strength(passes, progress) == pytest.approx(expected)
    assert recipe("vu").augmentation.strength(passes, progress) == 1


@pytest.mark.parametrize("classes", [2, 5, 40])
def test_the_gathered_sums_and_their_gradient_equal_the_plain_ones(classes):
    generator = torch.Generator().manual_seed(classes)
    logits = (5 * torch.randn(3, classes, 50, generator=generator)).requires_grad_()
    label = torch.randint(classes, (3, 1, 50), generator=generator, dtype=torch.uint8)
    both = loss_sums(logits, label), plain_sums(logits, label)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss_from_sums(sums, 0.4), logits) for sums in both))
