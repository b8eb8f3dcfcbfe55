"""A DICOM series, as far as it can be described without importing a DICOM library."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Series:
    files: tuple[Path, ...]
    modality: str = ""
    number: str = ""
    uid: str = field(default="", repr=False)
    frame_uid: str = field(default="", repr=False)
    patient_key: str = field(default="", repr=False)  # Groups a patient's scans. Never written anywhere.
    refers_to: tuple[str, ...] = field(default=(), repr=False)  # Of contours: the UIDs of their series and frame.
    fault: str = ""  # Why it cannot be read, raised when someone tries.

    def __str__(self) -> str:
        return str(self.files[0]) if len(self.files) == 1 else f"{self.files[0].parent} (series {self.number})"


Source = Path | Series


def files_of(source: Source) -> tuple[Path, ...]:
    return source.files if isinstance(source, Series) else (source,)
