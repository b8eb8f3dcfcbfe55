"""A dry run: the list of runs, and how long they should take."""

import math

import torch

from interslice.core.devices import pick_device
from interslice.core.hardware import pick_dtype
from interslice.core.text_tables import text_table
from interslice.networks.registry import build_network
from interslice.training.trainer import stages_of

from ..planning.budget import budget_for
from .cost import multiply_adds, peak_multiply_adds
from .executors import local_devices
from .job import Job
from .layout import Study
from .spec import Spec

SHARE_OF_PEAK = 0.25  # About what training reaches.
ONE_CORE = 5e10  # Multiply-adds a second in training, with bfloat16.
PROBE = 32


def _seconds(study: Study, job: Job, speed: float) -> float:
    """The time budget, or the arithmetic of the step budget, whichever ends first."""
    budget, model, recipe = study.spec.budget, job.bundle.model, job.bundle.recipes[study.spec.recipe]
    if model.method == "multiview":
        return 0.0  # Its views are runs of their own.
    limit = 60 * budget["max_minutes"] if budget["max_minutes"] else math.inf
    if not budget["epochs"] and budget["max_minutes"]:
        return limit
    *_, network = stages_of(build_network(model)).values()
    channels = getattr(build_network(model), "fusion_channels", model.in_channels)
    probe = torch.zeros(1, channels, PROBE, PROBE, PROBE)
    for_a_voxel = 3 * multiply_adds(lambda: network.eval()(probe)) / PROBE**3  # Backward is twice forward.
    voxels = study.data["voxels_mm3"] / math.prod(model.preprocessing.spacing or study.data["spacing"])
    voxels *= 1 - 1 / job.bundle.defaults["folds"]
    if steps := budget["epoch_steps"]:
        plane = list(recipe.get("slice_patch") or study.data["cost_shape"])
        plane[model.slice_axis] = recipe["slice_batch_size"]
        voxels = steps * (math.prod(recipe["patch"]) * recipe["batch_size"] if network.volumetric else math.prod(plane))
    return min(limit, (budget["epochs"] or recipe["epochs"]) * voxels * for_a_voxel / speed)


def _speed(spec: Spec, devices: list[str]) -> float:
    """Multiply-adds a second in training: measured here, or what the planner assumes of a cluster's nodes."""
    if not devices:
        return ONE_CORE * budget_for(**spec.hardware, precision=spec.precision).speed
    device = pick_device(devices[0])
    return SHARE_OF_PEAK * peak_multiply_adds(device, pick_dtype(spec.precision, device))


def dry_run(study: Study) -> str:
    devices = local_devices(study.spec)
    speed = _speed(study.spec, devices)
    of_variant: dict[str, float] = {}
    rows, total = [["Run", "State", "Minutes of training"]], 0.0
    for job in study.jobs.values():
        if job.bundle.name not in of_variant:
            of_variant[job.bundle.name] = _seconds(study, job, speed) / 60
        minutes = 0.0 if job.finished else of_variant[job.bundle.name]
        state = "done" if job.finished else "to run" if job.cost_case else "to run, as a view only"
        rows.append([job.folder.name, state, f"{minutes:.3g}"])
        total += minutes
    minutes = total / max(1, len(devices))
    where = ", ".join(devices) or f"the cluster's {study.spec.hardware['device']} devices, summed over its jobs"
    return (
        f"{text_table(rows)}\n\n{len(study.jobs)} runs: about {minutes:.3g} minutes of training on "
        f"{where}, plus scoring. Early stopping may shorten it."
    )
