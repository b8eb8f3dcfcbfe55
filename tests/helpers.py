"""Small bundles, scans and DICOM series for the tests. Files are written with other libraries than ours read them."""

import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from ignite.engine import Events
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from interslice.bundle.ids import item_at, set_item
from interslice.bundle.running import open_config, run_config
from interslice.io.dicom.rtstruct import write_rtstruct
from interslice.io.dicom.stacks import stacked
from interslice.io.labels import read_labels
from interslice.io.matching import draw_structures
from interslice.io.scans import series_at
from interslice.io.structures import Segmentation
from interslice.model.spec import ModelSpec
from interslice.networks.backbones.lean import CellLogits
from interslice.networks.registry import METHODS, build_network
from interslice.tools.catalog import blueprint
from interslice.tools.catalog.render import write_bundle

REPOSITORY = Path(__file__).parents[1]
TINY = {"size_2d": {"width": 8, "levels": 3}, "size_3d": {"width": 4, "levels": 3, "up": "transposed"}}
TINY |= {"lean_2d": {"widths": [8, 8, 16], "cell": [2, 2, 1]}, "lean_3d": {"widths": [8, 8, 16], "cell": [1, 2, 2]}}
WINDOW = {"low": -1000, "high": 1000, "centre": 100, "scale": 250}
PATIENT_NAME, PATIENT_ID = "Quixotic Zebedee", "MRN-90817263"

# Every method with each choice that changes its layers. A new method is covered by its entry in METHODS.
VARIANTS = [
    {"method": method, "backbone": backbone, "fusion": fusion}
    for method, allowed in METHODS.items()
    for backbone in allowed.backbone
    for fusion in allowed.fusion
] + [{"method": method, "slices": 7} for method in ("multislice", "transition")]


def variant_id(variant):
    return "-".join(str(value) for value in variant.values() if value not in (None, "unet"))


def tiny_model(method="multislice", modalities=1, classes=2, **changes):
    preprocessing = {"modalities": ["MRI"] * modalities} | changes.pop("preprocessing", {})
    labels = (
        {"labels": {value: f"organ {value}" for value in range(1, classes + 1)}}
        if isinstance(classes, int)
        else classes
    )
    return ModelSpec(method=method, preprocessing=preprocessing, classes=labels, **(TINY | changes))


def lively_network(model, seed=0):
    """Random weights with batch statistics that fit them, so that the output really depends on the input."""
    network = build_network(model, seed)
    for module in network.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
        elif getattr(module, "out_channels", None) == model.out_channels:
            module.bias.data.zero_()  # A head starts out predicting only background.
        elif isinstance(module, CellLogits):
            module.linear.reset_parameters()
    with torch.no_grad():
        network(torch.randn(2, model.in_channels, 32, 32, 32, generator=torch.Generator().manual_seed(seed)))
    return network.eval()


def make_bundle(folder, method="multislice", *, spacing=(1.8, 1.8, 3.0), classes=2, recipe=None, **choices):
    model = tiny_model(
        "2d", classes=classes, preprocessing={"modalities": ["CT"], "spacing": spacing, "windows": {0: WINDOW}}
    )
    sizes = {"patch": [24, 24, 8], "slice_patch": [32, 32, 16], **(recipe or {})}
    values = model.model_dump(exclude={"slices", "fusion"})
    about = {"title": "Test", "recipe": "tuned", "model": values, "recipes": {"tuned": sizes}}
    write_bundle(blueprint("test", about, method, **choices), folder)
    return folder


def train(bundle, data, **settings):
    return run_config(
        bundle, "train", **({"dataset_dir": data, "epochs": 1, "epoch_steps": 2, "device": "cpu"} | settings)
    ).trainer


def evaluate(bundle, data, **settings):
    run_config(bundle, "evaluate", dataset_dir=data, **settings)
    return read_rows(bundle / "eval" / "metrics.csv")


