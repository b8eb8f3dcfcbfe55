"""2D, 2.5D and 3D segmentation of CT and MRI.

Packing copies this package, without `tools`, into a zip under another name. So it imports itself only relatively.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if sys.platform == "darwin" and "torch" not in sys.modules:  # PyTorch reads this once, as it is imported.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

# Importing torch takes seconds, which `interslice --help` must not pay. So each name is imported when first used.
_MODULES = {
    # The commands.
    "bundle.loading": "predict load Model",
    "tools.planning.inspection": "inspect Inspection",
    "tools.running.calls": "train evaluate Training",
    "tools.scoring.score": "score",
    "tools.study.command": "study StudyResult",
    "tools.shipping.pack": "pack",
    "inference.predictor": "Prediction",
    "metrics.tables": "Scores",
    "core.errors": "InputError",
    # What configs name.
    "bundle.host": "bundle_folder check_config",
    "bundle.wiring": "model_spec spec_to_train trained_spec read_dataset list_scans divide_cases choose_recipe",
    "bundle.parts": "Preprocessd Restored LabelInferer",
    "bundle.engines": "PredictionEngine EvaluationEngine",
    "bundle.training_engine": "TrainingEngine",
    "training.optimizers": "build_optimizer",
    "training.stage": "SlabInferer",
    "training.monitors": "ProgressBar TensorBoard",
    # For adding a method, a metric, a layout or a format.
    "networks.registry": "register_method build_network",
    "networks.contract": "Network Step",
    "networks.methods.slicewise": "EachSlice",
    "metrics.registry": "register_metric",
    "data.layouts": "register_layout",
    "data.manifest": "Manifest",
    "data.case": "Case",
    "io.formats": "register_format",
    "io.structures": "Segmentation",
    "geometry.grid": "Grid Volume",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_MODULE_OF)

if TYPE_CHECKING:
    from .bundle.loading import load as load
    from .bundle.loading import predict as predict


def __getattr__(name: str) -> Any:
    if name in ("runner", "wiring"):  # Every config of 0.1.0 starts by looking up one of these.
        importlib.import_module(".bundle.host", __name__).refuse_old_config()
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
