"""The commands and their options. Nothing heavy is imported here, so that `--help` is instant."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from interslice import __version__

from ..study import LISTS

Add = Callable[..., Any]
DATASET_HELP = "a folder in any accepted layout, or a CSV list"
BUNDLE_HELP = "a trained bundle's folder or zip, or a shipped bundle's name"


def _mapping(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError("""give JSON, such as '{"init_filters": 16}'""") from None


def _structures(add: Add) -> None:
    add(
        "--structures",
        help="the classes by name, with aliases and values if need be: 'Parotid_L|lt parotid,Mandible=5'",
    )
    add("--aliases", type=Path, help="a CSV, JSON or YAML file of further names for structures")


def _planning(add: Add) -> None:
    _structures(add)
    add("--memory_gb", type=float, help="to plan for (default: this machine's)")
    add("--slices", type=int)
    add("--view")
    add("--backbone", help="lean (the default), unet, segnet, or a class such as monai.networks.nets.SegResNet")
    add("--backbone_args", type=_mapping, help="that class's arguments, as JSON")
    add("--fusion")


def _hardware(add: Add) -> None:
    add("--device", help="cpu, cuda, cuda:N or mps")
    add("--precision", help="auto, float32, bfloat16 or float16")


def _segmenting(add: Add) -> None:
    _switch(add, "mirror", "average with the left-right mirror image")
    _switch(add, "any_scan", "take even scans whose modality or intensities cannot be the model's")
    _hardware(add)


def _switch(add: Add, name: str, meaning: str) -> None:
    add(f"--{name}", action=argparse.BooleanOptionalAction, help=meaning)


def _training(add: Add) -> None:
    add("--max_minutes", type=float, help="of training, for each network")
    add("--epochs", type=int, help="instead of max_minutes")
    add("--epoch_steps", type=int)
    add("--folds", type=int, help="how many folds the patients are split into (default: the data set's, or 5)")
    add("--patient_pattern", help="a regular expression whose first group in a case's id is its patient")
    _hardware(add)


def _study(add: Add) -> None:
    add("dataset", nargs="?", help=f"{DATASET_HELP}, or a study's YAML file")
    add("--grid", help="a study's YAML file, or a shipped one's name: vu_brats19, zhang_table1, ...")
    add("--output_dir", type=Path)
    for name in LISTS:
        add(f"--{name}", *(["--fold"] if name == "run_folds" else []), help="a list, with commas")
    add("--backbone_args", type=_mapping, help="as JSON, the arguments of each backbone by its name")
    add("--subsets", type=int, help="how many disjoint training sets of each size in train_patients (default: 1)")
    _training(add)
    _structures(add)
    add("--catalog", help="take this catalog data set's networks and preprocessing, instead of planning them")
    add("--recipe")
    add("--executor", choices=("local", "slurm"))
    add("--slurm", action="append", metavar="KEY=VALUE", help="an option of submitit's, such as partition=gpu")
    add("--dry_run", action="store_true", help="list the runs and estimate the time")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="interslice",
        description="2D, 2.5D and 3D segmentation of CT and MRI. Research software, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"interslice {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, summary: str) -> Add:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False).add_argument

    add = command("demo", "Train, segment, score and draw, on generated scans.")
    add("--output_dir", type=Path, default=Path("demo"))
    add("--seconds", type=float, default=10, help="of training (default: %(default)s)")

    command("list", "Show the methods, data sets and bundles.")

    add = command("download", "Fetch a data set of the Medical Segmentation Decathlon.")
    add("name", help="such as Task04_Hippocampus, or hippocampus")
    add("--output_dir", type=Path, default=Path())

    add = command("inspect", "Check a data set and describe it.")
    add("dataset", type=Path, help=DATASET_HELP)
    add("--output_dir", type=Path, help="for cases.csv, which you can correct and give as the data set")
    _structures(add)

    add = command("train", "Plan a bundle for a data set, train it and evaluate it.")
    add("dataset", type=Path, help=DATASET_HELP)
    add("--output_dir", type=Path, required=True, help="becomes the bundle")
    add("--method", help="see `interslice list` (default: the plan chooses multislice or 3d)")
    add("--fold", help="which to hold out, or all to train on every case (default: the data set's test cases, or 0)")
    add("--init_from", help=f"to fine-tune: {BUNDLE_HELP}")
    add("--seed", type=int)
    _training(add)
    _planning(add)

    add = command("new", "Configure a bundle for a data set, without training it.")
    add("dataset", help=f"{DATASET_HELP}, or a catalog name")
    add("--method", required=True, help="see `interslice list`")
    add("--output_dir", type=Path, required=True)
    add("--max_minutes", type=float, help="of training, to plan for (default: 5)")
    add("--device", help="to plan for: cpu, or cuda even where there is none (default: this machine's)")
    _planning(add)

    add = command("evaluate", "Score a bundle on the cases that it has not seen.")
    add("bundle", help="a trained bundle's folder, or a shipped bundle's name")
    add("dataset", type=Path, help=DATASET_HELP)
    add("--output_dir", type=Path, help="for metrics.csv and summary.json (default: eval in the bundle)")
    add("--fold", help="score only this fold, or test for the data set's own test cases")
    add("--patient_pattern")
    _switch(add, "match_names", "whether a training patient's name in another data set means that patient")
    add("--aliases", type=Path)
    add("--tolerance_mm", type=float, help="of the surface Dice (default: 1)")
    _segmenting(add)

    add = command("predict", "Segment a file, a DICOM series or a folder.")
    add("bundle", help=BUNDLE_HELP)
    add("scans", help="a file, a DICOM series, a folder or a data set")
    add("--output_dir", default="predictions")
    add("--formats", "--format", help="any of nifti (the default), nrrd, seg and rtstruct, with commas")
    _switch(add, "probabilities", "also write each class's probability")
    _switch(add, "volumes", "also write volumes.csv, in ml")
    _switch(add, "overlay", "also write a picture")
    _segmenting(add)
    add("--trust", action="store_true", help="let the bundle run code that is neither ours nor MONAI's")

    add = command("score", "Score any tool's masks.")
    add("predictions", type=Path, help="a mask, or a folder of them")
    add("references", type=Path, help="a mask, a folder of them, or a data set")
    add("--output_dir", type=Path, help="for metrics.csv and summary.json")
    _structures(add)
    add("--tolerance_mm", type=float, default=1.0, help="of the surface Dice (default: %(default)s)")

    _study(command("study", "Compare methods on a data set, and report which is best at what cost."))

    add = command("regress", "Relate the gain over 2D to the data's structure, across several studies.")
    add("studies", type=Path, nargs="+", help="finished studies' folders")
    add("--output_dir", type=Path, required=True)

    add = command("ensemble", "Join trained bundles into one that averages them.")
    add("bundles", nargs="+")
    add("--output_dir", type=Path, required=True)

    add = command("pack", "Write a trained bundle as a self-contained zip.")
    add("bundle")
    add("--output_dir", type=Path, default=Path())

    add = command("export", "Export a trained network to TorchScript and ONNX.")
    add("bundle", type=Path)
    add("--formats", "--format", default="torchscript,onnx")

    add = command("upgrade", "Render an older bundle's configs anew, keeping its weights and your settings.")
    add("bundle", type=Path)

    add = command("benchmark", "Measure speed and memory beside stock MONAI.")
    add(
        "--parts",
        help="training, inference, scoring, streaming, accuracy (the default); interfaces, methods, whole_body, race; "
        "or all",
    )
    add(
        "--dataset_dir",
        type=Path,
        help="Task04_Hippocampus for accuracy, or any for race (default: that one under $INTERSLICE_DATA)",
    )
    add("--max_minutes", type=float, help="for each side of the race (default: 10)")
    add("--output_dir", type=Path, help="for benchmark.json")
    add("--device")
    add("--quick", action="store_true", help="tiny inputs, to check that the benchmark runs")
    return parser
