"""2D, 2.5D and 3D segmentation of CT and MRI: all that a bundle needs at run time.

Packing copies this package into a zip under another name, so it imports itself by relative imports only.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inference.predict import predict

__version__ = "0.1.0"
__all__ = ["predict"]


def __getattr__(name: str) -> Any:
    # Importing torch and MONAI takes seconds, which `interslice --help` must not pay.
    if name == "predict":
        from .inference.predict import predict

        return predict
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
