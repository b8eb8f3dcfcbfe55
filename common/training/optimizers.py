"""The recipes' optimisers: Adam, AdamW, and Muon, which learns more from each step."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ..core.devices import pick_device
from ..core.errors import InputError
from .recipe import Recipe

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024.
ITERATIONS = 5
MOMENTUM = 0.9
STEP_RMS = 0.3  # Of the learning rate: about AdamW's, so that the two can share one rate.
FEWEST_CHANNELS = 8
ADAMW: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """The same singular vectors, with singular values near one.

    The iteration runs on the small Gram matrices, all in one batch, so the matrices must have equally many rows.
    """
    linear, cubic, quintic = NEWTON_SCHULZ
    gram = torch.stack([matrix @ matrix.T for matrix in matrices])
    energy = gram.diagonal(0, 1, 2).sum(1).clamp_min(1e-24)[:, None, None]
    gram, total = gram / energy, torch.eye(gram.size(1), device=gram.device) * energy.rsqrt()
    for later in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(0, 1, 2).add_(linear)
        total = factor @ total
        if later:
            gram = factor @ gram @ factor
    return [whitening @ matrix for whitening, matrix in zip(total, matrices, strict=True)]


def is_hidden_kernel(parameter: Tensor) -> bool:
    """Not a first layer, a head or a gate, which train better with AdamW."""
    return math.prod(parameter.shape[2:]) > 1 and min(parameter.shape[:2]) >= FEWEST_CHANNELS


class Muon(torch.optim.Optimizer):
    """Hidden kernels move along their orthogonalised momentum (Jordan et al., 2024), and all else by AdamW.

    PyTorch's own Muon takes no convolution kernels, and computes in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, parameters: Any, lr: float, *, weight_decay: float = 0.01, fused: bool = False) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "fused": fused})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            hidden = [kernel for kernel in group["params"] if kernel.grad is not None and is_hidden_kernel(kernel)]
            if hidden:
                self._muon(sorted(hidden, key=len), group["lr"], group["weight_decay"])
            self._adamw(group)

    def _muon(self, kernels: list[Any], rate: float | Tensor, decay: float) -> None:
        """Each kernel counts as a matrix, in the order in which it lies when channels-last."""
        ahead = [kernel.grad.movedim(1, -1).flatten(1) for kernel in kernels]
        for kernel, gradient in zip(kernels, ahead, strict=True):
            kernel.grad = None  # AdamW then passes it over.
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(gradient)
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, ahead, 1 - MOMENTUM)
        torch._foreach_lerp_(ahead, momenta, MOMENTUM)  # Nesterov's.
        moves = [move for _, same_rows in itertools.groupby(ahead, len) for move in orthogonalised(list(same_rows))]
        torch._foreach_mul_(moves, [STEP_RMS * math.sqrt(max(move.shape)) for move in moves])
        targets = [kernel.movedim(1, -1) for kernel in kernels]
        moves = [move.view(target.shape) for move, target in zip(moves, targets, strict=True)]
        torch._foreach_add_(moves, targets, alpha=decay)
        torch._foreach_mul_(moves, rate)
        torch._foreach_sub_(targets, moves)

    def _adamw(self, group: dict[str, Any]) -> None:
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device=parameter.device if group["fused"] else "cpu")
                state.update(exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
        averages, squares, steps = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
        settings = ADAMW | {name: group[name] for name in ("lr", "weight_decay", "fused")}
        adamw(parameters, [parameter.grad for parameter in parameters], averages, squares, [], steps, **settings)


def build_optimizer(
    network: nn.Module, recipe: Recipe, device: str | torch.device | None = None
) -> torch.optim.Optimizer:
    """The recipe's optimiser, with weight decay on the kernels alone.

    Args:
        network: whose parameters it moves.
        recipe: gives its kind, rate and decay.
        device: where the network will train.

    Example:
        >>> spec = interslice.model_spec(method="2d", classes={"labels": {1: "liver"}})
        >>> type(interslice.build_optimizer(interslice.build_network(spec), interslice.choose_recipe("vu", spec)))
        <class 'torch.optim.adam.Adam'>
    """
    groups = [
        {"params": [p for p in network.parameters() if (p.dim() > 1) == kernels], "weight_decay": decay}
        for kernels, decay in ((True, recipe.weight_decay), (False, 0.0))
    ]
    kind: Any = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": Muon}[recipe.optimizer]
    return kind(groups, recipe.learning_rate, fused=pick_device(device).type in ("cpu", "cuda"))


class SharedOptimizer:
    """The config's one optimiser, which the stages take in turn."""

    def __init__(self, optimizer: torch.optim.Optimizer, network: nn.Module) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(f"optimizer: {optimizer!r} is not a torch.optim.Optimizer, or one of adam, adamw and muon")
        self.optimizer = optimizer
        self._groups = [dict(group) for group in optimizer.param_groups]
        if not {parameter for group in self._groups for parameter in group["params"]} <= set(network.parameters()):
            raise InputError('optimizer: give it the network\'s parameters, as "params": "$@network.parameters()"')
        self.rates = [group["lr"] for group in self._groups]

    def for_stage(self, network: nn.Module) -> torch.optim.Optimizer:
        """As new, and for that network's parameters alone."""
        own = set(network.parameters())
        self.optimizer.state.clear()
        for group, fresh in zip(self.optimizer.param_groups, self._groups, strict=True):
            group.update(fresh, params=[parameter for parameter in fresh["params"] if parameter in own])
        return self.optimizer
