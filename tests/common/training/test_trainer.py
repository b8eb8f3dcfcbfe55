import errno
import itertools
import json
import os
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from interslice.bundle.running import run_config
from interslice.core.errors import InputError
from interslice.core.files import read_json
from interslice.model import weights
from interslice.model.weights import read_trained
from tests.helpers import (
    bundle_command,
    evaluate,
    load,
    make_bundle,
    run,
    same_weights,
    save,
    train,
    train_until,
    weights_of,
)

FOUR_EPOCHS = {"epochs": 4, "epoch_steps": 3}


def test_it_learns_and_logs(trained_bundle, bundle, phantoms):
    assert np.mean([float(row["dice"]) for row in evaluate(bundle, phantoms)]) > 0.85
    [folder] = (trained_bundle / "runs" / "tensorboard").glob("*/network")
    events = EventAccumulator(str(folder)).Reload()
    assert [scalar.step for scalar in events.Scalars("loss")] == [40, 80, 120, 160]
    assert events.Images("overlay")


def test_the_seed_decides_the_weights(tmp_path, phantoms):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(make_bundle(tmp_path / name), phantoms, seed=seed)
    assert same_weights(weights_of(tmp_path / "a"), weights_of(tmp_path / "b"))
    assert not same_weights(weights_of(tmp_path / "a"), weights_of(tmp_path / "c"))


@pytest.mark.parametrize(
    ("method", "recipe", "stops"),
    [("multislice", "tuned", [6]), ("3d", "vu", [4, 4]), ("vfn", "tuned", [2, 10, 15, 12])],
)
def test_a_resumed_run_gives_the_same_weights(tmp_path, phantoms, method, recipe, stops, logged):
    train(make_bundle(tmp_path / "whole", method), phantoms, recipe=recipe, **FOUR_EPOCHS)
    parts = make_bundle(tmp_path / "parts", method)
    for steps in stops:
        train_until(parts, phantoms, steps, recipe=recipe, **FOUR_EPOCHS)
    train(parts, phantoms, recipe=recipe, **FOUR_EPOCHS)
    assert ("Resuming fusion at step 3" if method == "vfn" else f"at step {sum(stops)}") in logged.text
    assert same_weights(weights_of(parts), weights_of(tmp_path / "whole"))


def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, phantoms, logged):
    train(make_bundle(tmp_path / "whole"), phantoms, **FOUR_EPOCHS)
    parts = make_bundle(tmp_path / "parts")
    train_until(parts, phantoms, 4, **FOUR_EPOCHS)
    newest = max(parts.glob("runs/checkpoints/*/checkpoint_*.pt"))
    newest.write_bytes(newest.read_bytes()[:5000])
    train(parts, phantoms, **FOUR_EPOCHS)
    assert "damaged" in logged.text and "at step 3" in logged.text
    assert same_weights(weights_of(parts), weights_of(tmp_path / "whole"))


