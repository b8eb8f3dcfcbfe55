"""A model as plain data. Every interface builds its network, preprocessing and postprocessing from this."""

from typing import Self

from ..geometry.grid import Volume
from ..networks.settings import NetworkSpec
from .identity import identity
from .training_scans import TrainingScans, check_scan


class ModelSpec(NetworkSpec):
    """Stored beside the weights."""

    keep_largest: tuple[int, ...] = ()  # Labels whose stray components are removed; 0 is all classes together.
    drop_specks: tuple[int, ...] = ()  # Labels that lose the components far smaller than their largest.
    mirror_trained: bool = False  # Training saw mirror images, so inference may use them.
    members: tuple["ModelSpec", ...] = ()
    scans: TrainingScans | None = None  # None where training kept no such record.

    def differs_from(self, other: Self) -> bool:
        return identity(self) != identity(other)

    @property
    def grid_channel(self) -> int:
        """The modality onto whose grid the others are resampled."""
        return self.scans.grid_channel if self.scans else 0

    def check(self, scan: Volume) -> None:
        """Refuse a scan whose modality or intensities cannot be this model's."""
        check_scan(scan, self.preprocessing, self.scans)
