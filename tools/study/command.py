"""Running a study from start to report."""

import shutil
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from interslice.core.errors import InputError, log, log_notes, some
from interslice.core.files import hash_values, write_json
from interslice.data.splits import set_aside
from interslice.networks.registry import build_network

from .estimate import dry_run as describe_runs
from .executors import local_devices, run_locally, run_on_slurm
from .job import STUDY_FORMAT
from .layout import Study
from .spec import Spec, read_spec


def _store(study: Study) -> None:
    runs = [
        {
            "run": trial.name(study.usual),
            "variant": trial.variant.name(study.usual),
            "key": study.jobs[trial].key,
            **trial.variant.plain(),
        }
        | trial.model_dump(exclude={"variant"})
        for trial in study.trials
    ]
    content = {
        "format": STUDY_FORMAT,
        "spec": study.spec.plain(),
        "budget": study.spec.budget,
        "data_key": study.data_key,
        "source": str(study.source.resolve()),
        "scans": study.scans,
        "dealt": study.dealt.plain(),
    }
    write_json(study.folder / "study.json", content | {"data": study.data, "patients": study.patients, "runs": runs})


def _keep_earlier_report(study: Study) -> None:
    """Unless the new one will hold all of its runs."""
    earlier = [run["key"] for run in study.stored.get("runs", ())]
    if (study.folder / "report.html").is_file() and not set(earlier) <= {
        study.jobs[trial].key for trial in study.trials
    }:
        archive = study.folder / "previous" / hash_values(earlier)[:12]
        archive.mkdir(parents=True, exist_ok=True)
        for name in ("study.json", "results.csv", "runs.csv", "report.html"):
            if (study.folder / name).is_file():
                shutil.copyfile(study.folder / name, archive / name)
        (study.folder / "report.html").unlink()
        log.warning("This study leaves out or repeats runs of the earlier one here, whose report is now in %s", archive)


def run_study(study: Study) -> "StudyResult":
    """Does the runs that are missing, failed or out of date, then reports."""
    jobs = list(study.jobs.values())
    devices = local_devices(study.spec)
    _keep_earlier_report(study)
    _store(study)
    pending = [job for job in jobs if not job.finished]
    log.info("%d of %d runs are already done", len(jobs) - len(pending), len(jobs))
    for job in pending:
        if (job.folder / "result.json").exists() and job.result() is None:
            log.warning("%s: its data or settings have changed, so it runs again", job.folder.name)
    for wave in ([job for job in pending if not job.views], [job for job in pending if job.views]):
        if wave and devices:
            run_locally(wave, devices)
        elif wave:
            run_on_slurm(wave, study.spec, study.folder / "slurm")

    from .report.publish import publish_report

    results = publish_report(study, hash_values([(job.key, job.result()) for job in jobs]))
    failed = [job.folder.name for job in jobs if not job.finished]
    if failed:
        log.error("%d run(s) failed: %s. The same command tries them again", len(failed), some(failed))
    arm, sentence = results.recommendation
    dice = {name: one.dice.mean for name, one in results.arms.items()}
    bundle = study.folder / "recommended" if arm else None
    return StudyResult(sentence, arm.name if arm else None, dice, bundle, study.folder / "report.html", failed)


@dataclass(frozen=True)
class StudyResult:
    """What `study` returns.

    Args:
        text: the recommendation and its reason; or, for a dry run, the runs and their time.
        recommended: that variant's name.
        dice: each variant's mean, the best first.
        bundle: the recommended one's folder.
        report: the HTML page.
        failed: the runs that did.

    Example:
        >>> interslice.study("data", "planned", methods=["2d", "3d"], dry_run=True).text.count("to run")
        10
    """

    text: str
    recommended: str | None = None
    dice: dict[str, float] = field(default_factory=dict)
    bundle: Path | None = None
    report: Path | None = None
    failed: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        places = {"Report": self.report, "Bundle, ready to predict": self.bundle}
        return "\n".join([self.text, *(f"{caption}: {path}" for caption, path in places.items() if path)])


def _opened(spec: Spec) -> Study:
    opened = Study.open(spec)
    log_notes(opened.data["notes"])
    if tested := set_aside(opened.manifest)[1]:
        log.info(
            "The data set's %d test cases take no part. `interslice evaluate --fold test` scores them", len(tested)
        )
    for model in {job.bundle.name: job.bundle.model for job in opened.jobs.values()}.values():
        if "." in model.backbone:
            build_network(model)  # Refused now, not once for each fold.
    return opened


def study(
    dataset: str | PathLike[str] | None = None,
    output_dir: str | PathLike[str] | None = None,
    *,
    grid: str | PathLike[str] | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> StudyResult:
    """Compare methods on a data set, and report which is best at what cost. The same call resumes.

    Args:
        dataset: a folder in any accepted layout, a CSV list, or a study's YAML file.
        output_dir: for the runs, the report and the recommended bundle.
        grid: a study's YAML file, or a shipped one's name.
        dry_run: only list the runs and estimate the time.
        settings: `methods`, `backbones`, `max_minutes` and the others that a study's file can hold.

    Example:
        >>> found = interslice.study("data", "study", methods=["2d"], run_folds=[0], epochs=1, epoch_steps=2)
        >>> found.recommended, found.bundle.name
        ('2d', 'recommended')
    """
    spec = read_spec(str(dataset or "") or None, str(grid or "") or None, output_dir=output_dir, **settings)
    if dry_run:
        return StudyResult(describe_runs(_opened(spec)))
    assert spec.output_dir
    spec.output_dir.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(spec.output_dir / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another study is running in {spec.output_dir}; wait for it, or choose another output_dir"
        ) from None
    with lock:
        return run_study(_opened(spec))