def test_the_command_resumes_after_sigkill_from_any_directory(tmp_path, phantoms):
    settings = ("--dataset_dir", phantoms, "--epochs", 12, "--epoch_steps", 15, "--device", "cpu")
    whole, killed = make_bundle(tmp_path / "whole"), make_bundle(tmp_path / "killed")
    assert run(bundle_command(whole, "train", *settings), cwd=tmp_path).returncode == 0
    command = bundle_command(killed, "train", *settings, "--run_id", "training")
    with subprocess.Popen(command, cwd="/", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(killed.glob("runs/checkpoints/*/checkpoint_*.pt")):
            time.sleep(0.01)
        process.kill()
    assert not (killed / "models").exists()
    resumed = run(command, cwd=killed / "configs")
    assert "Resuming" in resumed.stderr and "left" in resumed.stderr
    assert same_weights(weights_of(killed), weights_of(whole))


def test_a_finished_run_is_not_repeated_and_a_new_one_keeps_the_old_weights(tmp_path, phantoms):
    bundle = make_bundle(tmp_path / "model")
    train(bundle, phantoms)
    first = weights_of(bundle)
    assert train(bundle, phantoms).state.iteration == 0
    (bundle / "models" / "model.ts").write_text("an export of the first weights")
    train(bundle, phantoms, slices=5)
    [kept] = (bundle / "models" / "previous").iterdir()
    assert same_weights(torch.load(kept / "model.pt", weights_only=True), first)
    assert read_json(kept / "settings.json")["model"]["slices"] == 3
    assert read_trained(bundle).record.model.slices == 5
    assert not (bundle / "models" / "model.ts").exists()


def test_a_full_disk_leaves_the_earlier_model_usable(bundle, phantoms, monkeypatch):
    before, write = read_trained(bundle), Path.write_bytes

    def fill_up(path, content):
        if path.name.endswith("model.pt"):
            write(path, content[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space"):
        train(bundle, phantoms, slices=5)
    assert read_trained(bundle) == before


def test_a_nan_loss_is_an_error_and_saves_nothing(tmp_path, phantoms):
    bundle = make_bundle(tmp_path / "model")
    with pytest.raises(InputError, match="NaN"):
        train(bundle, phantoms, learning_rate=1e30, epoch_steps=20)
    assert not list(bundle.rglob("*.pt"))
    with pytest.raises(InputError, match="NaN"):
        weights.package({"w": torch.tensor(float("nan"))})


def test_max_minutes_bounds_all_stages_together_and_the_schedule_completes(tmp_path, phantoms, monkeypatch):
    seconds = itertools.count(step=10)
    monkeypatch.setattr("interslice.training.loop.time", SimpleNamespace(monotonic=lambda: next(seconds)))
    trainer = train(make_bundle(tmp_path / "model", "multiview"), phantoms, epochs=None, max_minutes=3)
    assert list(trainer.done) == ["sagittal", "coronal", "axial"]
    # On this clock a step takes ten seconds, and the last starts with a sixth of its stage's minute left.
    assert [cost.steps for cost in trainer.done.values()] == [6, 6, 6]
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(trainer.recipe.learning_rate / 6)


def test_all_of_a_data_sets_problems_come_at_once_before_training(dataset, tmp_path):
    names = [f"phantom_00{number}.nii.gz" for number in range(3)]
    save(dataset / "labelsTr" / names[0], load(dataset / "labelsTr" / names[0]) * 7)
    save(dataset / "imagesTr" / names[1], np.full((36, 30, 9), np.nan, np.float32))
    (dataset / "imagesTr" / names[2]).write_bytes(b"")
    with pytest.raises(
        InputError, match=r"(?s)3 problems.*case phantom_000.*undeclared.*case phantom_001.*NaN.*case phantom_002"
    ):
        train(make_bundle(tmp_path / "model"), dataset)
    assert not (tmp_path / "model" / "runs" / "checkpoints").exists()


def test_test_cases_do_not_touch_the_weights(dataset, tmp_path):
    trainer = train(make_bundle(tmp_path / "a"), dataset, recipe="vu", epochs=2)
    assert trainer.history[-1]["validation_cases"] == 2
    for case in trainer.cases.division.test:
        save(case.labels[0], load(case.labels[0])[::-1])
        save(case.images[0], load(case.images[0])[:, ::-1])
    train(make_bundle(tmp_path / "b"), dataset, recipe="vu", epochs=2)
    assert same_weights(weights_of(tmp_path / "a"), weights_of(tmp_path / "b"))
    assert read_trained(tmp_path / "a").record.model == read_trained(tmp_path / "b").record.model


def test_early_stopping_keeps_the_best_weights(tmp_path, phantoms, monkeypatch):
    losses, seen = iter([0.5, 0.1, 0.3, 0.2, 0.0]), []

    def scripted(network, *_):
        seen.append({name: tensor.clone() for name, tensor in network.state_dict().items()})
        return {"validation_loss": next(losses)}

    monkeypatch.setattr("interslice.training.loop.validation_loss", scripted)
    train(make_bundle(tmp_path / "model"), phantoms, recipe="vu", epochs=9, **{"recipes#vu#stop_patience": 2})
    assert len(seen) == 4
    assert same_weights(weights_of(tmp_path / "model"), seen[1])


@pytest.mark.parametrize("same_classes", [True, False])
def test_fine_tuning_keeps_the_body_and_renews_the_head_for_other_classes(
    trained_bundle, dataset, tmp_path, same_classes
):
    if not same_classes:
        (dataset / "dataset.json").write_text(json.dumps({"labels": {"1": "x", "2": "y"}}))
    tuned = make_bundle(tmp_path / "tuned")
    train(tuned, dataset, init_from=trained_bundle, learning_rate=1e-12, fold=1, **{"default_model#size_2d#width": 4})
    before, after = weights_of(trained_bundle), weights_of(tuned)
    changed = [
        name for name in before if name.endswith("weight") and not torch.allclose(before[name], after[name], atol=1e-6)
    ]
    assert changed == ([] if same_classes else ["steps.0.layers.1.weight"])
    with pytest.raises(InputError, match="no unseen cases"):  # Fold 1's test cases trained the first model.
        evaluate(tuned, dataset)


def test_invalid_settings_are_refused_by_name(tmp_path, phantoms, trained_bundle):
    bundle = make_bundle(tmp_path / "model", "2d")
    for settings, cause in [
        ({"dataset_dir": None}, "give --dataset_dir"),
        ({"epochs": 0}, "epochs"),
        ({"max_minutes": -1}, "max_minutes"),
        ({"fold": 5}, "fold: 5"),
        ({"recipe": "best"}, "recipe"),
        ({"precision": "int4"}, "precision"),
        ({"device": "abacus"}, "device"),
        ({"sampling": "dense_sparse"}, "sampling"),
        ({"init_from": trained_bundle}, "init_from.*method multislice"),
        ({"max_minute": 1}, "did you mean --max_minutes"),
        ({"dataset_dir": 202401}, "Quote it"),
    ]:
        with pytest.raises(InputError, match=cause):
            run_config(bundle, "train", **({"dataset_dir": phantoms} | settings))


@pytest.mark.parametrize("backbone", ["unet", "lean"])
def test_after_a_short_run_the_network_predicts_what_it_learnt(tmp_path, phantoms, backbone):
    bundle = make_bundle(tmp_path, "3d", backbone=backbone)
    stage = train(bundle, phantoms, epoch_steps=12, learning_rate=0.03, batch_size=8, precision="float32").stage
    image, network = stage.batch(ahead=100)["image"], read_trained(bundle).network()
    with torch.no_grad():
        as_used, as_trained = network.eval()(image), network.train()(image)
    assert (as_used - as_trained).std() < 0.2 * (as_trained - as_trained.mean((0, 2, 3, 4), keepdim=True)).std()


def test_a_batch_that_cannot_fit_is_refused_before_the_first_step(tmp_path, phantoms, monkeypatch):
    monkeypatch.setattr("interslice.training.memory.free_bytes", lambda device: 50e6)
    bundle = make_bundle(tmp_path, "3d")
    with pytest.raises(InputError, match=r"batch of 400 samples .* Lower batch_size or patch"):
        train(bundle, phantoms, batch_size=400)
    assert train(bundle, phantoms, batch_size=2).done["network"].steps == 2
