"""The training of one network. Most methods have one stage; `multiview` has three, and `vfn` four."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from monai.inferers import Inferer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..core.errors import InputError
from ..core.files import hash_values
from ..networks.contract import Network
from .cache import CachedCases
from .loss import segmentation_loss
from .optimizers import SharedOptimizer
from .progress import Progress
from .sampler import Sampler
from .swaps import Schedulers, Swaps, stock_loss, transformed

STEPS_FOR_A_NORM_BATCH, FEWEST_NORM_BATCHES, MOST_NORM_BATCHES = 20, 8, 200


class SlabInferer(Inferer):
    """The training pass: the inner slices of padded slabs, as each output that the loss covers and its weight.

    Args:
        inputs: when called, slabs with the network's `context` of real neighbours on each side.
        network: when called, one stage's.

    Example:
        >>> network = interslice.build_network(interslice.model_spec(method="multislice", classes={"labels": {1: "a"}}))
        >>> [(weight, logits)] = interslice.SlabInferer()(torch.zeros(2, 1, 16, 16, 3), network)
        >>> logits.shape
        torch.Size([2, 2, 16, 16, 1])
    """

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> list[tuple[float, Tensor]]:
        return network.supervised(inputs)


class Objective(nn.Module):
    """A network with its loss, as the one module that `DistributedDataParallel` needs.

    Args:
        loss: a stock one, or the weight of the cross-entropy in ours.
    """

    def __init__(self, network: Network, inferer: Inferer, dtype: torch.dtype, loss: float | Callable) -> None:
        super().__init__()
        self.network, self.inferer, self.dtype, self.loss = network, inferer, dtype, loss

    def outputs(self, image: Tensor) -> Any:
        with torch.autocast(image.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.inferer(image, self.network)

    def forward(self, image: Tensor, label: Tensor, unknown: Tensor | None) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(image)
        if isinstance(outputs, Tensor):  # A stock inferer gives the neighbouring slices' logits too.
            axis = 2 + self.network.slice_axis
            outputs = [(1.0, outputs.narrow(axis, self.network.context, label.size(axis)))]
        losses = [weight * self._loss(logits, label, unknown) for weight, logits in outputs]
        _, main_logits = outputs[0]
        return torch.stack(losses).sum(), main_logits.detach()

    def _loss(self, logits: Tensor, label: Tensor, unknown: Tensor | None) -> Tensor:
        if callable(self.loss):
            return stock_loss(self.loss, logits, label, unknown)
        order = self.network.to_slab  # The order in which both lie in memory.
        return segmentation_loss(logits.permute(order), label.permute(order), unknown, self.loss)


class Tools(NamedTuple):
    """What all the stages of a run share."""

    inferer: Inferer
    dtype: torch.dtype
    optimizer: SharedOptimizer
    schedulers: Schedulers
    swaps: Swaps


class Stage:
    def __init__(self, name: str, sampler: Sampler, validation: CachedCases, progress: Progress, tools: Tools) -> None:
        self.name, self.sampler, self.validation, self.progress = name, sampler, validation, progress
        self.network, self.recipe, self.tools, team = sampler.network, sampler.recipe, tools, sampler.team
        self.optimizer = tools.optimizer.for_stage(self.network)
        tools.schedulers.load()
        self.sets_rates = not tools.schedulers.all
        self._rates = list(tools.optimizer.rates)
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=tools.dtype == torch.float16)
        self.objective = Objective(
            self.network, tools.inferer, tools.dtype, tools.swaps.loss or self.recipe.cross_entropy
        )
        self.objective.to(team.device).train()
        self.shared_objective = DistributedDataParallel(self.objective) if team.size > 1 else self.objective
        self.epoch_loss = torch.zeros(2, device=team.device)  # Its sum and count. Reading it makes a GPU wait.
        self.best_weights: dict[str, Tensor] = {}

    @property
    def _seed(self) -> list[int]:
        return [*self.sampler.seed, self.sampler.team.rank, self.progress.step]

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """A foreign network's dropout must follow the step too."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(hash_values(self._seed)[:15], 16))
            yield

    def batch(self, ahead: int = 0) -> dict[str, Any]:
        batch = self.sampler.batch(self.progress.step + ahead, self.progress.fraction)
        transform = self.tools.swaps.transform
        return transformed(batch, transform, self.network, self._seed) if transform else batch

    def _follow_schedule(self) -> None:
        """Until a handler sets a rate of its own."""
        groups = self.optimizer.param_groups
        self.sets_rates &= [group["lr"] for group in groups] == self._rates
        if self.sets_rates:
            self._rates = [self.progress.learning_rate(self.recipe, peak) for peak in self.tools.optimizer.rates]
            for group, rate in zip(groups, self._rates, strict=True):
                group["lr"] = rate

    def step(self, batch: dict[str, Any]) -> dict[str, Any]:
        self._follow_schedule()
        with self._seeded():
            loss, logits = self.learn(batch["image"], batch["label"], batch["unknown"])
        self.progress.step += 1
        return {**batch, "pred": logits, "loss": loss}

    def learn(self, image: Tensor, label: Tensor, unknown: Tensor | None) -> tuple[Tensor, Tensor]:
        """The device's share of a step: the same operations every time, and none that the host waits for.

        So a CUDA graph can hold it, given a learning rate that is a tensor. Only float16's scaler does wait.
        """
        self.optimizer.zero_grad()
        loss, logits = self.shared_objective(image, label, unknown)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        total, count = self.epoch_loss
        total += loss.detach()
        count += 1
        return loss.detach(), logits

    @torch.no_grad()
    def measure_norms(self) -> None:
        """Take the batch norms' statistics anew, with the final weights.

        The running means lag about ten steps behind. After a short run they describe another network, which then
        predicts nothing.
        """
        norms = [module for module in self.network.modules() if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d)]
        momenta, steps = [norm.momentum for norm in norms], self.progress.step
        count = min(max(steps // STEPS_FOR_A_NORM_BATCH, FEWEST_NORM_BATCHES), MOST_NORM_BATCHES) if norms else 0
        with self._seeded():
            for done in range(count):
                for norm in norms:
                    norm.momentum = 1 / (done + 1)
                self.objective.outputs(self.batch(ahead=done)["image"])
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum

    def check_finite(self) -> None:
        tensors = (self.sampler.team.total(self.epoch_loss), *self.network.parameters())
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise InputError(
                f"the loss turned NaN by step {self.progress.step}, so training stopped and saved nothing from there. "
                "Lower learning_rate, or set precision to float32"
            )

    def state(self) -> dict[str, Any]:
        return {
            "progress": asdict(self.progress),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "epoch_loss": self.epoch_loss,
            "best_weights": self.best_weights,
            "schedulers": self.tools.schedulers.state(),
            "sets_rates": self.sets_rates,
        }

    def load(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**state["progress"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.epoch_loss.copy_(state["epoch_loss"])
        self.best_weights = state["best_weights"]
        self.tools.schedulers.load(state.get("schedulers"))
        self.sets_rates = state.get("sets_rates", True)
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
