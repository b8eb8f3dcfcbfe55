import json
import subprocess
import sys
import time

import pytest

from tests.helpers import read_rows, run

pytestmark = pytest.mark.slurm


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def test_a_study_runs_as_a_job_array_and_a_preempted_job_resumes(phantoms, tmp_path):
    options = "--methods 2d,multislice --folds 2 --run_folds 0 --max_minutes 0.3"
    options += " --executor slurm --slurm cpus_per_task=1"
    command = [sys.executable, "-m", "interslice.tools", "study", phantoms, "--output_dir", tmp_path, *options.split()]
    study = subprocess.Popen(command)
    try:
        # The bar opens with the first step, so the whole budget is still ahead, however slow the machine is.
        [log] = wait_for(lambda: [p for p in tmp_path.glob("slurm/*_0_0_log.err") if b"Training" in p.read_bytes()])
        first = log.name.removesuffix("_0_log.err")
        # What Slurm does to a job that it pre-empts: it signals it, ends it, and puts it back in the queue.
        assert run(["scontrol", "requeue", first]).returncode == 0
        wait_for(lambda: run(["squeue", "--noheader", "--job", first, "--format", "%T"]).stdout.strip() == "PENDING")
        run(["scontrol", "update", f"JobId={first}", "StartTime=now"])
        assert study.wait(240) == 0
    finally:
        study.kill()
    assert "Resuming network at step" in log.read_text()
    assert [row["status"] for row in read_rows(tmp_path / "runs.csv")] == ["done", "done"]
    hardware = [json.loads(path.read_text())["hardware"] for path in tmp_path.glob("runs/*/result.json")]
    assert ["1 threads" in text for text in hardware] == [True, True]
