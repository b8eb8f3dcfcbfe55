"""Running a trained bundle from Python. A bundle that nobody has edited needs no import of MONAI."""

import sys
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from ..core.devices import pick_device
from ..core.errors import validated
from ..core.plugins import OUTSIDE, adopt_packed_modules
from ..data.case import Case
from ..data.reading import find_scans
from ..inference.labeller import Labeller
from ..inference.outputs import Outputs
from ..inference.pipeline import Pipeline
from ..inference.predictor import Prediction, Predictor
from ..io.images import from_image, like_image
from ..io.scans import join_volumes
from ..model.spec import ModelSpec
from ..model.weights import bundle_files, find_bundle, read_trained
from .edits import Edits, check_honoured
from .trust import check_network

_unpacked: list[tempfile.TemporaryDirectory] = []  # Python may import from these until it exits.


def _with_its_code(bundle: Path) -> Path:
    """The bundle as a folder, with the user's modules that were packed into it on the path."""
    if bundle.is_file():
        _unpacked.append(scratch := tempfile.TemporaryDirectory())
        with bundle_files(bundle) as top:
            top.root.extractall(scratch.name)  # type: ignore[union-attr]
            bundle = Path(scratch.name) / top.name
    for outside in bundle.absolute().glob(f"interslice_*/{OUTSIDE.name}"):
        adopt_packed_modules(outside)
    if str(bundle.absolute()) not in sys.path:
        sys.path.append(str(bundle.absolute()))
    return bundle


def load_pipeline(bundle: Path, edits: Edits, *, trust: bool = False, **given: Any) -> Pipeline:
    """`given` are `device`, `precision`, `mirror` and `any_scan`. None takes the config's."""
    defaults = {"device": None, "precision": "auto", "mirror": False, "any_scan": False}
    settings = {name: edits.setting(name, given.get(name), default) for name, default in defaults.items()}
    edits.check_the_rest()
    check_honoured(edits.config, settings)
    root = _with_its_code(bundle) if trust else bundle
    trained = read_trained(root)
    if not trust:
        check_network(trained.record.model, bundle)
    device = pick_device(settings["device"])
    network = trained.network().to(device)
    if edits.steps:
        from .config_pipeline import ConfigPipeline

        return ConfigPipeline.of_edits(trained, network, edits, settings | {"device": str(device)}, root, trust)
    labeller = Labeller(trained.record.model, settings["precision"], settings["mirror"])
    return Pipeline(trained, network, labeller, any_scan=settings["any_scan"])


class Model:
    """A trained bundle in memory, as `load` gives it.

    Args:
        pipeline: its preprocessing, network and postprocessing.

    Example:
        >>> interslice.load("model").labels
        {1: 'organ 1', 2: 'organ 2'}
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.spec: ModelSpec = pipeline.spec
        self.network: nn.Module = pipeline.network
        self.labels = self.spec.classes.labels

    def segment(self, image: Any) -> Any:
        """The mask of a scan, as an image of the same library on the same grid. No file is written.

        Args:
            image: a nibabel or SimpleITK image, or a list with one for each modality.

        Example:
            >>> scan = nibabel.load("scan.nii.gz")
            >>> interslice.load("model").segment(scan).shape == scan.shape
            True
        """
        images = list(image) if isinstance(image, list | tuple) else [image]
        names = [Path(f"image {number}") for number in range(1, len(images) + 1)]
        main = min(self.spec.grid_channel, len(images) - 1)
        scan = join_volumes(
            names, list(map(from_image, images)), self.spec.preprocessing.modalities, choose_grid=lambda _: main
        )
        values, _ = self._pipeline.segment(self._pipeline.prepare(scan), scan.grid)
        return like_image(values, images[scan.grid_channel if len(images) > 1 else 0])


def load(
    bundle: str | PathLike[str],
    *,
    device: str | None = None,
    precision: str | None = None,
    mirror: bool | None = None,
    any_scan: bool | None = None,
    trust: bool = False,
) -> Model:
    """A trained model, to segment images in memory.

    Args:
        bundle: a trained bundle's folder or zip, or a shipped bundle's name.
        device: as for `predict`, like `precision`, `mirror`, `any_scan` and `trust`.

    Example:
        >>> scan = SimpleITK.ReadImage("scan.nii.gz")
        >>> interslice.load("model").segment(scan).GetSize()
        (36, 30, 9)
    """
    path = find_bundle(bundle)
    settings = {"device": device, "precision": precision, "mirror": mirror, "any_scan": any_scan}
    return Model(load_pipeline(path, Edits.read(path), trust=trust, **settings))


def predict(
    bundle: str | PathLike[str],
    scans: str | PathLike[str] | Sequence[Case],
    output_dir: str | PathLike[str] = "predictions",
    *,
    formats: str | Sequence[str] | None = None,
    probabilities: bool | None = None,
    overlay: bool | None = None,
    volumes: bool | None = None,
    mirror: bool | None = None,
    any_scan: bool | None = None,
    device: str | None = None,
    precision: str | None = None,
    trust: bool = False,
) -> list[Prediction]:
    """Segment scans into a folder, skipping those that are done. What is None follows the bundle's `inference.json`.

    Args:
        bundle: a trained bundle's folder or zip, or a shipped bundle's name.
        scans: a file, a DICOM series, a folder tree or a data set.
        output_dir: files there that are not ours, or that somebody has changed, are never replaced.
        formats: any of `nifti`, `nrrd` (Slicer's `.seg.nrrd`), `seg` and `rtstruct`.
        probabilities: also write each class's probability, as one 4D NIfTI.
        overlay: also write a picture of three slices.
        volumes: also write `volumes.csv`, in millilitres.
        mirror: average with the left-right mirror image, which takes twice as long.
        any_scan: segment even a scan whose modality or intensities cannot be the model's.
        device: `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `auto`, `float32`, `bfloat16` or `float16`.
        trust: let the bundle run code that is neither ours nor MONAI's.

    Raises:
        InputError: naming every case that failed, after all the others are written.

    Example:
        >>> [done] = interslice.predict("model", "scan.nii.gz", "masks", formats=["nifti", "nrrd"])
        >>> [file.name for file in done.files]
        ['scan_pred.nii.gz', 'scan_pred.seg.nrrd']
    """
    path = find_bundle(bundle)
    edits = Edits.read(path)
    settings = {"device": device, "precision": precision, "mirror": mirror, "any_scan": any_scan}
    pipeline = load_pipeline(path, edits, trust=trust, **settings)
    wanted = {"formats": formats, "probabilities": probabilities, "overlay": overlay, "volumes": volumes}
    outputs = {name: edits.setting(name, value, getattr(Outputs(), name)) for name, value in wanted.items()}
    predictor = Predictor(pipeline, Path(output_dir), validated(Outputs, outputs))
    if isinstance(scans, str | PathLike):
        scans = find_scans(Path(scans), pipeline.spec.preprocessing.modalities)
    predictor.run(list(scans))
    return predictor.predictions
