"""The recipes' optimisers: Adam, AdamW, and Muon, which learns more from each step."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .recipe import Recipe

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024.
ITERATIONS = 5
MOMENTUM = 0.9
STEP_RMS = 0.3  # Of the learning rate: about AdamW's, so that the two can share one rate.
FEWEST_CHANNELS = 8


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
    return min(parameter.shape[:2]) >= FEWEST_CHANNELS and math.prod(parameter.shape[2:]) > 1


class Muon(torch.optim.AdamW):
    """Hidden kernels move along their orthogonalised momentum (Jordan et al., 2024), and all else by AdamW.

    PyTorch's own Muon takes no convolution kernels, and computes in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._step_supports_amp_scaling = False  # So a gradient scaler unscales, and skips overflows, for us.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            hidden = [kernel for kernel in group["params"] if kernel.grad is not None and is_hidden_kernel(kernel)]
            for _, same_rows in itertools.groupby(sorted(hidden, key=len), len):
                kernels = list(same_rows)
                for kernel, direction in zip(kernels, orthogonalised(list(map(self._ahead, kernels))), strict=True):
                    size = group["lr"] * STEP_RMS * math.sqrt(max(direction.shape))
                    target = kernel.mul_(1 - group["lr"] * group["weight_decay"]).movedim(1, -1)
                    target.sub_(direction.view(target.shape), alpha=size)
                    kernel.grad = None  # AdamW then passes it over.
        super().step()

    def _ahead(self, kernel: Any) -> Tensor:
        """Nesterov's momentum as a matrix, in the order in which a channels-last kernel lies."""
        state, gradient = self.state[kernel], kernel.grad.movedim(1, -1).flatten(1)
        if not state:
            state.update(momentum=torch.zeros_like(gradient), step=torch.zeros(()))  # AdamW's loader needs a step.
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)


def make_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in network.parameters() if (p.dim() > 1) == kernels], "weight_decay": decay}
        for kernels, decay in ((True, recipe.weight_decay), (False, 0.0))
    ]
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": Muon}[recipe.optimizer]
    return kind(groups, recipe.learning_rate, fused=next(network.parameters()).device.type in ("cpu", "cuda"))
