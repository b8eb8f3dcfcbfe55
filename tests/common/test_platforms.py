"""Devices and systems that this machine only plays."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch

import interslice
from interslice.core import devices
from interslice.core.errors import InputError
from tests.helpers import make_bundle, run, train
from tests.simulated_device import simulated_device


@pytest.fixture(autouse=True)
def unanswered():
    questions = (devices._why_no_cuda, devices._check_kernels)
    yield [question.cache_clear() for question in questions]
    for question in questions:
        question.cache_clear()


def failing(message):
    def fail(*args, **kwargs):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(("build", "cause"), [(None, "built without CUDA"), ("13.0", "driver is too old")])
def test_a_gpu_that_pytorch_cannot_see_is_never_passed_over_in_silence(
    trained_bundle, phantoms, tmp_path, monkeypatch, logged, build, cause
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices.shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", failing("The NVIDIA driver is too old"))
    interslice.predict(trained_bundle, phantoms / "imagesTr" / "phantom_000.nii.gz", tmp_path)
    assert cause in logged.text and "Segmenting on cpu" in logged.text
    with pytest.raises(InputError, match=cause):
        devices.pick_device("cuda")


def test_a_card_that_pytorch_has_no_code_for_is_refused_by_name(monkeypatch):
    with simulated_device(), pytest.raises(InputError, match=r"cannot use the simulated device \(.*no kernel image"):
        monkeypatch.setattr(torch, "ones", failing("CUDA error: no kernel image is available\nMore"))
        devices.pick_device()


def test_mps_is_taken_only_by_name_and_with_its_fallback(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.delenv(devices.MPS_FALLBACK, raising=False)
    assert devices.pick_device().type != "mps"
    with pytest.raises(InputError, match=devices.MPS_FALLBACK):
        devices.pick_device("mps")
    on_a_mac = (
        f"import os, sys; sys.platform = 'darwin'; import interslice; print(os.environ['{devices.MPS_FALLBACK}'])"
    )
    monkeypatch.setenv(devices.MPS_FALLBACK, run([sys.executable, "-c", on_a_mac]).stdout.strip())
    assert devices.pick_device("mps").type == "mps"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's maps")
def test_no_mapped_file_is_deleted_or_replaced_as_windows_demands(tmp_path, phantoms, monkeypatch):
    touched = []

    def checked(function):
        def call(*paths, **options):
            touched.append(Path(paths[-1]).name)
            assert str(paths[-1]) not in Path("/proc/self/maps").read_text()
            return function(*paths, **options)

        return call

    for name in ("unlink", "replace"):
        monkeypatch.setattr(os, name, checked(getattr(os, name)))
    train(make_bundle(tmp_path, "vfn"), phantoms)
    assert any(name.startswith("views_") for name in touched) and not list(tmp_path.rglob("views_*"))


def test_a_local_study_needs_neither_submitit_nor_its_signal(tmp_path, phantoms, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    monkeypatch.delattr(signal, "SIGUSR2", raising=False)
    monkeypatch.setattr("interslice.tools.study.executors.in_own_process", lambda job, device, *_, cuda: job(device))
    found = interslice.study(phantoms, tmp_path, methods=["2d"], run_folds=[0], epochs=1, epoch_steps=1)
    assert found.recommended == "2d" and not found.failed


def test_a_dry_run_for_a_clusters_gpus_does_not_time_this_cpu(tmp_path, phantoms, monkeypatch):
    monkeypatch.setattr("interslice.tools.study.estimate.peak_multiply_adds", failing("timed"))
    cluster = {"executor": "slurm", "slurm": {"gpus_per_node": 1}}
    assert "cuda devices" in interslice.study(phantoms, tmp_path, epochs=9, dry_run=True, **cluster).text
