"""Accuracy in the same time as MONAI's own networks in a stock pipeline."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from monai.networks import nets
from torch import nn

from interslice.bundle.running import open_config
from interslice.core.errors import InputError, quiet
from interslice.core.files import read_json

from ..catalog import blueprint, datasets
from ..catalog.render import write_bundle
from ..planning.budget import budget_for
from ..planning.new import plan_bundle
from ..running.calls import train
from ..scoring.score import score
from . import stock
from .bench import Bench, Figure, run_quietly

FOLD = 1  # The recipe and the planner were tuned on fold 0.
SHORT_SHARE = 0.1


class Peer(NamedTuple):
    method: str
    network: type[nn.Module]
    arguments: dict[str, Any]


ZOO_UNET = Peer(  # Of the model zoo's spleen bundle.
    "3d", nets.UNet, {"channels": (16, 32, 64, 128, 256), "strides": (2,) * 4, "num_res_units": 2, "norm": "batch"}
)
PEERS = {
    "2D DynUNet on three slices": Peer(
        "multislice",
        nets.DynUNet,
        {
            "kernel_size": [3] * 5,
            "strides": [1, 2, 2, 2, 2],
            "upsample_kernel_size": [2] * 4,
            "filters": [16, 32, 64, 128, 128],
            "norm_name": "batch",
        },
    ),
    "3D SegResNet": Peer("3d", nets.SegResNet, {"init_filters": 16}),
}


def _peer_dice(peer: Peer, bundle: Path, data: Path, device: torch.device, seconds: float, settings: dict) -> float:
    """With the bundle's fold, spacing, patch and batch, and in the precision that ours trains in."""
    trainer = open_config(bundle, "train", dataset_dir=data, fold=FOLD, **settings).trainer
    model, recipe = trainer.model, trainer.recipe
    torch.manual_seed(0)
    sizes = {"in_channels": model.in_channels * model.slices, "out_channels": model.out_channels}
    network = stock.Mixed(peer.network(spatial_dims=3 if peer.method == "3d" else 2, **sizes, **peer.arguments), device)
    # Stock augments at full strength from the first step, so `tuned`'s amounts would hold it back in so short a run.
    mild = recipe.augmentation.replace(spatial_chance=0.6, rotation_degrees=15, zoom=(0.85, 1.18), contrast=0.2)
    patch, slice_patch = ([-(-side // 16) * 16 for side in sides] for sides in (recipe.patch, recipe.slice_patch))
    recipe = recipe.replace(
        augmentation=mild, learning_rate=0.004, weight_decay=0.05, patch=patch, slice_patch=slice_patch
    )
    stock.train(network, model, recipe, trainer.cases.train.data, device, seconds, mixes_cases=True)
    with tempfile.TemporaryDirectory() as masks:
        segment = stock.Segmenter(
            network, model.replace(patch=patch if peer.method == "3d" else None), device, Path(masks)
        )
        for case in trainer.cases.division.test:
            segment(Path(str(case.images[0])))
        with quiet():  # The training cases have no prediction, as they should not.
            return score(Path(masks), data).dice or 0.0


def _data(bench: Bench) -> Path:
    if bench.dataset is None:
        raise InputError("this part needs --dataset_dir, such as Task04_Hippocampus (see `interslice download`)")
    return bench.dataset


def hippocampus(bench: Bench) -> Iterator[Figure]:
    data = _data(bench)

    def dice(method: str, seconds: float) -> float:
        write_bundle(blueprint("hippocampus", datasets()["hippocampus"], method), bench.folder / method)
        bench.train(bench.folder / method, data, seconds, fold=FOLD)
        bench.apart(run_quietly, bench.folder / method, "evaluate", {"dataset_dir": data, "device": str(bench.device)})
        return read_json(bench.folder / method / "eval" / "summary.json")["dice"]

    minute, samples = dice("3d", 60), {"patch": [32, 48, 32], "batch_size": 2}
    zoo = bench.apart(_peer_dice, ZOO_UNET, bench.folder / "3d", data, bench.device, bench.seconds(60), samples)
    yield Figure("hippocampus_3d after 60 s, beside the model zoo's UNet", "Dice", minute, zoo, target="≥ 0.88")
    yield Figure(
        "hippocampus_3d after 15 s, beside that UNet after 60 s", "Dice", dice("3d", 15), zoo, target="≥ stock"
    )
    yield Figure("hippocampus_multislice after 60 s", "Dice", dice("multislice", 60), target="≥ 0.875")


def _default_dice(data: Path, folder: Path, minutes: float, device: str) -> float:
    with quiet():
        scores = train(
            data, folder, max_minutes=minutes, fold=FOLD, device=device, settings={"train#handlers": []}
        ).scores
    assert scores
    return scores.dice or 0.0


def race(bench: Bench) -> Iterator[Figure]:
    """`interslice train` with its defaults. The peers get our plan's spacing and samples, which helps them."""
    data, seconds, device = _data(bench), bench.seconds(60 * bench.minutes), str(bench.device)
    budget, theirs = budget_for(bench.minutes, device=device), {}
    for name, peer in PEERS.items():
        bundle = plan_bundle(str(data), peer.method, "peer", budget=budget)
        stock.check_usable(bundle.model)
        write_bundle(bundle, folder := bench.folder / f"peer_{peer.method}")
        theirs[name] = bench.apart(_peer_dice, peer, folder, data, bench.device, seconds, {})
    remark = "; ".join(f"{name} {dice:.3f}" for name, dice in theirs.items())
    for share in (1, SHORT_SHARE):
        ours = bench.apart(_default_dice, data, bench.folder / f"race_{share}", share * seconds / 60, device)
        what = f"{data.name} after {share * bench.minutes:g} min, beside the best peer after {bench.minutes:g}"
        yield Figure(what, "Dice", ours, max(theirs.values()), target="≥ stock", remark=remark)
