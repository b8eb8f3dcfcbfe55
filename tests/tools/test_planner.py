"""The plan follows the data, the budget and the device."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import interslice
from interslice.core.errors import InputError
from interslice.core.files import read_json
from interslice.tools.catalog.phantoms import write_dataset
from interslice.tools.cli.main import main
from interslice.tools.planning.budget import Budget, budget_for
from interslice.tools.planning.new import new_bundle, plan_bundle
from interslice.tools.planning.sizing import MOST_CPU_GB, Anatomy, size_for
from interslice.tools.planning.structure_features import measure
from interslice.tools.study.layout import Study
from interslice.tools.study.spec import read_spec


def anatomy(spacing, scan, extent, thickness, classes=2, slice_axis=2):
    lengths = (np.broadcast_to(np.array(one, float), 3) for one in (spacing, scan, extent, thickness))
    return Anatomy(*lengths, slice_axis, classes)


ABDOMEN = anatomy((0.7, 0.7, 2.5), (360, 360, 450), (320, 230, 330), 16, classes=14)
NECK = anatomy((4, 4, 3), 500, (160, 200, 300), 14, classes=6)
MINUTE = Budget(1, on_gpu=False, speed=2, memory_gb=16)


def arithmetic(shapes, sizing):
    cells = math.prod(sorted(np.divide(shapes.patch, sizing.cell))[1:])
    return shapes.batch * cells * sum(width**2 / 4**depth for depth, width in enumerate(shapes.widths))


def test_thickness_is_the_mean_run_of_voxels():
    mask = np.zeros((9, 9, 9), bool)
    mask[:2, :3, :4] = mask[5:, :3, :4] = True
    assert measure(mask, mask.size).thickness.tolist() == [3, 3, 4]


def test_a_wide_scan_trades_detail_for_field_of_view_and_thin_structures_do_not():
    wide, thin = size_for(ABDOMEN, MINUTE), size_for(NECK, MINUTE)
    assert 1.5 < wide.spacing[0] < 2.2 and wide.spacing[2] == 2.5 and wide.cell.tolist() == [2, 2, 1]
    assert (wide.volumes.patch * wide.spacing).min() >= 60 and len(wide.volumes.widths) >= 4
    assert thin.spacing.tolist() == [4, 4, 3] and thin.cell.tolist() == [1, 1, 1]


def test_more_minutes_and_a_larger_gpu_each_buy_a_larger_model():
    budgets = [MINUTE, replace(MINUTE, minutes=10), *(budget_for(10, device="cuda", memory_gb=gb) for gb in (8, 141))]
    if budgets[-1].speed == budgets[-2].speed:
        pytest.skip("a real GPU has one speed, whatever memory_gb says")
    sizings = [size_for(ABDOMEN, budget) for budget in budgets]
    assert (np.diff([arithmetic(one.slices, one) for one in sizings]) > 0).all()
    assert (np.diff([one.spacing[0] for one in sizings]) < 0).all()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    spacing=st.tuples(*[st.floats(0.1, 12)] * 3),
    shape=st.tuples(*[st.integers(1, 1200)] * 3),
    shares=st.tuples(st.floats(0.01, 1), st.floats(0.01, 1)),
    classes=st.integers(2, 256),
    axis=st.integers(0, 2),
    minutes=st.floats(0.001, 1e5),
)
def test_any_anatomy_gets_a_plan_that_fits_and_never_invents_detail(spacing, shape, shares, classes, axis, minutes):
    scan = np.multiply(spacing, shape)
    extent = np.maximum(scan * shares[0], spacing)
    found = anatomy(spacing, scan, extent, np.maximum(extent * shares[1], spacing), classes, axis)
    sizing = size_for(found, replace(MINUTE, minutes=minutes))
    assert sizing.memory_gb <= MOST_CPU_GB
    assert (sizing.spacing >= 0.999 * found.spacing).all()
    coarsened = sizing.spacing > 1.01 * found.spacing
    assert (found.thickness / sizing.spacing)[coarsened].min(initial=9) >= 3
    for shapes in (sizing.slices, sizing.volumes):
        assert min(shapes.patch) >= 1 and shapes.batch >= 2 and 3 <= len(shapes.widths) <= 7


def test_the_plan_shrinks_to_the_memory_or_is_refused():
    large, small = (size_for(ABDOMEN, replace(MINUTE, memory_gb=gb)) for gb in (16, 0.2))
    assert math.prod(small.volumes.patch) < math.prod(large.volumes.patch) / 3
    with pytest.raises(InputError, match=r"memory_gb: 0\.001 GB is too little"):
        size_for(ABDOMEN, replace(MINUTE, memory_gb=0.001))


@pytest.mark.parametrize("given", [{"max_minutes": 0}, {"memory_gb": -1}, {"max_minutes": math.nan}, {"device": "x"}])
def test_an_impossible_budget_is_refused_by_name(given):
    with pytest.raises(InputError, match=f"{next(iter(given))}:"):
        budget_for(**given)


def test_new_plans_for_a_gpu_that_is_elsewhere_and_catalog_bundles_keep_their_networks(phantoms, tmp_path, capsys):
    command = ["new", str(phantoms), "--method", "3d", "--output_dir", str(tmp_path / "a"), "--device", "cuda"]
    assert main([*command, "--max_minutes", "30"]) == 0
    assert "Planned for 30 minute(s) on the GPU" in capsys.readouterr().out
    assert read_json(tmp_path / "a" / "configs" / "train.json")["backbone"] == "lean"
    assert new_bundle("heart", "3d", tmp_path / "b").model.backbone == "unet"
    with pytest.raises(InputError, match="max_minutes: this applies to a data set's folder"):
        new_bundle("heart", "3d", tmp_path / "c", max_minutes=3)


@pytest.mark.parametrize(
    ("slurm", "where"),
    [({"gpus_per_node": "1"}, "GPU"), ({"gres": "gpu:a100:1"}, "GPU"), ({"gpus_per_node": "0"}, "CPU"), ({}, "CPU")],
)
def test_a_slurm_study_is_planned_for_its_nodes(phantoms, tmp_path, slurm, where):
    study = Study.open(read_spec(str(phantoms), None, slurm, output_dir=tmp_path, executor="slurm"))
    assert f"on the {where}" in study.data["about"]["reasons"][0]


def test_a_study_plans_again_only_for_another_budget(tmp_path):
    data = write_dataset(tmp_path / "data", 2, shape=(24, 24, 8))
    common = {"output_dir": tmp_path / "study", "methods": ["2d"], "folds": 2, "run_folds": [0], "epoch_steps": 1}
    interslice.study(data, epochs=1, **common)

    def planned(**changes):
        return Study.open(read_spec(str(data), None, **common, **changes)).data["about"]["reasons"][0]

    assert planned(epochs=1, executor="slurm", device="cuda") == planned(epochs=1)
    assert "for 60 minute" in planned(max_minutes=60)


def test_without_a_method_small_isotropic_volumes_get_3d_unless_slices_are_asked_for(phantoms, tmp_path):
    crops = str(write_dataset(tmp_path, 2, shape=(30, 40, 30), spacing=(1, 1, 1)))
    assert plan_bundle(crops, None, "a").model.method == "3d"
    assert plan_bundle(crops, None, "a", slices=5).model.method == "multislice"
    assert plan_bundle(str(phantoms), None, "a").model.method == "multislice"
    assert not size_for(ABDOMEN, MINUTE).sees_much_in_3d
