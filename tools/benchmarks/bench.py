"""What the benchmark's parts share: the inputs, the bundles, and the shape of a result."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from interslice.bundle.running import run_config
from interslice.core.errors import quiet
from interslice.core.hardware import pick_dtype

from ..catalog import blueprint, datasets
from ..catalog.phantoms import write_dataset
from ..catalog.render import write_bundle
from ..study.processes import in_own_process

Result = TypeVar("Result")
CT_SPACING = (0.8, 0.8, 2.5)
HALF_RESOLUTION = (1.6, 1.6, 2.5)
WINDOW = {"low": -1000, "high": 1000, "centre": 100, "scale": 250}


@dataclass(frozen=True)
class Figure:
    """One line of the result. `ratio` is how many times better we are, and `target` bounds it, or else `ours`."""

    what: str
    unit: str
    ours: float
    stock: float | None = None
    ratio: float | None = None
    target: str = ""
    remark: str = ""


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: torch.device
    quick: bool
    dataset: Path | None
    minutes: float  # For each side of the race.

    @property
    def precisions(self) -> list[str]:
        return list(dict.fromkeys([str(pick_dtype("auto", self.device)).removeprefix("torch."), "float32"]))

    def seconds(self, seconds: float) -> float:
        return 0.3 if self.quick else seconds

    def apart(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """So that neither side runs with the other's caches or allocator settings."""
        return in_own_process(function, *arguments, cuda=self.device.type == "cuda")

    def scans(
        self,
        shape: Sequence[int],
        count: int,
        *,
        spacing: Sequence[float] = CT_SPACING,
        classes: int = 1,
        modalities: int = 1,
    ) -> Path:
        shape = [min(size, 48) for size in shape] if self.quick else shape
        folder = self.folder / "_".join(map(str, ("scans", *shape, count, *spacing, classes, modalities)))
        if not folder.exists():
            write_dataset(folder, count, shape=shape, spacing=spacing, classes=classes, modalities=modalities)
        return folder

    def bundle(
        self,
        method: str,
        *,
        sizes: str,
        spacing: Sequence[float] | None,
        classes: int = 1,
        modalities: int = 1,
        **recipe: Any,
    ) -> Path:
        """An untrained CT bundle with the network sizes of the catalog data set `sizes`."""
        model = {key: value for key, value in datasets()[sizes]["model"].items() if key.startswith("size_")}
        model["preprocessing"] = {
            "modalities": ["CT"] * modalities,
            "spacing": spacing,
            "windows": dict.fromkeys(range(modalities), WINDOW),
        }
        model["classes"] = {"labels": {value: f"organ {value}" for value in range(1, classes + 1)}}
        # What stock does: always at full strength, with no flip and no elastic warp.
        recipe["augmentation"] = {"ramp_passes": 0, "fade": 0, "flip": False, "elastic_pixels": 0}
        about = {"title": "Benchmark", "recipe": "tuned", "model": model, "recipes": {"tuned": recipe}}
        folder = self.folder / f"{method}_{len(list(self.folder.iterdir()))}"
        write_bundle(replace(blueprint("benchmark", about, method), defaults={"fold": "all"}), folder)
        return folder

    def train(self, bundle: Path, data: Path, seconds: float, **settings: Any) -> Path:
        settings |= {"dataset_dir": data, "max_minutes": self.seconds(seconds) / 60, "device": str(self.device)}
        self.apart(run_quietly, bundle, "train", settings)
        return bundle


def run_quietly(bundle: Path, config: str, settings: dict[str, Any]) -> None:
    with quiet():
        run_config(bundle, config, **settings, **({"train#handlers": []} if config == "train" else {}))


# A process's peak starts from its parent's size, so a small process in between starts and measures the command.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_python(*arguments: object) -> tuple[float, float]:
    """A command as users run it: its seconds, and its peak memory in MB."""
    result = subprocess.run([sys.executable, "-c", MEASURE, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{arguments} failed:\n{result.stderr[-3000:]}")
    seconds, peak = map(float, result.stdout.split())
    return seconds, peak * (1e-6 if sys.platform == "darwin" else 1024e-6)
