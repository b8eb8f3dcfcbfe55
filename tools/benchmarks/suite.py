"""Runs the benchmark's parts, and prints each figure as it comes."""

import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from interslice.core.devices import pick_device
from interslice.core.errors import InputError
from interslice.core.files import write_json
from interslice.core.hardware import describe_device, pick_dtype

from . import accuracy, inference, kernels, training
from .bench import Bench, Figure

PARTS = {
    "training": training.throughput,
    "inference": inference.against_stock,
    "scoring": kernels.scoring,
    "streaming": kernels.streaming,
    "accuracy": accuracy.hippocampus,
    "interfaces": inference.interfaces,
    "methods": inference.every_method,
    "whole_body": inference.whole_body,
    "race": accuracy.race,
}
RACE_MINUTES = 10.0
USUAL = ("training", "inference", "scoring", "streaming", "accuracy")


def _line(figure: Figure) -> str:
    stock = "" if figure.stock is None else f"{figure.stock:.4g}"
    ratio = "" if figure.ratio is None else f"{figure.ratio:.1f}×"
    cells = [figure.what, f"{figure.ours:.4g} {figure.unit}", stock, ratio, figure.target, figure.remark]
    return f"| {' | '.join(cells)} |"


def benchmark(
    parts: str | None = None,
    dataset_dir: Path | None = None,
    output_dir: Path | None = None,
    device: str | None = None,
    quick: bool = False,
    max_minutes: float | None = None,
) -> list[Figure]:
    if dataset_dir is None and (shared := os.environ.get("INTERSLICE_DATA")):
        dataset_dir = Path(shared) / "Task04_Hippocampus"
    usual = [name for name in USUAL if name != "accuracy" or dataset_dir]
    names = usual if parts is None else list(PARTS) if parts == "all" else parts.split(",")
    if unknown := set(names) - set(PARTS):
        raise InputError(f"parts: {', '.join(unknown)} is not one of {', '.join(PARTS)}, or all")
    if max_minutes is not None and "race" not in names:
        raise InputError("max_minutes: this applies only to the part race")
    chosen, minutes = pick_device(device), RACE_MINUTES if max_minutes is None else max_minutes
    hardware = describe_device(chosen, pick_dtype("auto", chosen))
    print(f"On {hardware}. Let nothing else run meanwhile.{' Quick run: the figures mean nothing.' if quick else ''}\n")
    print("| Measure | Ours | Stock | Ratio | Target | |\n|---|---|---|---|---|---|", flush=True)
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), chosen, quick, dataset_dir and dataset_dir.absolute(), minutes)
        for name in names:
            for figure in PARTS[name](bench):
                figures.append(figure)
                print(_line(figure), flush=True)
    if parts is None and dataset_dir is None:
        print("\nAccuracy was not measured: give --dataset_dir Task04_Hippocampus.")
    if output_dir:
        write_json(
            output_dir / "benchmark.json",
            {"hardware": hardware, "quick": quick, "figures": [asdict(one) for one in figures]},
        )
    return figures
