"""What a study crosses, and the runs that follow from it."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import yaml
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from interslice.core.errors import InputError, errors_about, some, validated
from interslice.core.files import read_yaml
from interslice.core.settings import Settings
from interslice.geometry.views import SLICE_AXIS, View
from interslice.networks.backbones.foreign import MONAI_NETS
from interslice.networks.registry import METHODS

from ..planning.budget import USUAL_EPOCH_STEPS
from . import LISTS

GRIDS = Path(__file__).with_name("grids")
MULTI_VIEW = ("multiview", "vfn")
NO_VIEW = ("3d", *MULTI_VIEW)
MAX_RUNS = 10_000


class Usual(NamedTuple):
    """What a variant has unless the study says otherwise. Its name leaves these out."""

    view: View
    backbone: str = "unet"


class Variant(Settings):
    """One row of the comparison."""

    method: str
    slices: int
    backbone: str
    view: View
    fusion: str | None
    loss: str
    sampling: str
    train_patients: int | None

    def name(self, usual: Usual) -> str:
        """The method, and whatever is not usual for it."""
        allowed = METHODS[self.method]
        parts = [
            self.method,
            len(allowed.slices) > 1 and f"d{self.slices}",
            self.backbone != allowed.backbone_like(usual.backbone) and self.backbone.removeprefix(MONAI_NETS),
            self.view != usual.view and self.view,
            self.fusion,
            self.loss != "dice_ce" and f"{self.loss}-loss",
            self.sampling != "dense" and self.sampling,
            self.train_patients and f"n{self.train_patients}",
        ]
        return "_".join(str(part) for part in parts if part)

    def plain_2d(self, view: View) -> "Variant":
        return self.replace(method="2d", slices=1, view=view, fusion=None, sampling="dense")


class Trial(Settings):
    """One run: a variant on one fold with one seed."""

    variant: Variant
    fold: int
    seed: int
    subset: int

    def name(self, usual: Usual) -> str:
        subset = f"_subset{self.subset}" if self.subset else ""
        return f"{self.variant.name(usual)}_fold{self.fold}_seed{self.seed}{subset}"

    @property
    def views(self) -> list["Trial"]:
        """The 2D runs that a multi-view method is built on."""
        needed = SLICE_AXIS if self.variant.method in MULTI_VIEW else ()
        return [self.replace(variant=self.variant.plain_2d(view)) for view in needed]


class Spec(Settings):
    """Each list is crossed with the others, for the methods that it applies to."""

    dataset: Path | None = None
    output_dir: Path | None = None
    methods: tuple[str, ...] = ("2d", "multislice", "transition", "3d")
    slices: tuple[int, ...] = ()
    backbones: tuple[str, ...] = ()
    backbone_args: dict[str, dict[str, Any]] = Field(default_factory=dict)  # By the backbone.
    views: tuple[View, ...] = ()
    fusions: tuple[str, ...] = ()
    losses: tuple[Literal["dice_ce", "dice"], ...] = ("dice_ce",)
    samplings: tuple[Literal["dense", "dense_sparse"], ...] = ("dense",)
    train_patients: tuple[PositiveInt | Literal["all"], ...] = ("all",)
    subsets: PositiveInt = 1  # Disjoint training sets of each size.
    seeds: tuple[NonNegativeInt, ...] = (0,)
    folds: int | None = Field(default=None, ge=2)
    run_folds: tuple[NonNegativeInt, ...] = ()
    max_minutes: PositiveFloat | None = None
    epochs: PositiveInt | None = None
    epoch_steps: PositiveInt | None = None
    recipe: Literal["tuned", "vu", "zhang"] = "tuned"
    catalog: str | None = None
    structures: str | tuple[str, ...] | None = None
    aliases: Path | None = None
    patient_pattern: str | None = None
    device: str | None = None  # Several, with commas, run side by side. By default, every GPU, or else the CPU.
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    executor: Literal["local", "slurm"] = "local"
    slurm: dict[str, Any] = Field(default_factory=dict)

    @field_validator(*LISTS, mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        items = given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
        texts = [item.strip() if isinstance(item, str) else item for item in items]
        return [item.lower() if isinstance(item, str) and "." not in item else item for item in texts]

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        if methods == ("all",):
            return tuple(sorted(METHODS))
        if not methods or set(methods) - set(METHODS):
            raise ValueError(f"choose from {', '.join(sorted(METHODS))}, or all")
        return methods

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, given in (("slices", self.slices), ("backbone", self.backbones), ("fusion", self.fusions)):
            for value in given:
                if not any(METHODS[method].allows(name, value) for method in self.methods):
                    raise ValueError(f"{name}: {value!r} applies to none of the methods {', '.join(self.methods)}")
        if "dense_sparse" in self.samplings and "multislice" not in self.methods:
            raise ValueError("samplings: dense_sparse applies only to the method multislice")
        if unused := self.backbone_args.keys() - set(self.backbones):
            raise ValueError(
                f"backbone_args: give them by backbone, and {some(sorted(unused))} is not among the backbones"
            )
        return self

    @property
    def budget(self) -> dict[str, Any]:
        """The same for every network. A paper's recipe, given none, runs as published."""
        if self.recipe == "tuned" and not (self.max_minutes or self.epochs):
            return {"max_minutes": 1.0, "epochs": None, "epoch_steps": self.epoch_steps}
        # An epoch is a pass over the data, which takes each method another number of steps, unless it is fixed.
        steps = self.epoch_steps or (USUAL_EPOCH_STEPS if self.epochs and self.recipe == "tuned" else None)
        return {"max_minutes": self.max_minutes, "epochs": self.epochs, "epoch_steps": steps}

    @property
    def hardware(self) -> dict[str, Any]:
        """What the study says of the machine that trains, as the planner takes it. On Slurm, that is not this one."""
        device, cores = self.device and self.device.split(",")[0].strip(), None
        if self.executor == "slurm":
            wants_gpu = any(
                str(value) != "0" and "gpu" in f"{name} {value}".lower() for name, value in self.slurm.items()
            )
            device = device if device not in (None, "auto") else "cuda" if wants_gpu else "cpu"
            cores = int(given) if (given := str(self.slurm.get("cpus_per_task"))).isdecimal() else 1
        return {"device": device, "cores": cores}

    def variants(self, usual: Usual) -> list[Variant]:
        found = []
        for method in self.methods:
            wanted: dict[str, Any] = {"slices": self.slices, "backbone": self.backbones, "fusion": self.fusions}
            slices, backbones, fusions = (
                [value for value in given if METHODS[method].allows(name, value)] for name, given in wanted.items()
            )
            axes: dict[str, Any] = {
                "train_patients": [None if size == "all" else size for size in self.train_patients],
                "loss": self.losses,
                "backbone": backbones or [METHODS[method].backbone_like(usual.backbone)],
                "view": (method not in NO_VIEW and self.views) or [usual.view],
                "slices": slices or METHODS[method].slices[:1],
                "fusion": fusions or METHODS[method].fusion[:1],
                "sampling": self.samplings if method == "multislice" else ["dense"],
            }
            crossed = itertools.product(*axes.values())
            found += [Variant(method=method, **dict(zip(axes, values, strict=True))) for values in crossed]
        return list(dict.fromkeys(found))

    def trials(self, usual: Usual, all_folds: Sequence[int]) -> list[Trial]:
        """Fold by fold, so that a study stopped early has compared everything on something."""
        variants, folds = self.variants(usual), self.run_folds or all_folds
        if set(folds) - set(all_folds):
            raise InputError(f"run_folds: the folds are {some(all_folds)}")
        if len(variants) * len(folds) * len(self.seeds) * self.subsets > MAX_RUNS:
            raise InputError(f"the study has more than the limit of {MAX_RUNS:,} runs")
        return [
            Trial(variant=variant, fold=fold, seed=seed, subset=subset)
            for fold, seed, variant in itertools.product(dict.fromkeys(folds), dict.fromkeys(self.seeds), variants)
            for subset in range(self.subsets if variant.train_patients else 1)
        ]


