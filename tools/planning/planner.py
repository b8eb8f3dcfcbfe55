"""From a survey and a budget to a model and its recipe, by rules that know nothing of any one data set."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from interslice.core.errors import refuse_all, validated
from interslice.geometry.views import SLICE_AXIS
from interslice.io.modalities import modality_kind
from interslice.transforms.settings import DECLARED_WINDOWS, Preprocessing

from .budget import Budget
from .sizing import Anatomy, Shapes, Sizing, size_for
from .survey import THICK, Survey

# An axis that is this near the spacing is left as it is. The zoom augmentation covers the larger share.
TOLERANCE, TOLERANCE_IF_COARSENED = 0.25, 0.05
# What `tuned` changes for the planner's many small samples.
TUNING = {
    "learning_rate": 0.007,
    "cross_entropy_weight": 0.4,
    "foreground": 0.8,
    "tissue": 0.95,
    "augmentation": {"in_plane": True, "fade": 0.3},
}


def _times(values: Any) -> str:
    return " × ".join(f"{value:g}" for value in values)


def _anatomy(found: Survey) -> Anatomy:
    spacings, spacing = found.over_cases("spacing"), found.spacing.copy()
    if spacing.max() >= 3 * spacing.min():  # So that few scans lose any of their thick slices.
        spacing[spacing.argmax()] = np.percentile(spacings[:, spacing.argmax()], 10, method="nearest")
    thicknesses = defaultdict(list)
    for facts in found.facts.values():
        for name, features in facts.features.items():
            thicknesses[name].append(features.thickness * facts.spacing)
    typical = np.array([np.median(of_cases, axis=0) for of_cases in thicknesses.values()] or [spacing])
    return Anatomy(
        spacing,
        scan=np.median(found.over_cases("shape") * spacings, axis=0),
        extent=np.percentile(found.over_cases("foreground_mm"), 90, axis=0),
        thickness=1 / (1 / typical).mean(axis=0),
        slice_axis=SLICE_AXIS[found.view],
        classes=len(found.classes.values),
    )


def _windows(found: Survey, reasons: list[str]) -> dict[int, dict[str, float]]:
    windows = {}
    for channel, (name, inside) in enumerate(zip(found.modalities, found.intensities("in_structures"), strict=True)):
        if name.lower() in (*DECLARED_WINDOWS, "rescale_to_0_1"):
            reasons.append(f"Normalisation of channel {channel}: {name}, as dataset.json asks.")
            continue
        if modality_kind(name) != "CT":
            reasons.append(
                f"Normalisation of {name}: z-scores for each scan, because its intensities have no fixed scale."
            )
            continue
        low, centre, high = np.percentile(inside, (0.5, 50, 99.5))
        scale = max(1.48 * np.median(np.abs(inside - centre)), 50)  # A deviation that ignores bone, but is above noise.
        window = {"low": min(low, -1000), "high": max(high, 1000), "centre": centre, "scale": scale}
        windows[channel] = {key: round(float(value), 1) for key, value in window.items()} | {"compress": True}
        reasons.append(
            f"Normalisation of CT: one scale for all scans, linear around {centre:.0f} ± {scale:.0f} HU, where the "
            "structures' voxels lie, and compressed beyond, so that bone and air do not drown soft tissue."
        )
    return windows


def _spacing_reason(sizing: Sizing, tolerance: float) -> str:
    found = sizing.anatomy
    why = "the scans' own, which is their median, or the 10th percentile across thick slices"
    if tolerance == TOLERANCE_IF_COARSENED:
        why = (
            f"coarser than the scans' {_times(found.spacing.round(2))}, because in this budget a wide field of view "
            f"gains more than detail, and the structures are about {found.in_plane(found.thickness):.0f} mm thick"
        )
    return f"Spacing {_times(sizing.spacing)} mm: {why}. An axis within {tolerance:.0%} of it is not resampled."


def _size_reasons(sizing: Sizing) -> list[str]:
    found, flat, solid = sizing.anatomy, sizing.slices, sizing.volumes
    plane, thickness = np.delete(flat.patch, found.slice_axis), (found.thickness / sizing.spacing).round(1)
    millimetres = (plane * np.delete(sizing.spacing, found.slice_axis), sizing.spacing * solid.patch)
    flat_mm, solid_mm = (_times(sides.round()) for sides in millimetres)
    return [
        f"Stem of the lean backbone: cells of {_times(sizing.cell)} voxels. It strides only where the structures, "
        f"{_times(thickness)} voxels thick, are thick or far apart.",
        f"Patch {_times(plane)} ({flat_mm} mm) for slice methods, and {_times(solid.patch)} ({solid_mm} mm) for 3D "
        f"ones: as much of the structures ({_times(found.extent.round())} mm) as leaves thousands of steps.",
        f"Widths {', '.join(map(str, flat.widths))} in 2D, and {', '.join(map(str, solid.widths))} in 3D: one for each "
        "level, down to one that is only a few cells across.",
        f"Batch of {flat.batch} slices or {solid.batch} patches, which takes under {sizing.memory_gb + 0.05:.1f} GB.",
    ]


def _unet_levels(shapes: Shapes) -> int:
    return int(np.clip(math.log2(max(shapes.patch) / 7) + 1, 3, 5))


def plan(found: Survey, budget: Budget) -> dict[str, Any]:
    """An entry like the catalog's, with `reasons` for each choice.

    Slice methods and patch methods each get a network and samples of their own. All share one spacing, so that a
    study needs one cache, and any of its models can join an ensemble.
    """
    refuse_all(found.problems)
    found = found.for_planning()
    sizing = size_for(_anatomy(found), budget)
    flat, solid, own_spacing = sizing.slices, sizing.volumes, sizing.anatomy.spacing
    tolerance = TOLERANCE if np.allclose(sizing.spacing, own_spacing, rtol=0.01) else TOLERANCE_IF_COARSENED
    thick = own_spacing.max() >= THICK * own_spacing.min()
    reasons = [
        f"Planned for {budget}. A longer budget or a quicker device gets finer voxels and a larger network.",
        _spacing_reason(sizing, tolerance),
        f"View {found.view}: {'across the thick slices' if thick else 'the plane with the squarest pixels'}.",
    ]
    windows = _windows(found, reasons)
    reasons += _size_reasons(sizing)
    method, why = (
        ("3d", "one patch holds much of a scan, and the voxels are near isotropic")
        if sizing.sees_much_in_3d
        else ("multislice", "slices learn faster where scans are large or their slices thick")
    )
    reasons.append(f"Method, where none is named: {method}, because {why}.")
    labels = found.classes.labels
    pairs = "; ".join(f"{labels[left]} with {labels[right]}" for left, right in found.classes.flip_pairs)
    reasons.append(
        f"Left/right pairs: {pairs}, by their names." if pairs else "Left/right pairs: no two names form one."
    )

    preprocessing = {
        "modalities": found.modalities,
        "spacing": sizing.spacing.tolist(),
        "tolerance": tolerance,
        "windows": windows,
    }
    samples = {
        "patch": solid.patch,
        "batch_size": solid.batch,
        "slice_patch": flat.patch,
        "slice_batch_size": flat.batch,
    }
    return {
        "title": f"Segmentation of {len(labels)} structure(s) in {' and '.join(dict.fromkeys(found.modalities))}",
        "recipe": "tuned",
        "terms": found.manifest.terms,
        "backbone": "lean",
        "method": method,
        "model": {
            "view": found.view,
            "lean_2d": {"widths": flat.widths, "cell": sizing.cell.tolist()},
            "lean_3d": {"widths": solid.widths, "cell": sizing.cell.tolist()},
            "size_2d": {"levels": _unet_levels(flat)},
            "size_3d": {"levels": _unet_levels(solid), "up": "transposed"},
            "anisotropic": True,
            "preprocessing": validated(Preprocessing, preprocessing).as_declared(found.modalities).plain(),
            "classes": found.classes.plain(),
        },
        "recipes": {"tuned": TUNING | samples},
        "reasons": reasons,
    }
