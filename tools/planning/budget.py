"""What a plan may spend. It follows from the kind of machine, never from a timing, so a plan can be made again."""

from dataclasses import dataclass

import psutil
import torch

from interslice.core.devices import pick_device
from interslice.core.errors import InputError
from interslice.core.hardware import pick_dtype

USUAL_MINUTES = 5.0
STEPS_A_MINUTE, USUAL_EPOCH_STEPS = 3000, 100  # To size a network for a budget in steps.
# Speeds, where one CPU core with bfloat16 has 1.
WITHOUT_BFLOAT16 = 0.4
CORES_EXPONENT = 0.8
SMALL_GPU_GB, SMALL_GPU_SPEED, GPU_EXPONENT = 8, 25, 0.75  # A guess: a card with more memory is also quicker.
UNSEEN_GPU_GB = 16.0


@dataclass(frozen=True)
class Budget:
    minutes: float
    on_gpu: bool
    speed: float
    memory_gb: float

    @property
    def work(self) -> float:
        """In minutes of one core."""
        return self.minutes * self.speed

    def __str__(self) -> str:
        return f"{self.minutes:.3g} minute(s) on the {'GPU' if self.on_gpu else 'CPU'}, with {self.memory_gb:.3g} GB"


def budget_for(
    max_minutes: float | None = None,
    epochs: int | None = None,
    epoch_steps: int | None = None,
    *,
    device: str | None = None,
    precision: str | None = None,
    memory_gb: float | None = None,
    cores: int | None = None,
) -> Budget:
    """For the device that will train. A GPU need not be in this machine, which may be a cluster's login node."""
    given = {"max_minutes": max_minutes, "epochs": epochs, "epoch_steps": epoch_steps, "memory_gb": memory_gb}
    for name, value in given.items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < float("inf")):
            raise InputError(f"{name}: {value!r} is not a positive number")
    by_steps = epochs and epochs * (epoch_steps or USUAL_EPOCH_STEPS) / STEPS_A_MINUTE
    minutes = min(filter(None, [max_minutes, by_steps]), default=USUAL_MINUTES)
    is_elsewhere = str(device).startswith("cuda") and not torch.cuda.is_available()
    chosen = torch.device("cuda") if is_elsewhere else pick_device(device)
    if chosen.type == "cuda":
        card_gb = None if is_elsewhere else torch.cuda.get_device_properties(chosen).total_memory / 1e9
        speed = SMALL_GPU_SPEED * ((card_gb or memory_gb or UNSEEN_GPU_GB) / SMALL_GPU_GB) ** GPU_EXPONENT
        return Budget(minutes, True, speed, memory_gb or card_gb or UNSEEN_GPU_GB)
    speed = (cores or torch.get_num_threads()) ** CORES_EXPONENT
    if pick_dtype(precision or "auto", chosen) != torch.bfloat16:
        speed *= WITHOUT_BFLOAT16
    return Budget(minutes, False, speed, memory_gb or psutil.virtual_memory().total / 1e9)