def bundle_command(bundle, config, *arguments, python=sys.executable):
    return [
        str(part)
        for part in (
            python,
            "-m",
            "monai.bundle",
            "run",
            "--config_file",
            bundle / "configs" / f"{config}.json",
            *arguments,
        )
    ]


def run(command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, check=False, **options)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def weights_of(bundle):
    return torch.load(bundle / "models" / "model.pt", weights_only=True)


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def save(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.diag([1.5, 1.5, 4.0, 1]) if affine is None else affine), path)
    return path


def load(path):
    return np.asanyarray(nib.load(path).dataobj)


def dice(first, second):
    """The lowest over the classes that either holds."""
    values = np.union1d(first, second)[1:]
    return min(2 * np.sum((first == v) & (second == v)) / (np.sum(first == v) + np.sum(second == v)) for v in values)


def write_series(folder, voxels, affine, *, number=1, patient=PATIENT_ID, prefix="slice", seed=0):
    """CT slices of `voxels` (columns, rows, slices) at a RAS `affine`, with file names in no useful order."""
    folder.mkdir(parents=True, exist_ok=True)
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    shared = {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "PatientName": PATIENT_NAME,
        "PatientID": patient,
        "SeriesNumber": number,
        **{keyword: generate_uid() for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        "ImageOrientationPatient": [f"{value:.8f}" for value in (lps[:3, :2] / spacing[:2]).T.ravel()],
        "PixelSpacing": [f"{spacing[1]:.6f}", f"{spacing[0]:.6f}"],
        "SliceThickness": f"{spacing[2]:.6f}",
        "RescaleSlope": 1,
        "RescaleIntercept": -2000,
    }
    paths = []
    for index, name in enumerate(np.random.default_rng(seed).permutation(voxels.shape[2])):
        dataset = pydicom.Dataset()
        dataset.update(shared | {"SOPInstanceUID": generate_uid(), "InstanceNumber": int(name)})
        dataset.ImagePositionPatient = [f"{value:.6f}" for value in (lps @ [0, 0, index, 1])[:3]]
        dataset.set_pixel_data((voxels[:, :, index].T + 2000).astype(np.uint16), "MONOCHROME2", 16)
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        paths.append(folder / f"{prefix}{name}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def oblique(spacing=(1.2, 1.7, 4.0), degrees=(12, -8, 20)):
    affine = np.eye(4)
    affine[:3, :3] = nib.eulerangles.euler2mat(*np.radians(degrees)) * spacing
    affine[:3, 3] = -20.5, 31.25, 7
    return affine


def structures_in(paths, grid, classes, names=()):
    return draw_structures(read_labels(paths, names), grid, classes)


def class_indices(paths, grid, classes, names=()):
    return structures_in(paths, grid, classes, names).flatten(classes)[0]


def drawn(structure, grid):
    return structure.draw(grid).within(tuple(slice(0, size) for size in grid.shape))


def write_contours(path, label, series, names, write=write_rtstruct):
    """Class indices as somebody's RTSTRUCT or SEG: it carries no provenance."""
    series = series_at(series) if isinstance(series, Path) else series
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, Segmentation(label, stacked(series)[1], dict(enumerate(names, 1)), series))
    return path


def edit_config(bundle, name, changes):
    """As a user would in an editor. A value for an id that holds a list of transforms or handlers is added to it."""
    path = bundle / "configs" / f"{name}.json"
    config = json.loads(path.read_text("utf-8"))
    for key, value in changes.items():
        is_added = key.endswith(("transforms", "handlers")) and not isinstance(value, list)
        set_item(config, key, [*item_at(config, key), value] if is_added else value)
    path.write_text(json.dumps(config), "utf-8")
    return bundle


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def train_until(bundle, data, steps, **settings):
    """Sends this process SIGTERM after so many steps."""
    trainer = open_config(bundle, "train", dataset_dir=data, device="cpu", **settings).trainer
    counted = []

    @trainer.on(Events.ITERATION_STARTED)
    def count():
        counted.append(1)
        if len(counted) == steps:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        trainer.run()
    assert not (bundle / "models" / "model.pt").exists()
