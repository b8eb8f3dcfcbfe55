"""`inspect`, `new` and `score`."""

import json
import os
import shutil
import sys

import nibabel as nib
import numpy as np
import pytest

import interslice
from interslice.bundle.running import open_config
from interslice.core.errors import InputError
from interslice.core.files import read_json
from interslice.io.scans import read_scan, series_at
from interslice.model.weights import find_bundle, read_trained
from interslice.networks.registry import build_network
from interslice.tools.catalog.phantoms import phantom, write_dataset
from interslice.tools.cli.main import main
from interslice.tools.planning.new import new_bundle
from interslice.tools.planning.structure_features import measure
from interslice.tools.planning.survey import survey
from interslice.tools.scoring.score import score
from interslice.tools.shipping.pack import pack
from interslice.transforms.preprocess import preprocess
from tests import helpers
from tests.helpers import evaluate, load, oblique, read_rows, save, train, write_contours, write_series


def test_output_survives_a_pipe_that_takes_only_ascii(dataset):
    command = [sys.executable, "-m", "interslice.tools", "inspect", dataset]
    done = helpers.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0, done.stderr
    assert r"1.5 \xd7 1.5 \xd7 4" in done.stdout


def test_inspect_reports_every_problem_at_once(dataset, capsys):
    assert main(["inspect", str(dataset)]) == 0
    assert "1.5 × 1.5 × 4" in capsys.readouterr().out
    images, labels = (sorted((dataset / folder).iterdir()) for folder in ("imagesTr", "labelsTr"))
    images[0].write_bytes(b"")
    save(labels[1], load(labels[1]) * 3)
    save(labels[2], load(labels[2])[:-1])
    labels[3].unlink()
    shutil.copy(images[5], images[4])
    assert main(["inspect", str(dataset)]) == 1
    text = capsys.readouterr().out
    for expected in (
        "000.nii.gz: cannot be read",
        "undeclared label(s) [3, 6]",
        "does not match",
        "003.nii.gz) is left out",
        "phantom_004 and phantom_005 have the same",
    ):
        assert expected in text


def test_vus_structure_features():
    mask = np.zeros((20, 20, 10), bool)
    for z in range(3):
        mask[3 * z : 3 * z + 4, 4 * z : 4 * z + 4, z] = True  # Touching at the corners, and moving 5 pixels a slice.
    mask[15:, 15:, 7] = True
    found = measure(mask, mask.size)
    assert (found.depth[2], found.displacement[2], found.size) == (2, 5, 73 / 4000)


@pytest.mark.parametrize(("thick", "view"), [(0, "sagittal"), (1, "coronal"), (2, "axial")])
@pytest.mark.parametrize("stored_at", [0, 1, 2])
def test_the_view_follows_the_thick_axis_wherever_it_is_stored(tmp_path, thick, view, stored_at):
    image, label = phantom(np.roll([8, 40, 40], thick))
    turn = np.column_stack([(np.arange(3) - thick + stored_at) % 3, np.ones(3)])
    for folder, voxels in (("images", image), ("labels", label)):
        turned = nib.Nifti1Image(voxels, np.diag([*np.roll([6, 1, 1], thick), 1])).as_reoriented(turn)
        save(tmp_path / folder / "a.nii", np.asarray(turned.dataobj), turned.affine)
    model = new_bundle(str(tmp_path), "3d", tmp_path / "model").model
    assert (model.view, model.preprocessing.modalities) == (view, ("CT",))
    assert build_network(model).chain[0].backbone.encoder[1][0].conv.stride == (1, 2, 2)


def test_names_stay_text_and_a_bundle_is_never_overwritten(dataset, tmp_path):
    for names in (["$import os", "%x"], ["@x#y", "=1+1"]):
        (dataset / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(names, 1)), "modality": {0: "$x"}}))
        shutil.rmtree(bundle := tmp_path / "@model", ignore_errors=True)
        new_bundle(str(dataset), "2d", bundle)
        train(bundle, dataset)
        assert list(read_trained(bundle).record.model.classes.labels.values()) == names
    assert {row["class"] for row in evaluate(bundle, dataset)} == {"'@x#y", "'=1+1"}
    with pytest.raises(InputError, match="already holds"):
        new_bundle(str(dataset), "3d", bundle)


