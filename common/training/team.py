"""The processes of one training run: one, or as many as `torchrun` started."""

import os

import torch
import torch.distributed as dist
from torch import Tensor


class Team:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._started = (
            int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ and not dist.is_initialized()
        )
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if self._started:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        # Clocks and signals travel between the hosts. Through the GPUs, they would make every step wait.
        self._hosts = dist.new_group(backend="gloo") if self.size > 1 and device.type == "cuda" else None

    @property
    def is_main_process(self) -> bool:
        """Only this one writes weights, checkpoints and logs."""
        return self.rank == 0

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            values = values.to(self.device, copy=True)
            dist.all_reduce(values)
        return values

    def largest(self, *values: float) -> list[float]:
        """What all processes act on, where each might see another clock or signal."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self._hosts)
        return shared.tolist()

    def share_buffers(self, network: torch.nn.Module) -> None:
        """Gradients keep the parameters equal, but each process has its own batch-norm statistics."""
        for buffer in network.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)

    def wait(self) -> None:
        self.largest(0)

    def close(self) -> None:
        if self._started:
            dist.destroy_process_group()
