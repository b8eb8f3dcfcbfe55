"""Inference from file to file: beside stock MONAI, through each interface, for every method, and at whole-body size."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from interslice.bundle.edits import Edits
from interslice.bundle.loading import load_pipeline, predict
from interslice.core.errors import quiet
from interslice.core.hardware import peak_memory_mb, pick_dtype
from interslice.data.reading import find_scans
from interslice.io.nifti import read_nifti
from interslice.model.weights import read_trained
from interslice.networks.registry import METHODS

from ..shipping.pack import pack
from ..study.cost import best_seconds, inference_cost, peak_multiply_adds
from . import stock
from .bench import CT_SPACING, HALF_RESOLUTION, Bench, Figure, run_python

CASES = 4


def _stock_seconds(bundle: Path, scan: Path, device: torch.device, masks: Path) -> tuple[float, float | None]:
    trained = read_trained(bundle)
    segment = stock.Segmenter(stock.plain_network(trained.network()), trained.record.model, device, masks)
    # On a CPU one case takes so long that warming up is lost in it.
    return best_seconds(lambda: segment(scan), 1 if device.type == "cpu" else 3), peak_memory_mb()


@quiet()
def _our_seconds(
    bundle: Path, data: Path, device: torch.device, precision: str, masks: Path
) -> tuple[float, float | None]:
    """For each further case: after a first one, a whole call's time over its cases, loading the weights included."""
    cases = find_scans(data)
    predict(bundle, cases[:1], masks, device=str(device), precision=precision)
    seconds = best_seconds(lambda: predict(bundle, cases[1:], masks, device=str(device), precision=precision), 1)
    return seconds / (len(cases) - 1), peak_memory_mb()


def _trained(
    bench: Bench, method: str, spacing: tuple[float, ...], seconds: float, classes: int = 1, modalities: int = 1
) -> Path:
    """Trained briefly, because how much there is to draw in a mask affects the time."""
    patches = {"patch": [64, 64, 32], "slice_patch": [96, 96, 96]}
    bundle = bench.bundle(method, sizes="spleen", spacing=spacing, classes=classes, modalities=modalities, **patches)
    return bench.train(
        bundle, bench.scans((128, 128, 32), 3, spacing=spacing, classes=classes, modalities=modalities), seconds
    )


def against_stock(bench: Bench) -> Iterator[Figure]:
    for method, spacing, shape, target in (
        ("2d", HALF_RESOLUTION, (512, 512, 100), "≥ 10×"),
        ("multislice", HALF_RESOLUTION, (512, 512, 100), "≥ 10×"),
        ("2d", CT_SPACING, (512, 512, 60), "≥ 10×"),
        ("3d", HALF_RESOLUTION, (512, 512, 48), "≥ 3×"),
    ):
        bundle, data = _trained(bench, method, spacing, 8 if method == "3d" else 4), bench.scans(shape, CASES)
        first = next(iter(sorted((data / "imagesTr").iterdir())))
        theirs, their_peak = bench.apart(_stock_seconds, bundle, first, bench.device, bundle / "stock")
        for precision in bench.precisions:
            ours, peak = bench.apart(_our_seconds, bundle, data, bench.device, precision, bundle / precision)
            masks = [read_nifti(min((bundle / side).glob("*.nii.gz"))).channels[0] for side in ("stock", precision)]
            remark = f"peak {peak or 0:.0f} MB against {their_peak or 0:.0f}; "
            either = (masks[0] > 0) | (masks[1] > 0)
            remark += (
                f"{np.mean((masks[0] == masks[1])[either]):.2%} of either mask's voxels agree"
                if either.any()
                else "both masks are empty"
            )
            what = f"CT {'×'.join(map(str, shape))}, {method} at {spacing[0]} mm, {precision}"
            yield Figure(
                what, "s a case", ours, theirs, theirs / ours, "" if precision == "float32" else target, remark
            )


