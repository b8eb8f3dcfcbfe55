"""Where jobs run: on this machine's devices, or on Slurm through submitit."""

import queue
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import torch

from interslice.core.devices import pick_device
from interslice.core.errors import InputError, log

from .job import Job
from .processes import in_own_process
from .spec import Spec

UNBOUNDED_MINUTES = 24 * 60  # A job that runs out of time is requeued, and resumes.


def local_devices(spec: Spec) -> list[str]:
    """None for a study that runs on a cluster."""
    if spec.executor != "local":
        return []
    if spec.device in (None, "auto", "cuda") and torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(pick_device(device.strip())) for device in (spec.device or "cpu").split(",")]


def run_locally(jobs: list[Job], devices: list[str]) -> None:
    """Each device takes the next job as it comes free. The cores are shared out evenly."""
    free: queue.SimpleQueue[str] = queue.SimpleQueue()
    for device in devices:
        free.put(device)
    threads = max(1, torch.get_num_threads() // len(devices))

    def run(number: int, job: Job) -> None:
        device = free.get()
        log.info("Run %d of %d: %s on %s", number, len(jobs), job.folder.name, device)
        try:
            in_own_process(job, device, threads, cuda=device.startswith("cuda"))
        except BrokenProcessPool:
            job.record("failed", error="its process died, perhaps for lack of memory")
        finally:
            free.put(device)

    pool = ThreadPoolExecutor(len(devices))
    try:
        list(pool.map(run, range(1, len(jobs) + 1), jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def run_on_slurm(jobs: list[Job], spec: Spec, logs: Path) -> None:
    """One job array, waited for."""
    import submitit

    minutes = spec.budget["max_minutes"]
    options: dict[str, Any] = {
        "job_name": "interslice",
        "time": int(2 * minutes + 30) if minutes else UNBOUNDED_MINUTES,
    }
    options |= {name: int(value) if str(value).isdecimal() else value for name, value in spec.slurm.items()}
    try:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=20)
        executor.update_parameters(**options)
        with executor.batch():
            submitted = [executor.submit(job, spec.device) for job in jobs]
    except (RuntimeError, ValueError) as error:
        raise InputError(f"slurm: {error}") from None
    log.info(
        "Submitted %d run(s) as Slurm job %s; the logs are in %s", len(jobs), submitted[0].job_id.split("_")[0], logs
    )
    for job, remote in zip(jobs, submitted, strict=True):
        remote.wait()
        if job.result() is None:
            job.record("failed", error=f"its Slurm job ended as {remote.state}; see {remote.paths.stderr}")
