"""`interslice new`: a bundle for a user's data set, or a copy of one from the catalog."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from interslice.bundle.text import as_path
from interslice.core.errors import InputError, log_notes
from interslice.networks.registry import build_network
from interslice.structures.names import read_aliases

from ..catalog import Blueprint, blueprint, datasets
from ..catalog.render import write_bundle
from .budget import Budget, budget_for
from .planner import plan
from .survey import survey

OF_SLICE_METHODS = ("slices", "view")
PLANNED_FOR = ("max_minutes", "device", "memory_gb")


def plan_bundle(
    dataset: str,
    method: str | None,
    name: str,
    *,
    structures: str | Sequence[str] | None = None,
    aliases: str | PathLike[str] | None = None,
    budget: Budget | None = None,
    **choices: Any,
) -> Blueprint:
    """`dataset` is a path or a catalog name. `choices` are the method's, such as `slices` and `backbone`.

    Without a method, the plan chooses one.
    """
    more_names = read_aliases(as_path(aliases))
    if method is None and any(choices.get(name) is not None for name in OF_SLICE_METHODS):
        method = "multislice"
    anything = {"model": {"classes": {"labels": {1: "any"}}}}
    blueprint("", anything, method or "multislice", **choices)  # Refused before the long work.
    if is_in_catalog(dataset):
        about = datasets()[dataset]
    else:
        found = survey(Path(dataset), structures, more_names)
        log_notes([*filter(None, [found.manifest.patient_question]), *found.notes])
        about = plan(found, budget or budget_for())
    bundle = blueprint("", about, method or about["method"], **choices)
    model = bundle.model.replace(classes=bundle.model.classes.with_aliases(more_names))
    build_network(model)  # A backbone that cannot be built is refused before anything is written.
    return replace(bundle, name=name, model=model)


def is_in_catalog(dataset: str) -> bool:
    return dataset in datasets() and not Path(dataset).exists()


def new_bundle(dataset: str, method: str, output_dir: Path, **options: Any) -> Blueprint:
    if (output_dir / "configs").exists():
        raise InputError(f"{output_dir} already holds a bundle; choose another output_dir, or delete it")
    given = [name for name in ("structures", *PLANNED_FOR) if options.get(name)]
    if given and is_in_catalog(dataset):
        raise InputError(f"{given[0]}: this applies to a data set's folder, not to a catalog name")
    budget = budget_for(**{name: options.pop(name, None) for name in PLANNED_FOR})
    bundle = plan_bundle(dataset, method, output_dir.resolve().name, budget=budget, **options)
    write_bundle(bundle, output_dir)
    config, data = (shlex.quote(text) for text in (str(output_dir / "configs" / "train.json"), dataset))
    print(
        *bundle.about.get("reasons", ()),
        f"Wrote {output_dir}. Train it with:\n  python -m monai.bundle run training --config_file {config} "
        f"--dataset_dir {'DATASET' if is_in_catalog(dataset) else data} --max_minutes {budget.minutes:g}",
        sep="\n",
    )
    return bundle