def interfaces(bench: Bench) -> Iterator[Figure]:
    """Whole commands, from a cold start."""
    bundle, data, small = (
        _trained(bench, "2d", HALF_RESOLUTION, 4),
        bench.scans((512, 512, 100), CASES),
        bench.scans((48, 48, 16), 6),
    )
    archive, tool, device = pack(bundle, bench.folder), ("-m", "interslice.tools"), ("--device", bench.device)
    imports = {name: min(run_python("-c", f"import {name}")[0] for _ in range(3)) for name in ("monai.bundle", "torch")}

    def timed(*command: object) -> tuple[float, float]:
        return min(run_python(*command, "--output_dir", tempfile.mkdtemp(dir=bench.folder)) for _ in range(2))

    ways = {
        "monai.bundle run": (
            "-m",
            "monai.bundle",
            "run",
            *device,
            "--config_file",
            bundle / "configs/inference.json",
            "--dataset_dir",
        ),
        "predict": (*tool, "predict", *device, bundle),
        "predict, from a zip": (*tool, "predict", *device, archive),
    }
    for name, command in ways.items():
        seconds, _ = timed(*command, min((small / "imagesTr").iterdir()))
        library = "monai.bundle" if "monai.bundle" in command else "torch"
        measure = f"{name}: one tiny scan, above importing {library} ({imports[library]:.1f} s)"
        yield Figure(measure, "s", seconds - imports[library], target="< 1")
        seconds, peak = timed(*command, min((data / "imagesTr").iterdir()))
        yield Figure(f"{name}: one CT 512×512×100", "s", seconds, target="< 1500 MB", remark=f"peak {peak:.0f} MB")
    yield Figure("--help", "s", run_python(*tool, "--help")[0], target="< 0.5")
    for name, arguments in {"inspect": (data,), "score": (data / "labelsTr", data)}.items():
        seconds, peak = run_python(*tool, name, *arguments)
        yield Figure(f"{name}: {CASES} CTs 512×512×100", "s", seconds, remark=f"peak {peak:.0f} MB")
    study = (
        "study",
        small,
        "--methods",
        "2d,3d",
        "--folds",
        2,
        "--max_minutes",
        0.01,
        "--output_dir",
        bench.folder / "study",
    )
    yield Figure(
        "study: all but training, for each of 4 runs",
        "s",
        run_python(*tool, *study, *device)[0] / 4 - 0.6,
        target="< 9",
    )


def _method_cost(bundle: Path, data: Path, device: torch.device) -> tuple[dict[str, float], float | None]:
    pipeline = load_pipeline(bundle, Edits.read(bundle), device=str(device))
    cost = inference_cost(pipeline, find_scans(data)[0])
    return cost, torch.cuda.max_memory_allocated(device) / 1e6 if device.type == "cuda" else peak_memory_mb()


def every_method(bench: Bench) -> Iterator[Figure]:
    peak = peak_multiply_adds(bench.device, pick_dtype("auto", bench.device))
    for shape, spacing, classes, modalities in (((210, 190, 36), (1, 1, 5), 24, 1), ((100, 120, 90), (1, 1, 1), 1, 4)):
        data = bench.scans(shape, 1, spacing=spacing, classes=classes, modalities=modalities)
        for method in sorted(METHODS):
            bundle = _trained(bench, method, spacing, 0.5, classes, modalities)
            cost, memory = bench.apart(_method_cost, bundle, data, bench.device)
            share = cost["multiply_adds"] / cost["volume_seconds"] / peak
            what = f"{method}: {'×'.join(map(str, shape))}, {modalities} channel(s), {classes + 1} classes"
            yield Figure(
                what,
                "s a case",
                cost["volume_seconds"],
                remark=f"{share:.0%} of the arithmetic peak; {memory or 0:.0f} MB",
            )


def whole_body(bench: Bench) -> Iterator[Figure]:
    bundle = _trained(bench, "multislice", HALF_RESOLUTION, 10, classes=24)
    for slices in (250, 1000):
        data = bench.scans((512, 512, slices), 1, classes=24)
        seconds, peak = run_python(
            "-m",
            "interslice.tools",
            "predict",
            bundle,
            data,
            "--output_dir",
            bundle / str(slices),
            "--device",
            bench.device,
        )
        yield Figure(
            f"predict: one CT 512×512×{slices}, 25 classes",
            "s",
            seconds,
            target="< 4000 MB",
            remark=f"peak {peak:.0f} MB",
        )
    for count in (4, 40):
        trained = bench.train(bundle, bench.scans((256, 256, 60), count, spacing=HALF_RESOLUTION, classes=24), 3)
        memory = read_trained(trained).record.training["peak_memory_mb"]
        yield Figure(f"training on {count} CTs 256×256×60: peak memory", "MB", memory)
