import socket
import sys
from pathlib import Path

import torch

from tests.helpers import make_bundle, run, same_weights, weights_of


def torchrun(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc_per_node",
        2,
        "--master_addr",
        "127.0.0.1",
        "--master_port",
        port,
    ]
    return run([sys.executable, *launcher, Path(__file__).with_name("distributed_run.py"), *arguments])


def test_two_processes_agree_write_once_and_resume(tmp_path, phantoms, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    whole, parts = make_bundle(tmp_path / "whole"), make_bundle(tmp_path / "parts")
    result = torchrun(whole, phantoms, 0)
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(whole / f"rank{rank}", weights_only=True) for rank in (0, 1))
    assert same_weights(first["weights"], second["weights"]) and same_weights(first["weights"], weights_of(whole))
    assert any(path.endswith("model.pt") for path in first["written"])
    assert all("/cache/" in path for path in second["written"])
    assert len(list(whole.glob("runs/tensorboard/*/*/events*"))) == 1
    assert [epoch["validation_cases"] for epoch in first["history"]] == [3, 3, 3]

    assert torchrun(parts, phantoms, 5).returncode != 0
    assert "Resuming network at step 5" in torchrun(parts, phantoms, 0).stderr
    assert same_weights(weights_of(parts), weights_of(whole))
