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
    options = [
        "--methods",
        "2d,multislice",
        "--folds",
        2,
        "--run_folds",
        0,
        "--max_minutes",
        0.2,
        "--output_dir",
        tmp_path,
    ]
    command = [
        sys.executable,
        "-m",
        "interslice.tools",
        "study",
        phantoms,
        *options,
        "--executor",
        "slurm",
        "--slurm",
        "cpus_per_task=1",
    ]
    study = subprocess.Popen(list(map(str, command)))
    try:
        wait_for(lambda: list(tmp_path.glob("runs/2d_*/runs/checkpoints/*/checkpoint_*.pt")))
        [first] = [job for job in run(["squeue", "--noheader", "--format", "%i"]).stdout.split() if job.endswith("_0")]
        # What Slurm does to a job that it pre-empts: it signals it, ends it, and puts it back in the queue.
        assert run(["scontrol", "requeue", first]).returncode == 0
        wait_for(lambda: run(["squeue", "--noheader", "--job", first, "--format", "%T"]).stdout.strip() == "PENDING")
        run(["scontrol", "update", f"JobId={first}", "StartTime=now"])
        assert study.wait(240) == 0
    finally:
        study.kill()
    assert "Resuming network at step" in (tmp_path / "slurm" / f"{first}_0_log.err").read_text()
    assert [row["status"] for row in read_rows(tmp_path / "runs.csv")] == ["done", "done"]
