"""The methods, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ..core.registry import Registry
from .contract import AnyNetwork

Builder = TypeVar("Builder", bound=Callable[[Any], AnyNetwork])
CHOICES = ("slices", "backbone", "fusion")
ODD_STACKS = tuple(range(3, 100, 2))
OWN_BACKBONES = ("unet", "lean", "segnet")
WITH_SKIPS = ("unet", "lean")


@dataclass(frozen=True)
class Method:
    """Of the values that each choice allows, the first is the default."""

    build: Callable[[Any], AnyNetwork]
    title: str
    summary: str
    papers: tuple[str, ...]
    slices: tuple[int, ...]
    backbone: tuple[str, ...]
    fusion: tuple[str | None, ...]

    def allows(self, choice: str, value: Any) -> bool:
        is_class = choice == "backbone" and "." in str(value)
        return self.backbone == OWN_BACKBONES if is_class else value in getattr(self, choice)

    def backbone_like(self, wanted: str) -> str:
        """That one if the method can take it, and otherwise the method's default."""
        return wanted if wanted in self.backbone else self.backbone[0]


METHODS = Registry[Method]("method")


def register_method(
    name: str,
    title: str,
    summary: str,
    *,
    slices: Sequence[int] = (1,),
    any_backbone: bool = False,
    backbones: Sequence[str] = ("unet",),
    fusion: Sequence[str | None] = (None,),
    papers: Sequence[str] = (),
) -> Callable[[Builder], Builder]:
    """Add a method, by decorating the function that builds its network from a model's spec.

    Args:
        name: what `method` calls it.
        title: a few words, for model cards.
        summary: one sentence.
        slices: the numbers of slices that it can take, the default first.
        any_backbone: it honours the spec's `backbone`.
        backbones: otherwise, those of ours that it does honour, the default first.
        fusion: the values of `fusion` that it knows, the default first.
        papers: which of `vu` and `zhang` describe it.

    Example:
        >>> @interslice.register_method("one_layer", "One layer", "A single convolution on each slice.")
        ... def one_layer(spec):
        ...     layer = torch.nn.Conv2d(spec.in_channels, spec.out_channels, 3, padding=1)
        ...     return interslice.Network([interslice.EachSlice(layer)], slice_axis=spec.slice_axis)
    """

    def register(build: Builder) -> Builder:
        allowed = OWN_BACKBONES if any_backbone else tuple(backbones)
        METHODS.add(name, Method(build, title, summary, tuple(papers), tuple(slices), allowed, tuple(fusion)))
        return build

    return register


def build_network(spec: Any, seed: int = 0) -> AnyNetwork:
    """An untrained network, from a volume `(B, C, X, Y, Z)` to its logits. The caller's random state stays as it was.

    Args:
        spec: the model's.
        seed: alone decides the weights.

    Example:
        >>> network = interslice.build_network(interslice.model_spec(method="2d", classes={"labels": {1: "liver"}}))
        >>> network(torch.zeros(1, 1, 20, 30, 4)).shape
        torch.Size([1, 2, 20, 30, 4])
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if spec.members:
            from .methods.multiview import WeightedVote

            members = [build_network(member) for member in spec.members]
            return WeightedVote(members, [1.0] * len(members), slice_axis=spec.slice_axis)
        return METHODS[spec.method].build(spec)
