"""The catalog: one YAML file for each data set. A bundle is a data set crossed with a method."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from interslice.core.errors import validated
from interslice.model.spec import ModelSpec
from interslice.networks.registry import METHODS
from interslice.training.recipes import RECIPES, merged

FOLDER = Path(__file__).parent
PAPERS = {
    "vu": "Vu et al., *Evaluation of Multi-Slice Inputs to Convolutional Neural Networks for Medical Image "
    "Segmentation*",
    "zhang": "Zhang et al., *Bridging 2D and 3D Segmentation Networks for Computation-Efficient Volumetric Medical "
    "Image Segmentation: An Empirical Study of 2.5D Solutions*",
}


@cache
def datasets() -> dict[str, dict[str, Any]]:
    return {path.stem: yaml.safe_load(path.read_bytes()) for path in sorted((FOLDER / "datasets").glob("*.yaml"))}


@dataclass(frozen=True)
class Blueprint:
    """All that a bundle is rendered from. `about` is a data set's entry, or what `interslice new` found."""

    name: str
    model: ModelSpec
    about: dict[str, Any]
    defaults: dict[str, Any] = field(default_factory=dict)  # Top-level settings that differ from the usual ones.
    shipped_for: str = ""  # A shipped bundle's data set. Its README has users train a copy.

    @property
    def recipes(self) -> dict[str, dict[str, Any]]:
        return merged(RECIPES, self.about.get("recipes", {}))


def blueprint(name: str, about: dict[str, Any], method: str, **choices: Any) -> Blueprint:
    given = {key: value for key, value in choices.items() if value is not None}
    if "backbone" in about and method in METHODS:
        given.setdefault("backbone", METHODS[method].backbone_like(about["backbone"]))
    return Blueprint(f"{name}_{method}", validated(ModelSpec, {**about["model"], "method": method, **given}), about)


def shipped() -> list[Blueprint]:
    return [
        replace(blueprint(name, about, method), shipped_for=name)
        for name, about in datasets().items()
        for method in about["methods"]
    ]
