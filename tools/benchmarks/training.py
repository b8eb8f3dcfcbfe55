"""Training: samples a second."""

from collections.abc import Iterator
from pathlib import Path

import torch

from interslice.bundle.running import open_config
from interslice.model.weights import read_trained

from . import stock
from .bench import HALF_RESOLUTION, Bench, Figure


def _stock_steps(bundle: Path, data: Path, device: torch.device, seconds: float) -> float:
    trainer = open_config(bundle, "train", dataset_dir=data).trainer
    network = stock.plain_network(trainer.network)
    return stock.train(network, trainer.model, trainer.recipe, trainer.cases.train.data, device, seconds)


def throughput(bench: Bench) -> Iterator[Figure]:
    data = bench.scans((160, 160, 40), 4, spacing=HALF_RESOLUTION, classes=2)
    side = 32 if bench.quick else 128
    for method, sizes, batch, what in (
        ("2d", "pelvis", 8, f"Vu's 2D U-Net, 8 × {side}²"),
        ("multislice", "spleen", 8, f"Zhang's 2D U-Net on 3 slices, 8 × {side}²"),
        ("3d", "spleen", 2, "Zhang's 3D U-Net, 2 × 32×48×32"),
    ):
        bundle = bench.bundle(
            method,
            sizes=sizes,
            spacing=HALF_RESOLUTION,
            classes=2,
            patch=[32, 48, 32],
            slice_patch=[side] * 3,
            slice_batch_size=8,
        )
        theirs = batch * bench.apart(_stock_steps, bundle, data, bench.device, bench.seconds(5))
        # Stock has AdamW. Our default costs more a step, and needs far fewer steps.
        for precision, optimizer in [(bench.precisions[0], "muon"), *((one, "adamw") for one in bench.precisions)]:
            settings = {"precision": precision, "recipes#tuned#optimizer": optimizer}
            training = read_trained(bench.train(bundle, data, 5, **settings)).record.training
            ours = batch * training["steps"] / training["seconds"]
            yield Figure(
                f"Training {what}, {precision}, {optimizer}",
                "samples/s",
                ours,
                theirs,
                ours / theirs,
                "" if precision == "float32" else "≥ 3×",
            )