def test_structures_can_be_picked_from_a_label_map(dataset, tmp_path):
    new_bundle(str(dataset), "2d", tmp_path / "model", structures="Organ 2")
    train(tmp_path / "model", dataset)
    assert {row["class"] for row in evaluate(tmp_path / "model", dataset)} == {"organ 2"}


def test_a_hospital_export_becomes_a_zip_that_names_no_patient(tmp_path, capsys, logged):
    names = [["Parotid_L", "Parotid_R", "BODY"]] * 3 + [
        ["parotid l", "rt parotid", "BODY"],
        ["PAROTID_L", "Ring", "BODY"],
    ]
    for number, own in enumerate(names):
        image, label = phantom((24, 24, 6), 3, number)
        folder = tmp_path / "export" / f"case{number}"
        write_series(folder, image, oblique(), patient=f"{helpers.PATIENT_ID}{number}")
        write_contours(folder / "RS.dcm", label, series_at(folder), own)
    assert sorted(survey(tmp_path / "export").classes.labels.values()) == ["Parotid_L", "Parotid_R"]
    bundle, data = tmp_path / "model", str(tmp_path / "export")
    assert main(["inspect", data]) == 0
    assert (
        main(
            [
                "new",
                data,
                "--method",
                "multislice",
                "--output_dir",
                str(bundle),
                "--structures",
                "Parotid_L,Parotid_R|rt parotid",
            ]
        )
        == 0
    )
    trainer = train(bundle, tmp_path / "export", fold="all")
    assert trainer.model.classes.flip_pairs == ((1, 2),)
    assert [entry.missing for entry in trainer.stage.sampler.cases.entries] == [[], [], [], [], [2]]
    assert "case4 has no Parotid_R" in logged.text
    shutil.unpack_archive(pack(bundle, tmp_path), bundle / "unpacked")
    texts = [
        *capsys.readouterr(),
        logged.text,
        *(str(path.read_bytes()) for path in bundle.rglob("*") if path.is_file()),
    ]
    assert not any(secret in text for text in texts for secret in (*helpers.PATIENT_NAME.split(), helpers.PATIENT_ID))


@pytest.mark.parametrize("references", [".", "labelsTr"])
def test_score_pairs_by_name_in_any_axis_order(phantoms, tmp_path, references, logged):
    labels = sorted((phantoms / "labelsTr").iterdir())
    turned = nib.load(labels[3]).as_reoriented([[1, -1], [0, 1], [2, 1]])
    save(tmp_path / "masks" / "phantom_003_pred.nii.gz", np.asarray(turned.dataobj), turned.affine)
    save(tmp_path / "masks" / "phantom_001.nii", load(labels[1]) * (load(labels[1]) == 1))
    shutil.copy(phantoms / "imagesTr" / "phantom_003.nii.gz", tmp_path / "masks")
    summary = score(tmp_path / "masks", phantoms / references, tmp_path / "out").summary
    assert (summary["cases"], summary["dice"], summary["missed"]) == (2, 0.75, 1)
    assert [row["dice"] for row in read_rows(tmp_path / "out" / "metrics.csv")] == ["1", "0", "1", "1"]
    assert "8 case(s) without a prediction" in logged.text
    assert score(labels[0], labels[0]).dice == 1
    with pytest.raises(InputError, match="no prediction has a reference"):
        score(save(tmp_path / "other" / "x.nii", load(labels[0])).parent, phantoms)


