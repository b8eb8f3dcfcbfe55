"""Fair stock-MONAI pipelines: the same network, patch, batch and kinds of augmentation, from MONAI's own parts."""

import copy
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai import data, engines, inferers, losses, transforms
from torch import Tensor, nn
from torch.utils.data import RandomSampler

from interslice.core.errors import InputError
from interslice.core.hardware import pick_dtype
from interslice.data.case import Case
from interslice.model.spec import ModelSpec
from interslice.networks.blocks import SizeFit, channels_last
from interslice.networks.contract import AnyNetwork, Network
from interslice.networks.kernels import SafeConvolutions
from interslice.training.recipe import Recipe

BOTH = ("image", "label")


class NoFit(SizeFit):
    def forward(self, x: Tensor) -> Tensor:
        return x


class Mixed(nn.Module):
    """A network in the CPU's best precision. MONAI's engines do this themselves only on a GPU."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.network = network
        self.enabled = device.type == "cpu" and pick_dtype("auto", device) == torch.bfloat16

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=self.enabled), SafeConvolutions():
            return self.network(channels_last(x) if self.enabled else x).float().contiguous()


def check_usable(model: ModelSpec) -> None:
    values = list(model.classes.values)
    if model.in_channels > 1 or model.view != "axial" or values != list(range(len(values))):
        raise InputError("the stock pipelines take axial scans of one modality, with labels numbered 1, 2, 3 and so on")


def plain_network(network: AnyNetwork) -> nn.Module:
    """The layers of an axial `2d`, `multislice` or `3d` network, in PyTorch's default layout and MONAI's axis order."""
    assert isinstance(network, Network)
    step: Any = copy.deepcopy(network.chain[0])
    layers: Any = nn.Sequential(step.backbone, step.head) if network.volumetric else step.layers
    layers[0].fit = NoFit(layers[0].fit.multiples)
    for kernel in layers.parameters():
        if kernel.dim() > 2:
            kernel.data = kernel.data.permute(0, 1, *range(kernel.dim() - 1, 1, -1)).clone(
                memory_format=torch.contiguous_format
            )
    return layers


def _z_scores(image: Tensor) -> Tensor:
    """Not `NormalizeIntensityd`, which `Invertd` would try to undo on the prediction."""
    return (image - image.mean()) / image.std()


def _loading(model: ModelSpec, keys: tuple[str, ...]) -> list[Any]:
    steps = [transforms.LoadImaged(keys, ensure_channel_first=True), transforms.Orientationd(keys, "RAS", labels=None)]
    if model.preprocessing.spacing:
        steps.append(transforms.Spacingd(keys, model.preprocessing.spacing, mode=("bilinear", "nearest")[: len(keys)]))
    if window := model.preprocessing.windows.get(0):
        low, high = ((value - window.centre) / window.scale for value in (window.low, window.high))
        return [*steps, transforms.ScaleIntensityRanged("image", window.low, window.high, low, high, clip=True)]
    return [*steps, transforms.Lambdad("image", _z_scores, track_meta=False)]


def _stacks(image: Tensor, slices: int) -> Tensor:
    """MONAI's `SliceInferer` cannot take stacks, so they are made beforehand."""
    depth = image.size(-1)
    shifted = [image[..., (torch.arange(depth) + shift - slices // 2).clamp(0, depth - 1)] for shift in range(slices)]
    return torch.stack(shifted, dim=2).flatten(1, 2) if slices > 1 else image


class Segmenter:
    """From file to file, as the model zoo's bundles do it."""

    def __init__(self, network: nn.Module, model: ModelSpec, device: torch.device, output_dir: Path) -> None:
        self.network, self.model, self.device = network.to(device).eval(), model, device
        padding = [] if model.patch else [transforms.DivisiblePadd("image", (16, 16, 1), method="end")]
        self.before = transforms.Compose([*_loading(model, ("image",)), *padding])
        saving: dict[str, Any] = {
            "output_postfix": "pred",
            "output_dtype": "uint8",
            "separate_folder": False,
            "print_log": False,
        }
        self.after = transforms.Compose(
            [
                transforms.Activationsd("pred", softmax=True),
                transforms.Invertd("pred", self.before, "image", nearest_interp=False, device=device),
                transforms.AsDiscreted("pred", argmax=True),
                transforms.SaveImaged("pred", output_dir=output_dir, resample=False, **saving),
            ]
        )

    @torch.no_grad()
    def __call__(self, scan: Path) -> None:
        item: Any = self.before({"image": str(scan)})
        image = _stacks(item["image"][None].to(self.device), self.model.slices)
        if self.model.patch:
            inferer = inferers.SlidingWindowInferer(self.model.patch, 2, 0.5, "gaussian", sigma_scale=0.25)
        else:
            inferer = inferers.SliceInferer(roi_size=image.shape[2:4], sw_batch_size=4, spatial_dim=2)
        with torch.autocast("cuda", enabled=self.device.type == "cuda"):
            logits: Any = inferer(image, self.network)
        self.after({**item, "pred": logits[0].float()})


def _sampling(model: ModelSpec, recipe: Recipe, count: int) -> list[Any]:
    planar, change = model.method != "3d", recipe.augmentation
    size = (*(recipe.slice_patch or ())[:2], model.slices) if planar else recipe.patch
    angle, zoom = math.radians(change.rotation_degrees), change.zoom[1] - 1
    steps = [
        transforms.SpatialPadd(BOTH, size),
        transforms.FgBgToIndicesd("label"),
        transforms.RandCropByPosNegLabeld(
            BOTH,
            "label",
            size,
            recipe.foreground,
            1 - recipe.foreground,
            count,
            fg_indices_key="label_fg_indices",
            bg_indices_key="label_bg_indices",
        ),
        transforms.SelectItemsd(BOTH),
    ]
    if planar:
        steps.append(transforms.Lambdad("image", lambda image: image.movedim(-1, 1).flatten(0, 1)))
        steps.append(transforms.Lambdad("label", lambda label: label[..., model.slices // 2]))
    dims = 2 if planar else 3
    moves: dict[str, Any] = {"rotate_range": [angle] * (2 * dims - 3), "scale_range": [zoom] * dims, "cache_grid": True}
    return [
        *steps,
        transforms.RandAffined(
            BOTH, size[:dims], change.spatial_chance, mode=("bilinear", "nearest"), padding_mode="border", **moves
        ),
        transforms.RandScaleIntensityd("image", change.contrast, prob=1),
        transforms.RandShiftIntensityd("image", change.brightness, prob=1),
        transforms.RandGaussianNoised("image", 0.5, std=change.noise),
    ]


def train(
    network: nn.Module,
    model: ModelSpec,
    recipe: Recipe,
    cases: Sequence[Case],
    device: torch.device,
    seconds: float,
    *,
    mixes_cases: bool = False,
) -> float:
    """Trains from a memory cache for `seconds`, on our learning-rate schedule. Returns the steps a second.

    Args:
        mixes_cases: cut each sample of a batch from another case, which is slower and teaches more.
    """
    items = [{"image": str(case.images[0]), "label": str(case.labels[0])} for case in cases]
    batch = recipe.batch_size if model.method == "3d" else recipe.slice_batch_size
    of_one_case = 1 if mixes_cases else batch
    cached = [*_loading(model, BOTH), transforms.EnsureTyped(BOTH, device=device, track_meta=False)]
    dataset = data.CacheDataset(
        items, transforms.Compose([*cached, *_sampling(model, recipe, of_one_case)]), copy_cache=False, progress=False
    )
    data.set_track_meta(False)  # As MONAI's guide to fast training advises.
    optimizer = torch.optim.AdamW(
        network.to(device).parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )
    loss = losses.DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    endless = RandomSampler(dataset, num_samples=batch * 10**6)
    loader = data.DataLoader(dataset, sampler=endless, batch_size=batch // of_one_case)
    trainer = engines.SupervisedTrainer(
        device, 10**9, loader, network, optimizer, loss, decollate=False, amp=device.type == "cuda"
    )
    times = []

    @trainer.on(Events.ITERATION_COMPLETED)
    def follow_the_clock() -> None:
        times.append(time.perf_counter())
        fraction = (times[-1] - times[0]) / seconds
        optimizer.param_groups[0]["lr"] = (
            recipe.learning_rate * min(1, 0.05 + fraction / recipe.warmup) * max(0, 1 - fraction)
        )
        if fraction >= 1:
            trainer.terminate()

    trainer.run()
    data.set_track_meta(True)
    return (len(times) - 1) / (times[-1] - times[0])
