"""What shapes a model: its method, its size, its classes and its preprocessing."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from .errors import validated
from .limits import MAX_CLASSES, MAX_LABEL_VALUE

Shape = tuple[PositiveInt, PositiveInt, PositiveInt]
View = Literal["axial", "coronal", "sagittal"]
SLICE_AXIS: dict[View, int] = {"sagittal": 0, "coronal": 1, "axial": 2}  # In RAS.


class Choices(NamedTuple):
    """The values that a method allows. The first of each is the default."""

    slices: tuple[int, ...] = (1,)
    backbone: tuple[str, ...] = ("unet",)
    fusion: tuple[str | None, ...] = (None,)


ANY_BACKBONE = ("unet", "segnet")
ODD_STACKS = tuple(range(3, 100, 2))
METHODS = {
    "2d": Choices(backbone=ANY_BACKBONE),
    "3d": Choices(backbone=ANY_BACKBONE),
    "multislice": Choices(slices=(*ODD_STACKS, 1), backbone=ANY_BACKBONE),
    "transition": Choices(slices=ODD_STACKS, backbone=ANY_BACKBONE),
    "multiview": Choices(fusion=("weighted", "majority")),
    "vfn": Choices(),
    "convlstm": Choices(slices=(3,)),
    "att_shape": Choices(slices=(3,)),
    "att_border": Choices(slices=(3,)),
    "fusion_encoder": Choices(slices=(3,), fusion=("add", "se")),
    "fusion_output": Choices(slices=(3,), fusion=("add", "se")),
}


class Settings(BaseModel):
    """Validated, immutable values that refuse a misspelled name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def replace(self, **changes: Any) -> Self:
        return validated(type(self), {**self.model_dump(), **changes})

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Window(Settings):
    """Fixed intensity scaling, for CT: `(clip(x, low, high) - centre) / scale`."""

    low: float
    high: float
    centre: float
    scale: PositiveFloat
    padding: float = -1000.0  # What lies outside the scan: air.
    compress: bool = False  # Then take the inverse hyperbolic sine, which keeps soft tissue's contrast beside bone.

    @property
    def outside(self) -> float:
        scaled = (min(max(self.padding, self.low), self.high) - self.centre) / self.scale
        return math.asinh(scaled) if self.compress else scaled


class Preprocessing(Settings):
    """How a scan becomes network input. A modality without a window is z-scored case by case."""

    modalities: tuple[str, ...] = Field(default=("image",), min_length=1)
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None  # None keeps each scan's own.
    tolerance: float = Field(
        default=0, ge=0
    )  # An axis is resampled only if its spacing is off by more than this share.
    windows: dict[int, Window] = Field(default_factory=dict)  # By the modality's position.
    n4: bool = False

    @property
    def padding(self) -> list[float]:
        """For each modality, the normalised value outside the scan."""
        return [self.windows[c].outside if c in self.windows else 0.0 for c in range(len(self.modalities))]


class Classes(Settings):
    """The foreground classes, keyed by their values in the masks. Class index `i` is the `i`-th smallest value."""

    labels: dict[Annotated[int, Field(ge=1, le=MAX_LABEL_VALUE)], str]
    aliases: dict[int, tuple[str, ...]] = Field(default_factory=dict)
    ignored: tuple[int, ...] = ()  # Values in the label files that count as background.
    flip_pairs: tuple[tuple[int, int], ...] = ()
    regions: dict[str, tuple[int, ...]] = Field(default_factory=dict)

    @field_validator("labels")
    @classmethod
    def _sort_labels(cls, labels: dict[int, str]) -> dict[int, str]:
        return dict(sorted(labels.items()))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= len(self.labels) <= MAX_CLASSES:
            raise ValueError(f"there are {len(self.labels)} classes; the limit is 1 to {MAX_CLASSES}")
        names = list(self.labels.values())
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two labels have the same name: {repeated}")
        used = {value for group in (*self.flip_pairs, *self.regions.values(), self.aliases) for value in group}
        if unknown := used - set(self.labels):
            raise ValueError(f"flip_pairs, regions or aliases use {sorted(unknown)}, which are not labels")
        return self

    @property
    def values(self) -> list[int]:
        """The mask value of each class index, background first."""
        return [0, *self.labels]

    @property
    def mirrored(self) -> list[int]:
        """For each class index, the index that it has in a left-right mirror image."""
        swaps = dict(self.flip_pairs) | {right: left for left, right in self.flip_pairs}
        return [self.values.index(swaps.get(value, value)) for value in self.values]


class UNetSize(Settings):
    """One member of the U-Net family. SegNet takes only the width."""

    width: PositiveInt = 16
    levels: int = Field(default=4, ge=3, le=7)
    up: Literal["nearest", "transposed"] = "nearest"


class ModelSettings(Settings):
    """All that is needed to build a network and to feed it. Stored beside the weights."""

    method: str
    slices: int = 1
    view: View = "axial"
    backbone: str = "unet"
    fusion: str | None = None
    size_2d: UNetSize = UNetSize()
    size_3d: UNetSize = UNetSize()
    anisotropic: bool = False  # In 3D, leave a thick axis alone until pooling has made the voxels near isotropic.
    patch: Shape | None = None  # The window of a patch method, as trained.
    preprocessing: Preprocessing = Preprocessing()
    classes: Classes
    keep_largest: tuple[int, ...] = ()  # Labels whose stray components are removed; 0 is all classes together.
    mirror_trained: bool = False  # Training saw mirror images, so inference may use them.
    members: tuple["ModelSettings", ...] = ()  # Of an ensemble.

    @model_validator(mode="before")
    @classmethod
    def _default_choices(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("method") in METHODS:
            allowed = METHODS[values["method"]]._asdict()
            return values | {name: choices[0] for name, choices in allowed.items() if values.get(name) is None}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method == "ensemble" and self.members:
            return self
        if self.method not in METHODS:
            raise ValueError(f"method: {self.method!r} is not one of {', '.join(METHODS)}")
        for name, allowed in METHODS[self.method]._asdict().items():
            if (value := getattr(self, name)) in allowed:
                continue
            if len(allowed) == 1:
                raise ValueError(f"{name}: {value!r} does not apply to the method {self.method}")
            options = (
                f"an odd number from {min(allowed)} to {max(allowed)}" if name == "slices" else " or ".join(allowed)
            )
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

    def for_method(self, method: str, **choices: Any) -> "ModelSettings":
        """The same data and network size under another method, with that method's default choices."""
        return self.replace(method=method, **(dict.fromkeys(Choices._fields) | choices))