def test_the_demo_scores_and_draws(tmp_path, logged):
    assert main(["demo", "--output_dir", str(tmp_path), "--seconds", "0.5"]) == 0
    assert "Dice" in logged.text and "HD95" in logged.text
    assert (tmp_path / "masks" / "phantom_000_overlay.png").stat().st_size > 1000
    assert read_json(tmp_path / "bundle" / "eval" / "summary.json")["cases"] == 2


def test_an_empty_mask_file_is_not_there_and_a_missing_one_is_not_contoured(tmp_path):
    for number in range(5):
        image, label = phantom((24, 24, 6), seed=number)
        masks = {"liver": label == 1, "gallbladder": (label == 2) & (number > 0), "brain": label == 9, "PTV": label > 0}
        for name, voxels in {"ct": image, **{f"segmentations/{name}": mask for name, mask in masks.items()}}.items():
            save(tmp_path / "data" / f"s{number}" / f"{name}.nii.gz", voxels.astype(np.int16))
    (tmp_path / "data" / "s1" / "segmentations" / "gallbladder.nii.gz").unlink()
    classes = new_bundle(str(tmp_path / "data"), "2d", tmp_path / "model").model.classes
    assert sorted(classes.labels.values()) == ["gallbladder", "liver"]
    entries = train(tmp_path / "model", tmp_path / "data", fold="all").stage.sampler.cases.entries
    assert [(len(entry.present), len(entry.missing)) for entry in entries[:3]] == [(1, 0), (1, 1), (2, 0)]


def test_a_scan_on_another_scale_stops_training(dataset, tmp_path):
    scan = dataset / "imagesTr" / "phantom_004.nii.gz"
    save(scan, load(scan) + 1024)
    assert [problem[:16] for problem in interslice.inspect(dataset).problems] == ["case phantom_004"]
    with pytest.raises(InputError, match=r"phantom_004.*Hounsfield"):
        train(helpers.make_bundle(tmp_path / "model"), dataset)


@pytest.mark.parametrize(
    ("name", "normalised"),
    [
        ("noNorm", lambda x: x),
        ("rescale_to_0_1", lambda x: (x - x.min()) / np.ptp(x)),
        ("zscore", lambda x: (x - x.mean()) / x.std()),
    ],
)
def test_nnunets_normalisations(dataset, tmp_path, name, normalised):
    (dataset / "dataset.json").write_text(json.dumps({"labels": {"a": 1, "b": 2}, "channel_names": {"0": name}}))
    scan = read_scan([dataset / "imagesTr" / "phantom_000.nii.gz"])
    planned = new_bundle(str(dataset), "2d", tmp_path / "planned").model
    given = open_config(
        helpers.make_bundle(tmp_path / "given", spacing=None), "train", dataset_dir=dataset
    ).trainer.model
    for model in (planned, given):
        assert np.allclose(
            preprocess(scan, model.preprocessing)[0], normalised(scan.channels[0].astype(float)), atol=1e-4
        )


def test_train_resumes_and_refuses_another_plan(phantoms, tmp_path, logged):
    command = ["train", str(phantoms), "--output_dir", str(tmp_path), "--epochs", "1", "--epoch_steps", "2"]
    assert main([*command, "--method", "2d", "--fold", "1"]) == 0 == main([*command, "--fold", "1"])
    assert "already finished" in logged.text and read_json(tmp_path / "eval" / "summary.json")["cases"] == 2
    assert main([*command, "--method", "3d"]) == 1 == main([*command, "--structures", "organ 1"])


def test_fine_tuning_from_a_shipped_name(tmp_path):
    data = write_dataset(tmp_path / "data", 2, shape=(24, 32, 24), spacing=(1, 1, 1))
    (data / "dataset.json").unlink()
    interslice.train(data, tmp_path / "model", init_from="hippocampus_3d", fold="all", epochs=1, epoch_steps=1)
    record, source = (read_trained(find_bundle(one)).record for one in (tmp_path / "model", "hippocampus_3d"))
    assert (record.training["fine_tuned_from"], record.model.method) == (source.weights_sha256, "3d")
