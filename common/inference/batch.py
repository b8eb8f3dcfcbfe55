"""Many cases through a pipeline: reading, segmenting and finishing overlap, and a bad case ends nothing."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from ..core.errors import log, shortened, user_error_in
from ..core.hardware import announce, pick_dtype
from ..data.case import Case, voxel_fingerprint
from ..geometry.grid import Volume
from .pipeline import Pipeline


@dataclass
class Segmented:
    case: Case
    scan: Volume  # Without its voxels.
    fingerprint: str
    frames: list[np.ndarray]  # One mask, or one for each time point.
    probabilities: Tensor | None = None


class Batch:
    """Subclasses say which cases to do, in `select`, and what becomes of each mask, in `finish`.

    Reading and finishing run in threads, not worker processes, so there is no worker to die and leave the run hanging.
    """

    wants_probabilities = False
    takes_frames = False

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.failed: dict[Case, str] = {}

    def select(self, cases: list[Case]) -> list[Case]:
        raise NotImplementedError

    def check_frames(self) -> None:
        """Called before a time series is segmented."""

    def finish(self, result: Segmented) -> None:
        raise NotImplementedError

    def report(self) -> None:
        raise NotImplementedError

    def run(self, cases: list[Case]) -> None:
        for _ in self.steps(self.select(cases)):
            pass
        self.report()

    def steps(self, cases: list[Case]) -> Iterator[Segmented | None]:
        """One for each case, None if it failed. The last is finished once the iterator ends."""
        if cases:
            device = next(self.pipeline.network.parameters()).device
            announce("Segmenting", device, pick_dtype(self.pipeline.labeller.precision, device))
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as finisher:
            reading = [reader.submit(self._read, case) for case in cases[:1]]
            finishing: Future | None = None
            for position in range(1, len(cases) + 1):
                read = reading.pop().result()  # Wait first, so that at most two scans are in memory.
                reading += [reader.submit(self._read, following) for following in cases[position : position + 1]]
                result = read and self._segment(*read)
                del read
                if finishing:
                    finishing.result()
                finishing = finisher.submit(self._finish, result) if result else None
                yield result
            if finishing:
                finishing.result()

    def _read(self, case: Case) -> tuple[Segmented, list[Any]] | None:
        with self.attempt(case):
            scan = self.pipeline.read(case, frames=self.takes_frames)
            frames = [scan]
            if len(scan.channels) != self.pipeline.spec.in_channels:
                self.check_frames()
                frames = [replace(scan, channels=[voxels], modalities=()) for voxels in scan.channels]
            prepared = list(map(self.pipeline.prepare, frames))
            return Segmented(case, replace(scan, channels=[]), voxel_fingerprint(scan), []), prepared
        return None

    def _segment(self, result: Segmented, prepared: list[Any]) -> Segmented | None:
        with self.attempt(result.case):
            for frame in prepared:
                values, result.probabilities = self.pipeline.segment(
                    frame, result.scan.grid, probabilities=self.wants_probabilities
                )
                result.frames.append(values)
            return result
        return None

    def _finish(self, result: Segmented) -> None:
        with self.attempt(result.case):
            self.finish(result)

    @contextmanager
    def attempt(self, case: Case) -> Iterator[None]:
        """Records what goes wrong with one case. Only a fault of the disk, which the next would meet too, passes."""
        try:
            yield
        except OSError:
            raise
        except Exception as error:
            cause = user_error_in(error) or f"{type(error).__name__}: {shortened(str(error), 300)}"
            self.failed[case] = shortened(f"case {case.id}: {cause}")
            log.error(self.failed[case])
            log.debug("It was raised here", exc_info=error)
