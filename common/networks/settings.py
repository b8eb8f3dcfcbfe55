"""What shapes a network."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from ..core.settings import Settings, Shape
from ..geometry.views import SLICE_AXIS, View
from ..structures.classes import Classes
from ..transforms.settings import Preprocessing
from .registry import CHOICES, METHODS, OWN_BACKBONES


class UNetSize(Settings):
    """One member of the U-Net family. SegNet takes only the width."""

    width: PositiveInt = 16
    levels: int = Field(default=4, ge=3, le=7)
    up: Literal["nearest", "transposed"] = "nearest"


class LeanSize(Settings):
    widths: tuple[PositiveInt, ...] = Field(default=(32, 48, 64, 64), min_length=3, max_length=7)  # One for each level.
    cell: tuple[Literal[1, 2], Literal[1, 2], Literal[1, 2]] = (2, 2, 2)  # The stem's stride, in RAS order.


class NetworkSpec(Settings):
    """All that is needed to build a network and to feed it."""

    method: str
    slices: int = 1
    view: View = "axial"
    backbone: str = "unet"
    backbone_args: dict[str, JsonValue] = Field(default_factory=dict)  # For a class that is named by its dotted path.
    fusion: str | None = None
    size_2d: UNetSize = UNetSize()
    size_3d: UNetSize = UNetSize()
    lean_2d: LeanSize = LeanSize()
    lean_3d: LeanSize = LeanSize()
    anisotropic: bool = False  # In 3D, leave a thick axis alone until pooling has made the voxels near isotropic.
    patch: Shape | None = None  # The window of a patch method, as trained.
    preprocessing: Preprocessing = Preprocessing()
    classes: Classes
    members: tuple["NetworkSpec", ...] = ()  # Of an ensemble.

    @model_validator(mode="before")
    @classmethod
    def _default_choices(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("method") in METHODS:
            method = METHODS[values["method"]]
            return values | {name: getattr(method, name)[0] for name in CHOICES if values.get(name) is None}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method == "ensemble" and self.members:
            return self
        if self.method not in METHODS:
            raise ValueError(f"method: {self.method!r} is not one of {', '.join(sorted(METHODS))}")
        if self.backbone_args and "." not in self.backbone:
            raise ValueError(f"backbone_args: these are for a class named by its dotted path, not for {self.backbone}")
        for name in CHOICES:
            value, allowed = getattr(self, name), getattr(METHODS[self.method], name)
            if METHODS[self.method].allows(name, value):
                continue
            if len(allowed) == 1:
                raise ValueError(f"{name}: {value!r} does not apply to the method {self.method}")
            options = (
                f"an odd number from {min(allowed)} to {max(allowed)}" if name == "slices" else " or ".join(allowed)
            )
            options += ", or a class by its dotted path" if allowed == OWN_BACKBONES else ""
            raise ValueError(f"{name}: {value!r} is not valid for the method {self.method}; use {options}")
        return self

    @property
    def in_channels(self) -> int:
        return len(self.preprocessing.modalities)

    @property
    def out_channels(self) -> int:
        return len(self.classes.values)

    @property
    def slice_axis(self) -> int:
        return SLICE_AXIS[self.view]

    def for_method(self, method: str, **choices: Any) -> Self:
        """The same data and network size under another method, with that method's default choices."""
        return self.replace(method=method, **(dict.fromkeys(CHOICES) | {"backbone_args": {}} | choices))