def _read_file(name: str) -> dict[str, Any]:
    path = Path(name) if Path(name).is_file() else GRIDS / f"{name}.yaml"
    if not path.is_file():
        raise InputError(
            f"{name}: no such study file; the shipped ones are {', '.join(sorted(p.stem for p in GRIDS.iterdir()))}"
        )
    values = read_yaml(path)  # As text, for the spec to type, so a folder called 2024_01 or 007 keeps its name.
    with errors_about(path):
        if not isinstance(values, dict):
            raise InputError("it must hold settings, such as `methods: [2d, 3d]`")
        values = {key: value for key, value in values.items() if value not in ("", "null", "~")}
        if "backbone_args" in values:  # Only YAML can type these.
            values["backbone_args"] = yaml.safe_load(path.read_bytes())["backbone_args"]
        spec = validated(Spec, values)
    folders = {
        key: path.parent / folder.expanduser()
        for key in ("dataset", "output_dir", "aliases")
        if (folder := getattr(spec, key))
    }
    return values | folders


def read_spec(dataset: str | None, grid: str | None, slurm: Mapping[str, Any] | None = None, **options: Any) -> Spec:
    """From the command line, over a study file if there is one. Paths in the file are relative to it."""
    if dataset and dataset.lower().endswith((".yaml", ".yml")):
        dataset, grid = None, dataset
    values = _read_file(grid) if grid else {}
    values |= {name: value for name, value in {"dataset": dataset, **options}.items() if value is not None}
    values["slurm"] = dict(values.get("slurm", {})) | dict(slurm or {})
    spec = validated(Spec, values)
    if not spec.dataset or not spec.output_dir:
        raise InputError("a study needs a data set and an output_dir")
    return spec
