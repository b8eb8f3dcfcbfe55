"""`interslice train` and `interslice evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from interslice.bundle.running import run_config
from interslice.bundle.text import as_path, escaped
from interslice.bundle.trust import check_network
from interslice.core.devices import pick_device
from interslice.core.errors import InputError, log, some
from interslice.core.files import hash_values, read_json, write_json
from interslice.metrics.tables import Scores
from interslice.model.spec import ModelSpec
from interslice.model.weights import find_bundle, read_trained
from interslice.training.starting_point import fit_to_source

from ..catalog import Blueprint
from ..catalog.configs import MODEL_CHOICES
from ..catalog.render import write_bundle
from ..planning.budget import USUAL_MINUTES, Budget, budget_for
from ..planning.new import plan_bundle

PLANNED_WITH = "planned_with.json"


@dataclass(frozen=True)
class Training:
    """What `train` returns.

    Args:
        bundle: the trained bundle's folder.
        steps: of the optimiser.
        seconds: of training.
        scores: on the held-out cases. None if there are none.

    Example:
        >>> interslice.train("data", "on_all", fold="all", epochs=1, epoch_steps=2).scores is None
        True
    """

    bundle: Path
    steps: int
    seconds: float
    scores: Scores | None


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _like(bundle: Blueprint, source: ModelSpec) -> Blueprint:
    """Weights know only the voxels and the intensities that they were trained on."""
    if source.in_channels != bundle.model.in_channels:
        return bundle  # Training refuses this by name.
    reasons = ["Spacing, normalisation and the network's size: those of the weights that training starts from."]
    reasons += [reason for reason in bundle.about["reasons"] if reason.startswith(("Patch", "Batch", "Left"))]
    model = fit_to_source(bundle.model.replace(preprocessing=source.preprocessing), source)
    return replace(bundle, model=model, about=bundle.about | {"reasons": reasons})


def _ensure_bundle(
    dataset: Path, folder: Path, start: Path | None, budget: Budget, planning: dict[str, Any], choices: dict[str, Any]
) -> None:
    """Plans a bundle, unless the folder holds one. That one must then have been planned with the same options."""
    stamp, key = folder / "configs" / PLANNED_WITH, {name: hash_values(value) for name, value in planning.items()}
    if (folder / "configs").exists():
        stored = read_json(stamp) if stamp.is_file() else {}
        config = read_json(folder / "configs" / "inference.json")
        stored["method"] = hash_values(config.get("default_model", {}).get("method"))
        if other := [name for name in key if stored.get(name) != key[name]]:
            raise InputError(
                f"{some(other)}: {folder} holds a bundle that was planned otherwise; choose another output_dir"
            )
        if stored.get("minutes", budget.minutes) != budget.minutes:
            log.info(
                "%s keeps its plan for %g minute(s). A new output_dir gets one for this budget",
                folder,
                stored["minutes"],
            )
        return
    source = read_trained(start).record.model if start else None
    if source and start:
        if "backbone" not in choices:  # Naming a class is the user's word that it may be imported.
            check_network(source, start)
        choices = {name: getattr(source, name) for name in MODEL_CHOICES} | choices
    options: dict[str, Any] = {"method": source.method if source else None} | planning | choices
    options.pop("memory_gb", None)  # The budget holds it.
    bundle = plan_bundle(str(dataset.absolute()), name=folder.resolve().name, budget=budget, **options)
    bundle = _like(bundle, source) if source else bundle
    log.info("\n".join(bundle.about["reasons"]))
    write_bundle(bundle, folder)
    write_json(stamp, key | {"minutes": budget.minutes})


def train(
    dataset: str | PathLike[str],
    output_dir: str | PathLike[str],
    *,
    method: str | None = None,
    max_minutes: float | None = None,
    epochs: int | None = None,
    epoch_steps: int | None = None,
    fold: int | str | None = None,
    folds: int | None = None,
    patient_pattern: str | None = None,
    init_from: str | PathLike[str] | None = None,
    structures: str | Sequence[str] | None = None,
    aliases: str | PathLike[str] | None = None,
    memory_gb: float | None = None,
    slices: int | None = None,
    view: str | None = None,
    backbone: str | None = None,
    backbone_args: Mapping[str, Any] | None = None,
    fusion: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Training:
    """Plan a bundle for a data set, train it, and score it on the held-out patients. The same call resumes.

    Args:
        dataset: a folder in any accepted layout, or a CSV list.
        output_dir: becomes the bundle. If it already is one, that is trained.
        method: by default that of `init_from`, or else the plan chooses `multislice` or `3d`.
        max_minutes: of training, which the plan is made for. By default five, unless `epochs` is given or the bundle
            sets a budget.
        epochs: a budget in steps instead, with `epoch_steps` in each.
        fold: which to hold out, or `all` to train on every case. By default the data set's test cases, or fold 0.
        folds: how many there are.
        patient_pattern: a regular expression whose first group in a case's id is its patient.
        init_from: a bundle, a zip or a shipped bundle's name, to fine-tune.
        structures: as for `inspect`, like `aliases`.
        memory_gb: to plan for.
        slices: the method's choices, like `view`, `backbone`, `backbone_args` and `fusion`.
        seed: of the weights and the samples.
        device: as for `predict`, like `precision`.
        settings: any other ids of `train.json`, as the config would hold them.

    Example:
        >>> trained = interslice.train("data", "mine", method="2d", max_minutes=0.01)
        >>> trained.scores.cases, (trained.bundle / "models" / "model.pt").is_file()
        (2, True)
    """
    data, folder, start = Path(dataset), Path(output_dir), find_bundle(init_from) if init_from else None
    choices = _given(slices=slices, view=view, backbone=backbone, backbone_args=backbone_args, fusion=fusion)
    planning = _given(method=method, structures=structures, aliases=as_path(aliases), memory_gb=memory_gb)
    pick_device(device)  # Unlike `new`, this trains here, so the device must exist.
    budget = budget_for(max_minutes, epochs, epoch_steps, device=device, precision=precision, memory_gb=memory_gb)
    _ensure_bundle(data, folder, start, budget, planning, choices)
    running = _given(dataset_dir=data, device=device, precision=precision)
    run = _given(max_minutes=max_minutes, epochs=epochs, epoch_steps=epoch_steps, seed=seed, init_from=start)
    run |= (
        _given(fold=fold, folds=folds, patient_pattern=escaped(patient_pattern))
        | escaped(choices)
        | dict(settings or {})
    )
    budgets = read_json(folder / "configs" / "train.json") | run
    if budgets.get("max_minutes") is None and budgets.get("epochs") is None:
        run["max_minutes"] = USUAL_MINUTES
    trainer = run_config(folder, "train", **(running | run)).trainer
    cost = read_trained(folder).record.training
    scores = run_config(folder, "evaluate", **running).evaluator.scores if trainer.cases.division.test else None
    return Training(folder, cost["steps"], cost["seconds"], scores)


def evaluate(
    bundle: str | PathLike[str],
    dataset: str | PathLike[str],
    output_dir: str | PathLike[str] | None = None,
    *,
    fold: int | str | None = None,
    patient_pattern: str | None = None,
    match_names: bool | None = None,
    aliases: str | PathLike[str] | None = None,
    tolerance_mm: float | None = None,
    mirror: bool | None = None,
    any_scan: bool | None = None,
    device: str | None = None,
    precision: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Scores:
    """Score a bundle on the cases of a data set that it has not seen. This runs the bundle's `evaluate.json`.

    Args:
        bundle: a trained bundle's folder, or a shipped bundle's name.
        dataset: a folder in any accepted layout, or a CSV list.
        output_dir: for `metrics.csv` and `summary.json`. By default, `eval` in the bundle.
        fold: score only this fold, or `test` for the data set's own test cases.
        patient_pattern: as for `train`.
        match_names: whether a training patient's name in another data set means that patient.
        aliases: as for `score`, like `tolerance_mm`.
        mirror: as for `predict`, like `any_scan`, `device` and `precision`.
        settings: any other ids of `evaluate.json`, as the config would hold them.

    Example:
        >>> scores = interslice.evaluate("model", "data")
        >>> scores.cases, scores.dice > 0.8
        (2, True)
    """
    options = _given(dataset_dir=Path(dataset), output_dir=as_path(output_dir), aliases=as_path(aliases), fold=fold)
    options |= _given(patient_pattern=escaped(patient_pattern), match_names=match_names, tolerance_mm=tolerance_mm)
    options |= _given(mirror=mirror, any_scan=any_scan, device=device, precision=precision)
    return run_config(find_bundle(bundle), "evaluate", **(options | dict(settings or {}))).evaluator.scores
