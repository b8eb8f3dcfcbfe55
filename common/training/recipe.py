"""How a network is trained. A recipe sets optimisation, sampling and augmentation, never the architecture."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ..core.settings import Settings, Shape
from ..transforms.augment import Augmentation

SEGNET_CELL = 16  # Four poolings.


class Recipe(Settings):
    name: str
    epochs: PositiveInt  # For each network, unless `epochs` or `max_minutes` is given.
    epoch_steps: tuple[PositiveInt, PositiveInt] | None = None  # Bounds on an epoch, which is one pass over the data.
    loss: Literal["dice_ce", "dice"] = "dice_ce"
    cross_entropy_weight: PositiveFloat = 1  # In `dice_ce`, beside Dice's 1.

    optimizer: Literal["adam", "adamw", "muon"] = "adam"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0  # On kernels only.
    schedule: Literal["linear", "plateau"]
    warmup: float = Field(default=0, ge=0, lt=1)  # The share of a linear schedule.
    plateau_factor: float = Field(default=0.5, gt=0, lt=1)
    plateau_patience: PositiveInt = 20
    stop_patience: PositiveInt | None = None  # Stop early, and keep the weights with the best validation loss.
    validation: float = Field(default=0, ge=0, lt=1)  # The share of the training patients that is held out.
    remove_strays: bool = False  # Keep only the largest component of a class, where that helps.

    patch: Shape  # In RAS order, for patch methods. It shrinks to the largest case.
    fusion_net_patch: Shape | None = None  # Where the Volumetric Fusion Net takes another.
    batch_size: PositiveInt = 2
    slice_patch: Shape | None = None  # The view's two axes count. None takes whole slices.
    slice_batch_size: PositiveInt = 16
    run_length: PositiveInt = 1  # Consecutive slices in one sample, for methods whose neighbours share work.
    foreground: float = Field(default=0, ge=0, le=1)  # The share of samples taken near a class drawn at random.
    tissue: float = Field(
        default=0, ge=0, le=1
    )  # The share of the other samples that are taken in the body, not in air.
    sampling: Literal["dense", "dense_sparse"] = "dense"
    crop_to: Shape | None = None  # Training cases only.
    pad_to: Shape | None = None
    augmentation: Augmentation = Augmentation()
    # SegNet has no skips and a wide field of view. On small patches, it learns to lean on their edges.
    segnet_scale: float = Field(default=1, ge=1)

    @property
    def cross_entropy(self) -> float:
        return self.cross_entropy_weight if self.loss == "dice_ce" else 0.0

    def for_backbone(self, backbone: str) -> "Recipe":
        if backbone != "segnet" or self.segnet_scale == 1:
            return self

        def widened(patch: Shape) -> list[int]:
            return [max(side, int(side * self.segnet_scale) // SEGNET_CELL * SEGNET_CELL) for side in patch]

        return self.replace(
            patch=widened(self.patch),
            slice_patch=self.slice_patch and widened(self.slice_patch),
            slice_batch_size=max(min(self.slice_batch_size, 4), round(self.slice_batch_size / self.segnet_scale**2)),
            run_length=1,  # Its batch norms need slices from many cases.
            segnet_scale=1,
        )


class Run(Settings):
    """One training run's budget, starting point and folders."""

    bundle_root: Path
    output_dir: Path
    cache_dir: Path | None = None  # By default, `cache` in the output folder.
    seed: NonNegativeInt = 0
    max_minutes: PositiveFloat | None = None
    precision: str = "auto"
    init_from: Path | None = None  # A bundle or zip to fine-tune.
    keeps_settings: bool = False  # A running host reloads only the weights, so what it predicts with must stay.
    views_from: tuple[Path, ...] = ()  # Trained `2d` bundles that a multi-view method takes as they are.

    @property
    def cache(self) -> Path:
        return self.cache_dir or self.output_dir / "cache"
