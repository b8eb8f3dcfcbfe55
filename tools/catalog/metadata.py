"""A bundle's `metadata.json`."""

from typing import Any

from interslice import __version__
from interslice.bundle.text import escaped
from interslice.io.modalities import modality_kind
from interslice.model.spec import ModelSpec
from interslice.networks.registry import METHODS

from . import Blueprint

SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
# Versions that the tests have run with. The optional ones are for N4, NRRD, MetaImage and DICOM.
REQUIRED = {
    "pytorch-ignite": "0.5.5",
    "fire": "0.7.1",
    "nibabel": "5.5.0",
    "scipy": "1.17.1",
    "isal": "1.9.1",
    "pydantic": "2.7.0",
    "psutil": "7.2.2",
    "tensorboard": "2.22.0",
    "tqdm": "4.70.2",
}
OPTIONAL = {
    "SimpleITK": "2.6.0",
    "pydicom": "3.0.2",
    "highdicom": "0.28.2",
    "contourpy": "1.3.3",
    "shapely": "2.2.0",
    "python-gdcm": "3.2.6",
    "pylibjpeg": "2.1.0",
    "pylibjpeg-openjpeg": "2.6.0",
}


def metadata(bundle: Blueprint) -> dict[str, Any]:
    model, method = bundle.model, method_entry(bundle.model)
    modalities = model.preprocessing.modalities
    is_ct = "CT" in map(modality_kind, modalities)

    def tensor(form: str, channels: int, names: dict[int, str]) -> dict[str, Any]:
        return {
            "type": "image",
            "format": form,
            "modality": "CT" if is_ct else "MR",
            "num_channels": channels,
            "spatial_shape": ["*", "*", "*"],
            "dtype": "float32",
            "value_range": [],
            "is_patch_data": False,
            "channel_def": {str(key): name for key, name in names.items()},
        }

    n4 = {"SimpleITK": OPTIONAL["SimpleITK"]} if model.preprocessing.n4 else {}
    description = {
        "schema": SCHEMA,
        "version": __version__,
        "changelog": {__version__: f"Rendered by interslice {__version__}"},
        "monai_version": "1.6.2",
        "pytorch_version": "2.13.0",
        "numpy_version": "2.4.6",
        "required_packages_version": REQUIRED | n4,
        "optional_packages_version": {name: version for name, version in OPTIONAL.items() if name not in n4},
        "name": bundle.name,
        "task": bundle.about["title"],
        "description": f"{bundle.about['title']}. {method['summary']}",
        "data_source": " ".join(
            f"{bundle.about[key].rstrip('.')}." for key in ("source", "terms") if bundle.about.get(key)
        ),
        "authors": "The interslice contributors",
        "copyright": "Copyright the interslice contributors",
        "intended_use": "Research only. This is not a medical device.",
        "network_data_format": {
            "inputs": {
                "image": tensor("hounsfield" if is_ct else "magnitude", len(modalities), dict(enumerate(modalities)))
            },
            # Keyed by the values in the mask, because MONAI Label takes its labels from here.
            "outputs": {"pred": tensor("segmentation", model.out_channels, {0: "background", **model.classes.labels})},
        },
    }
    return escaped(description)


def method_entry(model: ModelSpec) -> dict[str, Any]:
    if model.members:
        names = ", ".join(member.method for member in model.members)
        return {
            "title": "Ensemble",
            "papers": [],
            "summary": f"The mean probabilities of {len(model.members)} models: {names}.",
        }
    method = METHODS[model.method]
    return {"title": method.title, "papers": method.papers, "summary": method.summary}
