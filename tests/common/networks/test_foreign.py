"""Any class as a backbone."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import interslice
from interslice.core.errors import InputError
from interslice.model.weights import read_trained
from interslice.networks.registry import build_network
from interslice.tools.shipping.export import export
from tests.helpers import bundle_command, load, make_bundle, run, same_weights, tiny_model, train, weights_of

NETS = "monai.networks.nets."
BACKBONES = {
    f"{NETS}UNet": {},
    f"{NETS}DynUNet": {"filters": [8, 16, 16, 16], "deep_supervision": True},
    f"{NETS}SegResNet": {},
    f"{NETS}SwinUNETR": {"feature_size": 12, "depths": [1, 1, 1, 1]},
    "my_lab.Net": {"width": 12},
}


@pytest.mark.parametrize("method", ["multislice", "3d"])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_it_trains_predicts_and_exports(backbone, method, phantoms, tmp_path, my_lab):
    bundle = make_bundle(tmp_path / "model", method, backbone=backbone, backbone_args=BACKBONES[backbone])
    trainer = train(bundle, phantoms, epochs=2, epoch_steps=4, batch_size=2, **{"recipes#tuned#remove_strays": False})
    assert trainer.history[1]["loss"] < trainer.history[0]["loss"]
    model = interslice.load(bundle, precision="float32")
    assert (
        interslice.predict(bundle, phantoms / "imagesTr" / "phantom_000.nii.gz", tmp_path / "masks")[0]
        .files[0]
        .is_file()
    )

    script_path, onnx_path = export(bundle, ["torchscript", "onnx"])
    scripted, session = torch.jit.load(script_path), onnxruntime.InferenceSession(onnx_path)
    shapes = [(1, 1, 6, 4, 2), (2, 1, 37, 18, 9)]
    if backbone.endswith("SwinUNETR"):  # Its windows follow the size in Python, so its exports keep to the patch.
        with pytest.raises(torch.jit.Error, match="only the shape"):
            scripted(torch.zeros(shapes[0]))
        shapes = [session.get_inputs()[0].shape]
    for shape in shapes:
        image = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            expected = model.network(image)
        found = [torch.from_numpy(session.run(None, {"image": image.numpy()})[0])]
        for logits in [*found, scripted(image)]:
            torch.testing.assert_close(logits, expected, atol=5e-3, rtol=5e-3)


def test_its_gradient_is_right_on_two_slices_in_bfloat16(my_lab):
    network, gradients = build_network(tiny_model("3d", backbone="my_lab.Net", backbone_args={"width": 16})), []
    image = torch.randn(2, 1, 8, 8, 2, generator=torch.Generator().manual_seed(0))
    layers = network.chain[0].backbone.network
    layers.dropout.p, layers.down[0] = 0, torch.nn.Conv3d(16, 16, 3, padding=1)
    layers.up = torch.nn.Identity()
    for reduced in (False, True):
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
            network(image).float().square().sum().backward()
        gradients.append(layers.down[0].weight.grad.clone())
    assert (gradients[0] - gradients[1]).norm() < 0.15 * gradients[0].norm()


def test_dropout_follows_the_seed(phantoms, tmp_path, my_lab):
    for name in "ab":
        torch.rand(3)
        train(make_bundle(tmp_path / name, backbone="my_lab.Net"), phantoms)
    assert same_weights(weights_of(tmp_path / "a"), weights_of(tmp_path / "b"))


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"backbone": "no_such.Net"}, "cannot be imported"),
        ({"backbone": "os.getcwd"}, "not a torch.nn.Module"),
        ({"backbone": f"{NETS}SegResNet", "backbone_args": {"colour": 1}}, "colour"),
        ({"backbone": f"{NETS}SegResNet", "backbone_args": {"in_channels": 2}}, "leave it out"),
        ({"backbone": "torch.nn.Flatten"}, "logits for each voxel"),
        ({"backbone_args": {"width": 3}}, "dotted path"),
        ({"method": "convlstm", "backbone": f"{NETS}UNet"}, "use unet or lean"),
    ],
)
def test_what_cannot_be_a_backbone_is_refused_by_name(choices, cause):
    with pytest.raises(InputError, match=cause):
        build_network(tiny_model().replace(**choices))


def test_a_study_compares_backbones_and_its_winner_runs_from_the_zip_alone(phantoms, tmp_path, my_lab, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")  # The command finds the module in the folder that it is run from.
    tool, budget = (
        [sys.executable, "-P", "-m", "interslice.tools"],
        ["--folds", 2, "--run_folds", 0, "--epochs", 1, "--epoch_steps", 40],
    )
    backbones = ["--backbones", f"{NETS}SegResNet,my_lab.Net", "--backbone_args", '{"my_lab.Net": {"width": 6}}']
    winner, scan = (
        tmp_path / "study" / "runs" / "2d_my_lab.Net_fold0_seed0",
        phantoms / "imagesTr" / "phantom_000.nii.gz",
    )
    for arguments in (
        ["study", phantoms, "--methods", "2d", *backbones, *budget, "--output_dir", tmp_path / "study"],
        ["pack", winner, "--output_dir", tmp_path],
    ):
        result = run([*tool, *arguments], cwd=my_lab)
        assert result.returncode == 0, result.stderr
    assert "2d_SegResNet" in (tmp_path / "study" / "report.html").read_text()
    assert read_trained(winner).record.model.backbone_args == {"width": 6}
    expected = load(interslice.predict(winner, scan, tmp_path / "own")[0].files[0])

    shutil.rmtree(my_lab)
    archive = tmp_path / f"{winner.name}.zip"
    with pytest.raises(InputError, match=r"my_lab\.Net.*--trust"):
        interslice.predict(archive, scan, tmp_path / "refused")
    shutil.unpack_archive(archive, tmp_path)
    for command in (
        bundle_command(tmp_path / winner.name, "inference", "--dataset_dir", scan, "--output_dir", tmp_path / "a"),
        [*tool, "predict", archive, scan, "--trust", "--output_dir", tmp_path / "b"],
    ):
        result = run(command)
        assert result.returncode == 0, result.stderr
        assert np.array_equal(load(Path(command[-1]) / "phantom_000_pred.nii.gz"), expected) and expected.any()
